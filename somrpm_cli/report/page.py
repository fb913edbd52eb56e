"""report.html: one page that holds its data, style and script, and makes no request."""

import hashlib
import json
import math
from concurrent.futures import Future
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from somrpm._runtime.threads import submit
from somrpm.color import Palette
from somrpm.config.schema import Config
from somrpm.config.text import render_config
from somrpm.model import Model
from somrpm.preprocessing.bands import BandChoice
from somrpm.scene_map import SceneMap
from somrpm_cli.figures.neuron_maps import ALIKE_DELTA_E, distance_scale, far_pixels, look_alikes
from somrpm_cli.figures.place import place_data
from somrpm_cli.report.page_data import (
    count_data,
    model_data,
    pack,
    picture_layers,
    preview_data,
    spectra_data,
)
from somrpm_cli.report.palettes import ring_palettes, ringless_palettes
from somrpm_cli.report.templates import script, template
from somrpm_cli.shells import quoted

DATA_CHARACTERS = 24_300_000  # so that the page stays under 25 MB


def _palette_data(model: Model, scene: SceneMap, palette: Palette) -> dict[str, Any]:
    name = palette.name
    if palette.rigidity is not None and len(model.layouts) > 1:
        name += f", rigidity {palette.rigidity:g}"
    alike = look_alikes(model, palette, scene.hits)
    neurons = pack(np.array(alike["neurons"], np.uint16))
    return {"name": name, "rgb": pack(palette.rgb), "alike": neurons, "pairs": alike["pairs"]}


def _run_id(scene: SceneMap, picture: dict[str, Any]) -> str:
    """Tell apart all pages on which the same shapes or neurons would select other pixels."""
    described = json.dumps([scene.name, scene.bmu.shape, picture["layers"]["neurons"]])
    return hashlib.sha256(described.encode()).hexdigest()[:12]


def start_report(
    model: Model, scene: SceneMap, metrics: dict[str, Any], run_folder: str,
    ringless: Future[list[Palette]] | None = None,
) -> Future[bytes]:  # fmt: skip
    """Render the page on another thread. Its `somrpm roi` commands name `run_folder`."""
    # This may import rasterio, and two threads that import one package may see half of it.
    place = place_data(scene.location, scene.bmu.shape[1:])
    ringless = ringless or submit(ringless_palettes, model)
    return submit(_render, model, scene, metrics, run_folder, place, ringless)


def _render(
    model: Model, scene: SceneMap, metrics: dict[str, Any], run_folder: str, place: dict[str, Any],
    ringless: Future[list[Palette]],
) -> bytes:  # fmt: skip
    bands = model.preparation.bands
    picture = picture_layers(scene, model.som.quantization_error)
    palettes = *model.palettes, *ring_palettes(model), *ringless.result()
    data: dict[str, Any] = {
        "runFolder": quoted(run_folder),
        "runId": _run_id(scene, picture),
        "place": place,
        "picture": picture,
        **count_data(scene),
        "map": model_data(model),
        "hits": pack(scene.hits.astype(np.float64)),
        "palettes": [_palette_data(model, scene, palette) for palette in palettes],
        "falseColorBands": [bands.label(band) for band in bands.used[scene.false_color_bands]],
        "farDistance": distance_scale(model).far,
        "farPixels": pack(far_pixels(model, scene).astype(np.float64)),
    }
    data["spectra"] = spectra_data(model, scene, DATA_CHARACTERS - len(json.dumps(data)))
    measured, data["bandImages"] = preview_data(
        model, scene, DATA_CHARACTERS - len(json.dumps(data))
    )
    if measured:
        picture["layers"]["measured"] = measured
    parts = template("page.html").generate(
        script=script("main"),
        name=scene.name,
        data=data,
        metrics=metrics,
        bands=bands,
        som=model.config.som,
        alike_delta_e=ALIKE_DELTA_E,
        notices=_novelty_notice(metrics["pixels"]) + notices(picture, data["spectra"]),
        choices=model.preparation.denoiser and model.preparation.denoiser.choices,
        measured_planes=model.som.spectra is not None,
        explained=explained_metrics(metrics),
        dropped=dropped_bands(bands),
        config=render_config(msgspec.convert(metrics["config"], Config)),
    )
    # A file's name may not be valid Unicode.
    return b"".join(part.encode(errors="replace") for part in parts)


MOST_DROPPED_ROWS = 2000
MEANINGS = (
    ("color.rank_correlation", "Rank correlation",
     "How well two pixels' colour difference follows their spectral difference; 1 is perfect."),
    ("color.mean_delta_e", "Contrast",
     "The mean CIELAB difference (ΔE) between two pixels; about 2 is just visible."),
    ("som.quantization_error", "Quantization error",
     "How far a pixel typically lies from its neuron, as the map sees it; lower is closer."),
    ("som.topographic_error", "Topographic error",
     "The share of pixels whose two nearest neurons are not neighbours; the default map is "
     "fine-grained, so a third is usual."),
    ("pixels.total", "Pixels", "All of the cube's pixels."),
    ("pixels.valid", "Valid pixels",
     "Those with data that no mask leaves out; only they have a colour."),
    ("pixels.spikes", "Spikes",
     "Extreme pixels: coloured, but kept out of training and of every mean."),
    ("pixels.novel", "Novel pixels",
     "Those further from their neuron than 99.9% of the training pixels were, or marked."),
    ("pixels.marked", "Marked pixels",
     "Those far beyond all training pixels: they have stripes, and no neuron."),
    ("bands.total", "Bands", "All of the cube's bands."),
    ("bands.used", "Used bands", "Those left after cleaning."),
    ("seconds.read", "Reading, s", "Time to read and prepare the cube."),
    ("seconds.som", "SOM, s", "Time to train the map."),
    ("seconds.rpm", "RPM, s", "Time to spread the neurons over the ring."),
)  # fmt: skip


def _number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "undefined"
    return f"{value:,.0f}" if value == int(value) or 1000 <= value < 1e12 else f"{value:.3g}"


def explained_metrics(metrics: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return the name, value and meaning of each metric that this command measured."""
    rows = []
    for key, name, meaning in MEANINGS:
        section, field = key.split(".")
        if field in metrics.get(section, {}):
            rows.append((name, _number(metrics[section][field]), meaning))
    return rows


def dropped_bands(bands: BandChoice) -> list[tuple[str, str, str]]:
    """Return the numbers, labels and reason of each run of bands dropped for one reason."""
    rows = []
    for reason, run in groupby(range(bands.total), bands.reasons.__getitem__):
        if reason:
            first, *rest = run
            ends = [first, *rest[-1:]]
            numbers = "-".join(str(band + 1) for band in ends)
            rows.append((numbers, " to ".join(map(bands.label, ends)), reason))
    if len(rows) > MOST_DROPPED_ROWS:
        rows[MOST_DROPPED_ROWS:] = [("…", "", "metrics.json lists the rest")]
    return rows


def _novelty_notice(pixels: dict[str, Any]) -> list[str]:
    if not (marked := pixels.get("marked")):
        return []
    return [
        f"Black and white stripes mark {marked:,} of {pixels['valid']:,} pixels as novel: they lie "
        "far beyond all that the model was trained on."
    ]


def notices(picture: dict[str, Any], spectra: dict[str, Any]) -> list[str]:
    """Say where the page holds less than the other outputs do."""
    step, coarse = picture["step"], picture["coarseStep"]
    lines = []
    if step > 1:
        lines.append(
            f"This page shows a reduced picture: one pixel of each {step} \N{MULTIPLICATION SIGN} "
            f"{step}{', in every slice' * (picture['depth'] > 1)}. "
            "Coordinates and commands are those of the full-size picture."
        )
    if coarse > step:
        lines.append(
            "Distance, false colour, band images and shading are reduced to "
            f"one value for each {coarse} \N{MULTIPLICATION SIGN} {coarse} pixels."
        )
    if spectra["shownBands"] < spectra["usedBands"]:
        which = "those that vary most" if spectra["sticks"] else "evenly spaced"
        lines.append(
            f"Spectra show {spectra['shownBands']:,} of the {spectra['usedBands']:,} used bands "
            f"({which}); neurons.csv has all."
        )
    return lines
