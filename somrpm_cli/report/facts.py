"""The page's tables and notices, in words."""

import math
from itertools import groupby
from typing import Any

from somrpm_cli.prepare.bands import BandChoice

MOST_DROPPED_ROWS = 2000
MEANINGS = (
    ("color.rank_correlation", "Rank correlation",
     "How well two pixels' colour difference follows their spectral difference; 1 is perfect."),
    ("color.mean_delta_e", "Contrast",
     "The mean CIELAB difference (ΔE) between two pixels; about 2 is just visible."),
    ("som.quantization_error", "Quantization error",
     "How far a pixel typically lies from its neuron, in preprocessed units; lower is closer."),
    ("som.topographic_error", "Topographic error",
     "The share of pixels whose two nearest neurons are not neighbours; 0 is a map with no folds."),
    ("pixels.total", "Pixels", "All of the cube's pixels."),
    ("pixels.valid", "Valid pixels",
     "Those with data that no mask leaves out; only they have a colour."),
    ("pixels.spikes", "Spikes",
     "Extreme pixels: coloured, but kept out of training and of every mean."),
    ("pixels.novel", "Novel pixels",
     "Those further from their neuron than 99.9% of the training pixels were."),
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


def notices(picture: dict[str, Any], spectra: dict[str, Any]) -> list[str]:
    """Say where the page holds less than the other outputs do."""
    step, coarse, slice_step = picture["step"], picture["coarseStep"], picture["sliceStep"]
    lines = []
    if step > 1 or slice_step > 1:
        kept = [f"one pixel of each {step} \N{MULTIPLICATION SIGN} {step}"] * (step > 1)
        kept += [f"one slice in {slice_step}"] * (slice_step > 1)
        lines.append(
            f"This page shows a reduced picture: {' and '.join(kept)}. "
            "Coordinates and commands are those of the full-size picture."
        )
    if coarse > step:
        lines.append(
            "Distance, false colour and shading are reduced to "
            f"one value for each {coarse} \N{MULTIPLICATION SIGN} {coarse} pixels."
        )
    if spectra["shownBands"] < spectra["usedBands"]:
        which = "those that vary most" if spectra["sticks"] else "evenly spaced"
        lines.append(
            f"Spectra show {spectra['shownBands']:,} of the {spectra['usedBands']:,} used bands "
            f"({which}); neurons.csv has all."
        )
    return lines
