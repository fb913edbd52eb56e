"""NumPy's .npz: a ZIP archive of .npy files."""

import lzma
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from somrpm_cli.cube import Cube
from somrpm_cli.errors import InputError
from somrpm_cli.readers.faults import damaged, reading
from somrpm_cli.readers.npy import array_header
from somrpm_cli.readers.request import Request
from somrpm_cli.readers.sources import Shape, Source, Stream, mapped, streamed
from somrpm_cli.readers.variables import Variable, read_variables

ZIP_FAULTS = (BadZipFile, RuntimeError, lzma.LZMAError)
MODEL_MEMBERS = {"format_version.npy", "weights.npy"}
LOCAL_HEADER = struct.Struct("<26xHH")


def _source(
    request: Request, member: ZipInfo, start: int, shape: Shape, fortran: bool, dtype: np.dtype[Any]
) -> Source:
    path, stored = request.path, shape[::-1] if fortran else shape
    if start + math.prod(shape) * dtype.itemsize != member.file_size:
        raise damaged(path, f"{member.filename} is not as long as its header says")

    @contextmanager
    def opened() -> Iterator[Stream]:
        with reading(path, *ZIP_FAULTS), ZipFile(path) as archive, archive.open(member) as stream:
            stream.read(start)
            yield stream

    if member.compress_type == ZIP_STORED:
        with reading(path), path.open("rb") as file:
            file.seek(member.header_offset)
            lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
            source = mapped(path, file.tell() + sum(lengths) + start, stored, dtype)
    else:
        source = streamed(path, request.scratch, stored, dtype, opened)
    return source.reversed() if fortran else source


def read(request: Request) -> Cube:
    path, variables = request.path, []
    with reading(path, *ZIP_FAULTS), ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError(f"{path} is a ZIP archive with no NumPy array in it. Unpack it first.")
        if MODEL_MEMBERS.issubset(archive.namelist()):
            raise InputError(f"{path} is a somrpm model, not a cube. Check the order of the paths.")
        for member in members:
            with archive.open(member) as stream:
                shape, fortran, dtype = array_header(path, stream)
                source = partial(_source, request, member, stream.tell(), shape, fortran, dtype)
            if dtype.kind in "buifc":
                variables.append(Variable(member.filename.removesuffix(".npy"), shape, source))
    return read_variables(request, "NumPy archive", variables)
