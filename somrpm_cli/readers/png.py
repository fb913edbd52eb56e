"""PNG, as paint programs save masks."""

from dataclasses import replace

import numpy as np
from PIL import Image

from somrpm_cli.arrays import Array
from somrpm_cli.cube import Cube
from somrpm_cli.errors import InputError
from somrpm_cli.readers.faults import reading
from somrpm_cli.readers.layout import make_cube
from somrpm_cli.readers.planes import from_colours
from somrpm_cli.readers.request import Request
from somrpm_cli.readers.sources import in_memory

PILLOW_FAULTS = (SyntaxError, Image.DecompressionBombError)


def _blank_index(image: Image.Image, indices: Array) -> Array:
    """Make a palette's transparent entries 0, or else its black ones, wherever they stand."""
    colours = np.asarray(image.convert("RGBA"))
    clear = colours[..., 3] == 0
    blank = clear if clear.any() else ~colours[..., :3].any(axis=2)
    if not blank.any():
        return indices
    return np.where(blank, 0, np.where(indices == 0, indices[blank][0], indices))


def read(request: Request) -> Cube:
    path = request.path
    if request.role != "plane":
        raise InputError(
            f"{path} is a PNG picture, which can only be a mask or labels. Give a cube."
        )
    request.refuse_array_settings("PNG")
    with reading(path, *PILLOW_FAULTS), Image.open(path, formats=["PNG"]) as image:
        coloured = image.mode in ("RGB", "RGBA", "LA")
        values = np.asarray(image.convert("RGBA") if coloured else image)
        if image.mode == "P":
            values = _blank_index(image, values)
    if not coloured:
        return make_cube(path, "PNG", in_memory(values), "yx")
    cube = make_cube(path, "PNG", in_memory(values[..., :3]), "yxb")
    return from_colours(replace(cube, read_mask=lambda start, stop: values[start:stop, :, 3] > 0))
