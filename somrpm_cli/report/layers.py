"""The scene's pictures for the page, thinned until even pure noise would fit."""

from itertools import count
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.report.packing import pack
from somrpm_cli.scene_map import SceneMap

NEURON_PIXELS = 2048**2  # of 2 bytes
OTHER_PIXELS = 1024**2  # of up to 8 bytes: distance, false colour and shading
LONGEST_SIDE = 16384  # of a canvas, in every browser
FEWEST_SLICES = 64
CODES_PER_DOUBLING = 1024
NO_DISTANCE = 65535
BLOCK_PIXELS = 1 << 20


def _step(slices: int, rows: int, cols: int, most_pixels: int) -> int:
    first = -(-max(rows, cols) // LONGEST_SIDE)
    return next(s for s in count(first) if slices * -(-rows // s) * -(-cols // s) <= most_pixels)


def _largest_distances(distance: Array, step: int) -> Array:
    """Thin one slice by the maximum of each square, so that no misfit goes unseen."""
    rows, cols = distance.shape
    block_rows = step * max(1, BLOCK_PIXELS // (step * cols))
    parts = []
    for start in range(0, rows, block_rows):
        block = distance[start : start + block_rows]
        for axis in (1, 0):
            block = np.fmax.reduceat(block, np.arange(0, block.shape[axis], step), axis)
        parts.append(block)
    return np.concatenate(parts)


def _distance_codes(distance: Array, unit: float) -> Array:
    codes = np.rint(CODES_PER_DOUBLING * np.log2(1 + distance.astype(np.float64) / unit))
    return np.where(np.isnan(codes), NO_DISTANCE, np.minimum(codes, NO_DISTANCE - 1)).astype("u2")


def _percentiles(values: Array, levels: list[float]) -> list[float]:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return [0.0] * len(levels)
    return np.percentile(finite[:: 1 + finite.size // 100_000].astype(float), levels).tolist()


def _stretched(band: Array) -> Array:
    low, high = _percentiles(band, [2, 98])
    if low == high:  # as in the image of a rare ion
        low, high = _percentiles(band, [0, 100])
    shares = np.nan_to_num((band.astype(np.float64) - low) / (high - low or 1))
    return np.rint(255 * shares.clip(0, 1)).astype(np.uint8)


def picture_layers(scene: SceneMap, typical_distance: float, threads: int) -> dict[str, Any]:
    """Colour layers hold all red, then all green, then all blue."""
    depth, rows, cols = scene.bmu.shape
    step = _step(min(depth, FEWEST_SLICES), rows, cols, NEURON_PIXELS)
    most_slices = NEURON_PIXELS // (-(-rows // step) * -(-cols // step))
    slices = slice(0, depth, -(-depth // min(most_slices, OTHER_PIXELS)))
    coarse = _step(len(range(depth)[slices]), rows, cols, OTHER_PIXELS)
    thinned = np.s_[slices, ::coarse, ::coarse]

    distance = np.stack([_largest_distances(plane, coarse) for plane in scene.distance[slices]])
    unit = typical_distance or 1.0
    layers = {
        "neurons": scene.bmu[slices, ::step, ::step],
        "distance": _distance_codes(distance, unit),
    }
    if scene.false_color is not None:
        bands = np.moveaxis(scene.false_color[thinned], 3, 0)
        layers["falseColour"] = np.stack([_stretched(band) for band in bands])
    if scene.shaded is not None:
        layers["shaded"] = np.moveaxis(scene.shaded[thinned], 3, 0)
    return {
        "depth": depth,
        "rows": rows,
        "cols": cols,
        "step": step,
        "coarseStep": coarse,
        "sliceStep": slices.step,
        "distanceUnit": unit,
        "codesPerDoubling": CODES_PER_DOUBLING,
        "distanceTop": _percentiles(distance, [99.5])[0] or unit,
        "layers": {name: pack(layer, threads) for name, layer in layers.items()},
    }
