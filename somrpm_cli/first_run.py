"""While a first run reads its cube, other cores compile the kernels of its later stages."""

from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from somrpm._runtime.jit.helpers import compiling_ahead
from somrpm.color.palette import fit_palette
from somrpm.config.schema import Config
from somrpm.engine.dataset import Dataset
from somrpm.engine.memory import MIB
from somrpm.rpm.layout import Layout, lay_out
from somrpm.som.grid import Grid
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.planner import Planner

HELPER_MEMORY = 300 * MIB
GRID = Grid(4, True)
FEATURES = 8


def compiling_for_training(dataset: Dataset) -> AbstractContextManager[None]:
    """Compile the kernels of training ahead, in helper processes.

    Helpers take only the threads that the job has, and memory that its pixels leave.
    """
    plan, config = dataset.plan, dataset.config
    spare = plan.spare - sum(4 * (scene.cube.bands + 16) * scene.pixels for scene in dataset.scenes)
    bands = FEATURES if "auto" in config.preprocess else dataset.scenes[0].cube.bands
    tasks = partial(_search, bands), _fit_colors, partial(_lay_out, config.rpm.rigidities[0])
    return compiling_ahead(tasks, min(plan.threads - 1, spare // HELPER_MEMORY))


def _points(bands: int) -> np.ndarray:
    return np.random.default_rng(0).random((GRID.neurons, bands))


def _search(bands: int) -> None:
    weights = _points(bands)
    pixels = weights.astype(np.float32)
    BmuSearch(weights, Planner(pixels), len(pixels)).find(pixels)


def _fit_colors() -> None:
    layout = Layout(0, _points(2), np.empty(0), np.empty(0))
    fit_palette("mended", _points(FEATURES), np.ones(GRID.neurons), layout, Config())


def _lay_out(rigidity: float) -> None:
    lay_out(_points(FEATURES), np.ones(GRID.neurons), GRID, Config().rpm, rigidity, 0)
