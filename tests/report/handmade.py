"""A model and a scene made by hand, for testing what is written about them."""

from dataclasses import dataclass

import numpy as np

from somrpm.color import NeuronStatistics
from somrpm.color.palette import fit_palettes
from somrpm.config.schema import ColorConfig, Config, RpmConfig, SomConfig
from somrpm.cube import Location, SpectralAxis
from somrpm.model import Model, TrainedSom
from somrpm.preprocessing.bands import BandChoice
from somrpm.previews import preview_steps
from somrpm.rpm.layout import Layout
from somrpm.scene_map import NO_NEURON, Previews, SceneMap
from somrpm.som.grid import Grid
from somrpm_cli.report.page import start_report


@dataclass
class BandsOnly:
    """What outputs look at in a preparation that does not denoise."""

    bands: BandChoice
    earlier_steps: tuple = ()
    denoiser = features = None
    steps = step_names = ()


def make_model(size=6, bands=12, *, hexagonal=True, rigidities=(0.0,), unit="nm", names=None):
    """The cube has one band more than `bands`: its second was dropped."""
    random = np.random.default_rng(1)
    grid = Grid(size, hexagonal)
    places = np.stack(grid.places(), 1) / size
    waves = np.concatenate([np.cos(2 * np.pi * places), np.sin(2 * np.pi * places)], 1)
    weights = 50 + waves @ random.normal(0, 5, (4, bands)) + random.normal(0, 0.2, (size**2, 1))
    hits = random.integers(1, 50, size**2)
    falling = np.linspace(2, 1, 20)
    som = TrainedSom(grid, weights, hits, weights, 1.0, 0.05, falling, falling / 20, 4.0)
    layouts = tuple(Layout(p, (places + p / 3) % 1, falling * 9, falling) for p in rigidities)
    topology = "hexagonal" if hexagonal else "square"
    config = Config(
        preprocess=(),
        som=SomConfig(size, topology=topology),
        rpm=RpmConfig(rigidities),
        color=ColorConfig("torus"),
    )
    axis = SpectralAxis(400.0 + 10 * np.arange(bands + 1), unit) if unit else None
    choice = BandChoice(("", "constant", *[""] * (bands - 1)), axis, names)
    palettes = fit_palettes(weights, hits, layouts, config, NeuronStatistics())
    return Model(config, BandsOnly(choice), som, layouts, palettes)


def _noisy_previews(bmu, bands):
    fine, coarse = (bmu[:, ::step, ::step] for step in preview_steps(bmu.shape))
    images = np.random.default_rng(3).random((*coarse.shape, min(bands, 6)), np.float32)
    return Previews(np.arange(images.shape[-1]), images, fine[:, ::-1])


def make_scene(
    model, shape=(1, 30, 40), *, name="scene", georeference=None, shaded=False, previews=False
):
    """Noise in every layer. The top left pixel is invalid, and the last neuron has no pixel."""
    random = np.random.default_rng(2)
    neurons, bands = model.som.weights.shape
    bmu = random.integers(0, neurons - 1, shape, np.uint16)
    distance = 0.5 + random.random(shape, np.float32)
    false_color = random.random((*shape, 3), np.float32)
    bmu[:, 0, 0], distance[:, 0, 0], false_color[:, 0, 0] = NO_NEURON, np.nan, np.nan
    hits = np.bincount(bmu.ravel(), minlength=NO_NEURON + 1)[:neurons]
    spectra = np.where(hits[:, None] > 0, 2 * model.som.weights, np.nan)
    shades = random.integers(0, 256, (*shape, 3), np.uint8) if shaded else None
    chosen = np.array([bands - 1, bands // 2, 0])
    return SceneMap(
        name,
        Location(georeference),
        bmu,
        distance,
        shades,
        false_color,
        chosen,
        hits,
        spectra,
        previews=_noisy_previews(bmu, bands) if previews else None,
    )


def make_metrics(model, scene):
    bands = model.preparation.bands
    return {
        "version": "0",
        "command": f"somrpm run {scene.name} -o out",
        "cube": {"path": scene.name, "fingerprint": "0"},
        "model": {"path": "model.npz", "fingerprint": "0"},
        "pixels": {"total": scene.bmu.size, "valid": scene.hits.sum(), "spikes": 0, "novel": 0},
        "bands": {
            "total": bands.total,
            "used": len(bands.used),
            "dropped": [{"band": 2, "position": 410.0, "reason": "constant"}],
        },
        "som": {"quantization_error": 1.0, "topographic_error": 0.05},
        "color": {"palette": "torus", "rank_correlation": 0.83, "mean_delta_e": None},
        "seconds": {"read": 0.1, "som": 0.2, "rpm": 0.3},
        "config": {},
    }


def write_report(folder, model, scene):
    path = folder / "report.html"
    path.write_bytes(start_report(model, scene, make_metrics(model, scene), str(folder)).result())
    return path
