"""NumPy's .npy."""

from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from somrpm_cli.cube import Cube
from somrpm_cli.errors import ConfigError
from somrpm_cli.readers.faults import check_extent, reading
from somrpm_cli.readers.request import Request
from somrpm_cli.readers.sources import Shape, Source, mapped
from somrpm_cli.readers.variables import Variable, read_variables


def array_header(path: Path, stream: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """Read the shape, whether it is in Fortran order, and the type."""
    with reading(path, TokenError, SyntaxError, TypeError):
        first = np.lib.format.read_magic(stream) == (1, 0)
        parse = (
            np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        )
        shape, fortran, dtype = parse(stream)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
    return shape, fortran, dtype


def read(request: Request) -> Cube:
    path = request.path
    if request.config.variable is not None:
        raise ConfigError(
            f"input.variable does not apply to {path}, which is one array. Remove it."
        )
    with reading(path), path.open("rb") as stream:
        shape, fortran, dtype = array_header(path, stream)
        offset = stream.tell()
    check_extent(path, 1, 1, dtype)

    def source() -> Source:
        if fortran:
            return mapped(path, offset, shape[::-1], dtype).reversed()
        return mapped(path, offset, shape, dtype)

    return read_variables(request, "NumPy", [Variable("the array", shape, source)])
