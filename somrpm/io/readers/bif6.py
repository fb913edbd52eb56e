"""BIF6, IONTOF's export of peak images, as it is or alone in a zip archive."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from somrpm._runtime.files import check_extent, damaged, reading
from somrpm._typing import Array
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.formats import signature, zipped
from somrpm.io.readers.lazy_cube import make_cube, only_bands
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Source, in_memory, mapped, streamed

HEADER = struct.Struct("<6xHHH")
IMAGE_HEADER = 16  # an id, then the center, lower and upper mass
COUNTS, MASSES = np.dtype("<u4"), np.dtype("<f4")


def read(request: Request) -> Cube:
    request.refuse_array_settings("BIF6")
    path = request.path
    member = None if signature(path) == "bif6" else zipped(path, ".bif6")[0]
    with _opened(path, member) as (file, size):
        images, cols, rows = HEADER.unpack(file.read(HEADER.size))
    check_extent(path, rows * cols, images, COUNTS)
    step = IMAGE_HEADER + 4 * rows * cols
    if size != (needed := HEADER.size + images * step):
        raise damaged(path, f"it has {size:,} bytes, and its header gives {needed:,}")
    unpacked = _unpacked(request, member, size) if member else None

    def part(offset: int, shape: tuple[int, ...], dtype: np.dtype, *strides: int) -> Source:
        offset += HEADER.size
        if unpacked is None:
            return mapped(path, offset, shape, dtype, strides)
        return replace(in_memory(np.ndarray(shape, dtype, unpacked, offset, strides)), decoded=True)

    counts = part(IMAGE_HEADER, (images, rows, cols), COUNTS, step, 4 * cols, 4)
    masses = part(4, (images, 3), MASSES, step, 4).whole().astype(float)
    peaks = np.flatnonzero(~np.isnan(masses[:, 0]))  # the total count has no mass
    if not len(peaks):
        raise InputError(f"{path} holds only the total count. Export the images of the peaks too.")
    center, lower, upper = masses[peaks].T
    cube = only_bands(make_cube(path, "BIF6", counts, "byx"), peaks.tolist())
    return replace(cube, axis=SpectralAxis(center, "m/z", upper - lower))


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[tuple[IO[bytes], int]]:
    """Yield the export, and its size. zipfile raises RuntimeError for what it cannot unpack."""
    with reading(path, zipfile.BadZipFile, RuntimeError):
        if member is None:
            with path.open("rb") as file:
                yield file, path.stat().st_size
        else:
            with zipfile.ZipFile(path) as archive, archive.open(member) as packed:
                yield packed, archive.getinfo(member).file_size


def _unpacked(request: Request, member: str, size: int) -> Array:
    @contextmanager
    def stream() -> Iterator[IO[bytes]]:
        with _opened(request.path, member) as (file, _):
            yield file

    return streamed(request.path, request.scratch, (size,), np.dtype(np.uint8), stream).whole()
