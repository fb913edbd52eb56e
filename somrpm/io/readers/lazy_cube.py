"""Make a Cube of a lazy array in any order of axes, choose its bands, and watch its files."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from somrpm._runtime.changes import FEW_FILES, Watch, digests_of
from somrpm._runtime.files import check_extent
from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.io.readers.sources import Source

SMALL_FILES = 1 << 24  # bytes, which take a few milliseconds to hash


def by_lines(source: Source, axes: str) -> Callable[[int, int], Array]:
    """Return (lines, cols, bands). `axes` names the source's axes: y, x, and perhaps z and b."""
    lengths = dict(zip(axes, source.shape, strict=True))
    rows = lengths["y"]
    absent = [letter for letter in "zyxb" if letter not in axes]
    order = [[*axes, *absent].index(letter) for letter in "zyxb"]

    def part(z: int, start: int, stop: int) -> Array:
        chosen = {"z": slice(z, z + 1), "y": slice(start, stop)}
        block = source.get(tuple(chosen.get(letter, slice(0, n)) for letter, n in lengths.items()))
        return block.reshape(block.shape + (1,) * len(absent)).transpose(order)[0]

    def read(start: int, stop: int) -> Array:
        stop = min(stop, rows * lengths.get("z", 1))
        parts = [
            part(z, max(0, start - z * rows), min(rows, stop - z * rows))
            for z in range(start // rows, math.ceil(stop / rows))
        ] or [part(0, 0, 0)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=source.dtype)

    return read


def make_cube(path: Path, kind: str, source: Source, axes: str, **metadata: Any) -> Cube:
    lengths = {"z": 1, "b": 1} | dict(zip(axes, source.shape, strict=True))
    depth, rows, cols, bands = (lengths[letter] for letter in "zyxb")
    check_extent(path, depth * rows * cols, bands, source.dtype)
    return Cube(
        path=path,
        format=kind,
        rows=rows,
        cols=cols,
        bands=bands,
        depth=depth,
        dtype=source.dtype,
        read=by_lines(source, axes),
        decoded=source.decoded,
        files=metadata.pop("files", (path,)),
        **metadata,
    )


def watched(cube: Cube) -> Cube:
    """Make every read fail once a file of the cube has changed. It is for all formats."""
    if not cube.files or (cube.watch and cube.watch.paths == cube.files):
        return cube
    watch = Watch(cube.files)
    sizes = {file: status.size for file, status in watch.statuses.items() if status}
    if sum(sizes.values()) <= SMALL_FILES and len(sizes) <= FEW_FILES:
        with suppress(OSError):
            digests_of(list(sizes))  # which tell a later `touch` from a change
    watch.check()

    def guarded(read: Callable[[int, int], Array]) -> Callable[[int, int], Array]:
        return watch.guard(always=False)(read)

    return replace(
        cube,
        watch=watch,
        read=guarded(cube.read),
        read_mask=cube.read_mask and guarded(cube.read_mask),
        read_lonlat=cube.read_lonlat and guarded(cube.read_lonlat),
    )


def flagged_bad(flags: Array) -> tuple[int, ...]:
    """Read a bad-band list, in which 0 is bad and 1 is good."""
    return tuple(np.flatnonzero(flags == 0).tolist())


def only_bands(cube: Cube, bands: list[int]) -> Cube:
    """Keep some bands, in rising order, of a cube that has no metadata for them yet."""
    unbroken = bands[-1] - bands[0] == len(bands) - 1
    stored, kept = cube.read, slice(bands[0], bands[-1] + 1) if unbroken else bands
    return replace(cube, bands=len(bands), read=lambda start, stop: stored(start, stop)[..., kept])
