"""The data that report.html carries, packed as text and thinned until the page would fit."""

import base64
from typing import Any

import deflate
import msgspec
import numpy as np

from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.analysis import region_growing
from somrpm.model import Model
from somrpm.previews import preview_steps
from somrpm.rpm.layout import ring_points
from somrpm.scene_map import MARKED, SceneMap, stripe_width, strips
from somrpm_cli.figures.neuron_maps import (
    band_variances,
    for_last_model,
    informative_bands,
    u_matrix,
)
from somrpm_cli.report.marker_data import marker_data

PIECE_BYTES = 1 << 20

Packed = dict[str, Any]


def _encode(piece: Array) -> str:
    return base64.b64encode(deflate.zlib_compress(piece.data, 1)).decode()


def pack(array: Array) -> Packed:
    """Encode an array as text. All first bytes come before all second ones, to compress better."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    planes = np.ascontiguousarray(flat.view(np.uint8).reshape(-1, flat.itemsize).T).reshape(-1)
    pieces = (planes[start : start + PIECE_BYTES] for start in range(0, len(planes), PIECE_BYTES))
    return {"packed": flat.dtype.name, "pieces": list(map_in_order(_encode, pieces))}


CODES_PER_DOUBLING = 1024
NO_DISTANCE = 65535
BLOCK_PIXELS = 1 << 20
MOST_SLICE_COUNTS = 1 << 19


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
    few = np.sort(finite[:: 1 + finite.size // 100_000])  # far quicker than `np.percentile`
    return np.interp(np.multiply(levels, (len(few) - 1) / 100), np.arange(len(few)), few).tolist()


def _stretched(band: Array, clipped: float) -> tuple[Array, float, float]:
    """Return bytes, and the values of 0 and 255. Beyond each lie `clipped` percent of all."""
    band = np.ascontiguousarray(band)
    low, high = _percentiles(band, [clipped, 100 - clipped])
    if low == high and np.isfinite(band).any():  # as in the image of a rare ion
        low, high = float(np.nanmin(band)), float(np.nanmax(band))
    band = np.subtract(band, low, dtype=float)
    band *= 255 / (high - low or 1)
    codes = np.fmin(np.fmax(band, 0, out=band), 255, out=band)  # NaN gives 0
    return np.rint(codes, out=codes).astype(np.uint8), low, high


def count_data(scene: SceneMap) -> dict[str, Any]:
    """Count each neuron's pixels, spikes too; by slice if the page cannot do that by itself."""
    depth, neurons = len(scene.bmu), len(scene.hits)
    reduced = preview_steps(scene.bmu.shape)[0] > 1
    by_slice = reduced and depth > 1 and depth * neurons <= MOST_SLICE_COUNTS
    counts = np.zeros((depth if by_slice else 1, neurons))
    for z, rows in strips(scene.bmu.shape):
        bmu = scene.bmu[z, rows]
        counts[z if by_slice else 0] += np.bincount(bmu[bmu < MARKED], minlength=neurons)
    return {
        "pixelCounts": pack(counts.sum(axis=0)),
        "sliceCounts": pack(counts) if by_slice else None,
    }


def preview_data(
    model: Model, scene: SceneMap, room: int
) -> tuple[Packed | None, list[dict[str, Any]]]:
    """Return the neurons without averaging, and then band images, as far as `room` lasts."""
    if scene.previews is None:
        return None, []
    bands, images, unaveraged = scene.previews
    measured = None if unaveraged is None else pack(unaveraged)
    if len(msgspec.json.encode(measured)) > room:
        measured = None
    room -= len(msgspec.json.encode(measured))
    numbers = (model.preparation.bands.used[bands] + 1).tolist()

    def packed(at: int) -> dict[str, Any]:
        codes, low, high = _stretched(images[..., at], 0.1)
        return {"number": numbers[at], "low": low, "high": high, "codes": pack(codes)}

    carried = []
    for image in map_in_order(packed, range(len(bands))):
        if (room := room - len(msgspec.json.encode(image))) < 0:
            break
        carried.append(image)
    return measured, carried


def picture_layers(scene: SceneMap, typical_distance: float) -> dict[str, Any]:
    """Color layers hold all red, then all green, then all blue."""
    depth, rows, cols = scene.bmu.shape
    step, coarse = preview_steps(scene.bmu.shape)
    thinned = np.s_[:, ::coarse, ::coarse]

    distance = np.stack([_largest_distances(plane, coarse) for plane in scene.distance])
    unit = typical_distance or 1.0
    layers = {
        "neurons": scene.bmu[:, ::step, ::step],
        "distance": _distance_codes(distance, unit),
    }
    if scene.false_color is not None:
        bands = np.moveaxis(scene.false_color[thinned], 3, 0)
        layers["falseColor"] = np.stack([_stretched(band, 2)[0] for band in bands])
    if scene.shaded is not None:
        layers["shaded"] = np.moveaxis(scene.shaded[thinned], 3, 0)
    return {
        "depth": depth,
        "rows": rows,
        "cols": cols,
        "step": step,
        "coarseStep": coarse,
        "stripeWidth": -(-stripe_width(scene.bmu.shape) // step),
        "distanceUnit": unit,
        "codesPerDoubling": CODES_PER_DOUBLING,
        "distanceTop": _percentiles(distance, [99.5])[0] or unit,
        "layers": {name: pack(layer) for name, layer in layers.items()},
    }


GAP = 4  # times the steps around it: the file itself lacks bands there
MOST_VALUES = 2_200_000
VALUE_TEXT = 4 * 4 / 3  # a float32, in base64


def _runs(positions: Array, dropped: Array) -> Array:
    """Number the stretches of sorted positions that a line may join: no band is lacking in one."""
    steps = np.diff(positions, prepend=positions[0])
    beside = np.pad(steps, 1)
    gaps = steps > GAP * np.maximum(np.maximum(beside[:-2], beside[2:]), np.median(steps))
    return (np.searchsorted(np.sort(dropped), positions) + np.cumsum(gaps)).astype(np.uint32)


def spectra_data(model: Model, scene: SceneMap, room: int) -> dict[str, Any]:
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
        "axisTitle": "band" if axis is None else axis.title,
        "sticks": sticks,
        "usedBands": len(used),
        "shownBands": len(shown),
        "numbers": pack((used[shown] + 1).astype(np.uint32)),
        "positions": pack(positions[shown]),
        "runs": pack(_runs(positions[order], np.delete(everywhere, used))[kept]),
        "names": [bands.names[band][:80] for band in used[shown]] if bands.names else None,
        "values": pack(values),
        "markers": {
            name: pack(value) if isinstance(value, np.ndarray) else value
            for name, value in marker_data(model, scene, shown).items()
        },
    }


COMPONENT_PLANES = 6
MOST_CURVE_POINTS = 400


def _curve(values: Array, first: int) -> dict[str, Any]:
    kept = np.linspace(0, len(values) - 1, min(len(values), MOST_CURVE_POINTS)).round().astype(int)
    return {"x": pack(kept + float(first)), "y": pack(values[kept].astype(float))}


def _curves(model: Model) -> list[dict[str, Any]]:
    som = model.som
    curves = [
        {"title": "Quantization error", "along": "epoch", **_curve(som.quantization_curve, 1)},
        {"title": "Topographic error", "along": "epoch", **_curve(som.topographic_curve, 1)},
    ]
    for layout in model.layouts:
        for stage, energy in (("flat", layout.flat_energy), ("ring", layout.ring_energy)):
            title = f"RPM energy, {stage} stage, rigidity {layout.rigidity:g}"
            if len(energy):
                curves.append({"title": title, "along": "iteration", **_curve(energy, 0)})
    return curves


def _material_rule(model: Model) -> dict[str, Any]:
    points, usual = region_growing.neighborhoods(model)
    return {
        "points": pack(points.astype(np.float32)),
        "usual": pack(usual),
        "reach": region_growing.STEPS,
        "enrichment": region_growing.ENRICHMENT,
        "majority": region_growing.MAJORITY,
        "leastKept": region_growing.LEAST_KEPT,
    }


@for_last_model
def model_data(model: Model) -> dict[str, Any]:
    grid, bands = model.som.grid, model.preparation.bands
    return {
        "size": grid.size,
        "hexagonal": grid.hexagonal,
        "ring": pack(ring_points(model.layouts[0].places)),
        "materials": _material_rule(model),
        "uMatrix": pack(u_matrix(model)),
        "planes": [
            {"title": bands.label(bands.used[band]), "values": pack(model.som.planes[:, band])}
            for band in informative_bands(model, COMPONENT_PLANES)
        ],
        "curves": _curves(model),
    }
