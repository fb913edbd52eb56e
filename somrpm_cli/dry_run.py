"""What --dry-run prints: the bands that would be dropped, and the space that would be needed."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from somrpm.adapting import adapt, open_for
from somrpm.cleaning import choose_bands
from somrpm.config.schema import DENOISING_STEPS
from somrpm.engine.dataset import Backend, Dataset
from somrpm.engine.memory import MIB, MemoryPlan
from somrpm.engine.scene import Scene, open_scenes
from somrpm.mapping import LAYERS
from somrpm.model import Model
from somrpm.preprocessing.directions import MOST_DIRECTIONS
from somrpm.preprocessing.rare import MOST_RARE
from somrpm.reduction.classifier import Classifier
from somrpm.reduction.mapping import plan_features
from somrpm.som.search.epochs import search_bytes
from somrpm.som.search.storage import choose_storage
from somrpm.training import check_settings
from somrpm_cli.console import Facts
from somrpm_cli.job import Job

PICTURE_BYTES = sum(np.empty(layer.channels, layer.dtype).nbytes for layer in LAYERS.values())


def plan_training(job: Job, cubes: Sequence[Path], pictures: bool) -> Facts:
    config = job.config
    check_settings(config, job.resources)
    scenes = open_scenes(cubes, config.input, config.peaks, job.resources)
    with Backend(job.resources).dataset(scenes, config) as dataset:
        chosen = choose_bands(dataset)
    pixels = min(chosen.valid_pixels, config.som.max_pixels or chosen.valid_pixels)
    sample = chosen.sample.astype(np.float32)
    held = choose_storage(sample).of(sample).nbytes / len(sample) * pixels
    width = sample.shape[1]
    if "auto" in config.preprocess:  # at most; the cube decides how many features there are
        width = min(width, MOST_DIRECTIONS) + MOST_RARE + 2
    if {"snv", "savgol", "baseline", "continuum", *DENOISING_STEPS} & set(config.preprocess):
        held = 4 * width * pixels  # these leave no zeros
    held += search_bytes(held, pixels, width, config.som.size**2)
    held = max(held, PICTURE_BYTES * dataset.scenes[0].pixels * pictures)
    return {
        "valid_pixels": chosen.valid_pixels,
        **chosen.reader.preparation.bands.summary(),
        **space_facts(dataset.scenes, dataset.plan, held, dataset.plan.averaged_overflow),
    }


def plan_applying(job: Job, stored: Model | Classifier, cube: Path) -> Facts:
    scene = open_for(stored.preparation, cube, job.config)
    plan, held = None, PICTURE_BYTES * scene.pixels
    if isinstance(stored, Classifier):
        plan = plan_features(scene, job.config, job.resources, len(stored.features), 0)
        held = scene.pixels
    with Backend(job.resources).dataset([scene], job.config, plan) as dataset:
        reader, _ = adapt(stored.preparation, dataset)
    unused = np.setdiff1d(np.arange(scene.cube.bands), reader.match.bands)
    bands = scene.bands.dropping(unused, "not used by the model")
    return {"cube": str(cube), **bands.summary(), **space_facts([scene], dataset.plan, held)}


def plan_reduction(dataset: Dataset, labeled: int, maps: int) -> Facts:
    chosen = choose_bands(dataset)
    held = 4 * labeled * chosen.sample.shape[1] + maps * dataset.scene.pixels
    return {
        "valid_pixels": chosen.valid_pixels,
        "labelled_pixels": labeled,
        **chosen.reader.preparation.bands.summary(),
        **space_facts(dataset.scenes, dataset.plan, held),
    }


def space_facts(scenes: Sequence[Scene], plan: MemoryPlan, held: float, scratch: int = 0) -> Facts:
    parts = [part for scene in scenes for part in (scene.cube, scene.keep_mask, scene.drop_mask)]
    cubes = {id(part): part for part in parts if part and part.decoded}.values()
    decoded = sum(cube.pixels * cube.bands * cube.dtype.itemsize for cube in cubes)
    sizes = {
        "memory": plan.working + min(held, plan.spare),
        "least_memory": plan.least,
        "scratch": scratch + decoded + max(held - plan.spare, 0),
    }
    return {"threads": plan.threads} | {
        name: f"{math.ceil(size / MIB)}M" for name, size in sizes.items()
    }
