"""The neurons' mean spectra for the page, with fewer bands if all would not fit."""

from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.model import Model
from somrpm_cli.report.neuron_maps import band_variances
from somrpm_cli.report.packing import pack
from somrpm_cli.scene_map import SceneMap

GAP = 4  # times the steps around it: the file itself lacks bands there
MOST_VALUES = 2_200_000
VALUE_TEXT = 4 * 4 / 3  # a float32, in base64


def _runs(positions: Array, dropped: Array) -> Array:
    """Number the stretches of sorted positions that a line may join: no band is lacking in one."""
    steps = np.diff(positions, prepend=positions[0])
    beside = np.pad(steps, 1)
    gaps = steps > GAP * np.maximum(np.maximum(beside[:-2], beside[2:]), np.median(steps))
    return (np.searchsorted(np.sort(dropped), positions) + np.cumsum(gaps)).astype(np.uint32)


def spectra_data(model: Model, scene: SceneMap, room: int, threads: int) -> dict[str, Any]:
    """Keep to `room` characters. Only neurons with pixels have a row; bands go along the axis."""
    bands = model.preparation.bands
    used, axis = bands.used, bands.used_axis
    occupied = np.flatnonzero(scene.hits)
    most = max(2, int(min(MOST_VALUES, room / VALUE_TEXT)) // (len(occupied) + 8))
    sticks = axis is not None and axis.unit == "m/z"
    everywhere = np.arange(bands.total) + 1 if bands.axis is None else bands.axis.values
    positions = everywhere[used].astype(np.float64)

    order = np.argsort(positions, kind="stable")
    kept = np.arange(len(order))
    if len(order) > most and sticks:
        kept = np.sort(np.argsort(-band_variances(model)[order], kind="stable")[:most])
    elif len(order) > most:
        kept = np.linspace(0, len(order) - 1, most).round().astype(int)
    shown = order[kept]

    largest = np.finfo(np.float32).max
    values = scene.spectra[np.ix_(occupied, shown)].clip(-largest, largest).astype(np.float32)
    return {
        "unit": None if axis is None else axis.unit,
        "sticks": sticks,
        "usedBands": len(used),
        "shownBands": len(shown),
        "numbers": pack((used[shown] + 1).astype(np.uint32)),
        "positions": pack(positions[shown]),
        "runs": pack(_runs(positions[order], np.delete(everywhere, used))[kept]),
        "names": [bands.names[band][:80] for band in used[shown]] if bands.names else None,
        "values": pack(values, threads),
    }
