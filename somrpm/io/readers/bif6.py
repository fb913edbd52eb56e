"""BIF6, IONTOF's export of peak images."""

import struct
from dataclasses import replace

import numpy as np

from somrpm._runtime.files import check_extent, damaged, reading
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import make_cube, mapped, only_bands

HEADER = struct.Struct("<6xHHH")
IMAGE_HEADER = 16  # an id, then the center, lower and upper mass
COUNTS, MASSES = np.dtype("<u4"), np.dtype("<f4")


def read(request: Request) -> Cube:
    request.refuse_array_settings("BIF6")
    path = request.path
    with reading(path), path.open("rb") as file:
        images, cols, rows = HEADER.unpack(file.read(HEADER.size))
    check_extent(path, rows * cols, images, COUNTS)
    step = IMAGE_HEADER + 4 * rows * cols
    size, needed = path.stat().st_size, HEADER.size + images * step
    if size != needed:
        raise damaged(path, f"it has {size:,} bytes, and its header gives {needed:,}")
    counts = mapped(
        path, HEADER.size + IMAGE_HEADER, (images, rows, cols), COUNTS, (step, 4 * cols, 4)
    )
    masses = mapped(path, HEADER.size + 4, (images, 3), MASSES, (step, 4)).whole().astype(float)
    peaks = np.flatnonzero(~np.isnan(masses[:, 0]))  # the total count has no mass
    if not len(peaks):
        raise InputError(f"{path} holds only the total count. Export the images of the peaks too.")
    center, lower, upper = masses[peaks].T
    cube = only_bands(make_cube(path, "BIF6", counts, "byx"), peaks.tolist())
    return replace(cube, axis=SpectralAxis(center, "m/z", upper - lower))
