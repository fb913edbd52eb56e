"""Lazy cubes made of other cubes: joined along their bands, or moved onto another grid."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from somrpm._runtime.files import IN_MEMORY
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.lazy_cube import by_lines
from somrpm.io.readers.sources import PIECE_BYTES, Region, Source, copied

Read = Callable[[int, int], Array]


def _per_band(values: Array | None, identity: float, part: Cube) -> Array:
    return np.broadcast_to(identity if values is None else values, part.bands)


def _joined_mask(parts: Sequence[Cube]) -> Read | None:
    masks = [part.read_mask for part in parts if part.read_mask is not None]
    if not masks:
        return None
    return lambda start, stop: np.logical_and.reduce([mask(start, stop) for mask in masks])


def _joined_axis(parts: Sequence[Cube]) -> SpectralAxis | None:
    axes = [part.axis for part in parts if part.axis is not None]
    if len(axes) < len(parts):
        return None
    widths = [axis.widths for axis in axes if axis.widths is not None]
    values = np.concatenate([axis.values for axis in axes])
    return SpectralAxis(
        values, axes[0].unit, np.concatenate(widths) if len(widths) == len(axes) else None
    )


def joined(parts: Sequence[Cube]) -> Cube:
    """Join cubes of one grid in order of wavelength, without the bands whose wavelength is 0.

    Where two detectors overlap, their bands would alternate and make a saw of every spectrum. So
    those of the first, which has little signal left there, are marked as bad.
    """
    first = parts[0]
    if any((part.rows, part.cols) != (first.rows, first.cols) for part in parts):
        sizes = ", ".join(f"{part.rows} x {part.cols}" for part in parts)
        raise InputError(f"the parts of {first.path} differ in size ({sizes}). Download it again.")
    owner = np.repeat(np.arange(len(parts)), [part.bands for part in parts])
    own_band = np.concatenate([np.arange(part.bands) for part in parts])
    bad = np.concatenate([np.isin(np.arange(part.bands), part.bad_bands) for part in parts])
    order = np.arange(len(owner))
    if (axis := _joined_axis(parts)) is not None:
        used = axis.values > 0
        for number in range(1, len(parts)):
            begins = axis.values[used & (owner == number)].min(initial=np.inf)
            bad |= (owner == number - 1) & (axis.values >= begins)
        order = order[used][np.argsort(axis.values[used], kind="stable")]
    dtype = np.result_type(*(part.dtype for part in parts))
    nodata = next((part.nodata for part in parts if part.nodata is not None), None)

    places = [np.flatnonzero(owner[order] == number) for number in range(len(parts))]

    def read(start: int, stop: int) -> Array:
        planes = np.empty((len(order), min(stop, first.rows) - start, first.cols), dtype)
        for part, own in zip(parts, places, strict=True):
            block = part.read(start, stop).transpose(2, 0, 1)
            block = block[own_band[order[own]]] if part.bands > 1 else block
            if nodata is not None and part.nodata not in (None, nodata):
                block = np.where(block == part.nodata, dtype.type(nodata), block)
            planes[own] = block
        return np.moveaxis(planes, 0, 2)

    names = [name for part in parts for name in part.band_names or [""] * part.bands]
    return replace(
        first,
        files=tuple(file for part in parts for file in part.files),
        bands=len(order),
        dtype=dtype,
        read=read,
        read_mask=_joined_mask(parts),
        nodata=nodata,
        gain=np.concatenate([_per_band(part.gain, 1, part) for part in parts])[order],
        offset=np.concatenate([_per_band(part.offset, 0, part) for part in parts])[order],
        bad_bands=tuple(np.flatnonzero(bad[order]).tolist()),
        axis=axis and axis.take(order),
        band_names=tuple(names[band] for band in order) if all(names) else None,
        decoded=any(part.decoded for part in parts),
    )


def read_once(cube: Cube, scratch: Scratch) -> Cube:
    """Copy a cube of many files into scratch space, as each block would open them all."""

    def get(region: Region) -> Array:
        return cube.read(region[1].start, region[1].stop).transpose(2, 0, 1)

    source = Source((cube.bands, cube.rows, cube.cols), cube.dtype, get)
    source = copied(IN_MEMORY, scratch, source, (cube.bands, 1, cube.cols))
    return replace(cube, read=by_lines(source, "byx"), decoded=True)


def resampled(cube: Cube, rows: Array, cols: Array) -> Cube:
    """Take these rows and columns, which may repeat. Those beyond the cube are masked."""
    if np.array_equal(rows, np.arange(cube.rows)) and np.array_equal(cols, np.arange(cube.cols)):
        return cube
    near_rows, near_cols = rows.clip(0, cube.rows - 1), cols.clip(0, cube.cols - 1)

    def take(read: Read, start: int, stop: int) -> Array:
        lines = near_rows[start:stop]
        low, high = (int(lines.min()), int(lines.max()) + 1) if len(lines) else (0, 0)
        return read(low, high).take(near_cols, axis=1).take(lines - low, axis=0)

    def read_mask(start: int, stop: int) -> Array:
        inside: Array = np.outer((rows == near_rows)[start:stop], cols == near_cols)
        return inside if cube.read_mask is None else inside & take(cube.read_mask, start, stop)

    whole = cube.read_mask is None and (rows == near_rows).all() and (cols == near_cols).all()
    return replace(
        cube,
        rows=len(rows),
        cols=len(cols),
        read=lambda start, stop: take(cube.read, start, stop),
        read_mask=None if whole else read_mask,
    )


def onto_grid_of(cube: Cube, target: Cube) -> Cube:
    """Give each pixel of `target` the pixel of `cube` in which its center lies."""
    rows, cols = np.arange(target.rows) + 0.5, np.arange(target.cols) + 0.5
    own, wanted = cube.georeference, target.georeference
    if own is None or wanted is None or own == wanted:
        times = target.rows // cube.rows
        fits = (times * cube.rows, times * cube.cols) == (target.rows, target.cols)
        rows, cols = rows / max(times, 1), cols / max(times, 1)
    else:
        (a, b, c, d, e, f), to = own.transform, wanted.transform
        fits = own.crs_name == wanted.crs_name and not any((b, d, to[1], to[3]))
        if fits:
            rows, cols = (to[5] + to[4] * rows - f) / e, (to[2] + to[0] * cols - c) / a
    shared = np.mean((rows >= 0) & (rows < cube.rows)) * np.mean((cols >= 0) & (cols < cube.cols))
    if not fits or shared < 0.5:
        raise InputError(
            f"{cube.path} does not cover the same ground as {target.path.name}. "
            "Cut all band files to one extent, in one coordinate system."
        )
    moved = resampled(cube, np.floor(rows).astype(int), np.floor(cols).astype(int))
    return replace(moved, georeference=wanted)


MATCHED_LINES = 160
MOST_SHIFT = 32, 2  # rows and columns
LEAST_CORRELATION = 0.5


def aligned(cube: Cube, target: Cube) -> Cube:
    """Shift one detector's cube by whole pixels onto another's, if their edges show a shift.

    They are compared in the two bands that lie nearest each other.
    """
    if cube.axis is None or target.axis is None or (cube.rows, cube.cols) != (
        target.rows, target.cols,
    ):  # fmt: skip
        return cube
    gaps = np.abs(np.subtract.outer(cube.axis.values, target.axis.values))
    start = max(0, (cube.rows - MATCHED_LINES) // 2)
    lines = range(start, min(start + MATCHED_LINES, cube.rows))
    own, wanted = (
        np.diff([each.read(line, line + 1)[0, :, band].astype(float) for line in lines], axis=0)
        for each, band in zip(
            (cube, target), np.unravel_index(gaps.argmin(), gaps.shape), strict=True
        )
    )

    def correlation(shift: tuple[int, int]) -> float:
        sides = list(zip(shift, own.shape, strict=True))
        one = own[tuple(slice(max(by, 0), n + min(by, 0)) for by, n in sides)]
        other = wanted[tuple(slice(max(-by, 0), n - max(by, 0)) for by, n in sides)]
        return float(np.sum(one * other) / (np.sqrt(np.sum(one**2) * np.sum(other**2)) or 1))

    down, across = (min(most, n // 3) for most, n in zip(MOST_SHIFT, own.shape, strict=True))
    shifts = [(y, x) for y in range(-down, down + 1) for x in range(-across, across + 1)]
    best = max([(0, 0), *shifts], key=correlation)
    if not correlation(best) > LEAST_CORRELATION:
        return cube
    return resampled(cube, np.arange(cube.rows) + best[0], np.arange(cube.cols) + best[1])


def looked_up(swath: Cube, cols: Cube, rows: Cube) -> Cube:
    """Put a swath onto the grid of a look-up table, which counts from 1. Empty cells are masked."""
    step = max(1, PIECE_BYTES // (swath.cols * swath.bands * swath.dtype.itemsize))

    def table(start: int, stop: int) -> tuple[Array, Array, Array]:
        row, col = rows.read(start, stop)[..., 0], cols.read(start, stop)[..., 0]
        seen = (row >= 1) & (row <= swath.rows) & (col >= 1) & (col <= swath.cols)
        return seen, row[seen].astype(int) - 1, col[seen].astype(int) - 1

    def gather(read: Read, start: int, stop: int, empty: Array) -> Array:
        seen, row, col = table(start, stop)
        cells, pieces = np.flatnonzero(seen), row // step
        out = np.full((seen.size, *empty.shape), empty)
        # One line of the map crosses most of the swath, so that is read a few lines at a time.
        for piece in np.unique(pieces).tolist():
            here, low = pieces == piece, piece * step
            out[cells[here]] = read(low, low + step)[row[here] - low, col[here]]
        return out.reshape(seen.shape + empty.shape)

    def read_mask(start: int, stop: int) -> Array:
        if swath.read_mask is None:
            return table(start, stop)[0]
        return gather(swath.read_mask, start, stop, np.array(False))

    fill = np.full(swath.bands, swath.nodata or 0, swath.dtype)
    return replace(
        swath,
        rows=rows.rows,
        cols=rows.cols,
        read=lambda start, stop: gather(swath.read, start, stop, fill),
        read_mask=read_mask,
    )
