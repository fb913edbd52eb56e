"""NumPy's .npy, and .npz: a ZIP archive of .npy files."""

import lzma
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from somrpm._runtime.files import check_type, damaged, reading
from somrpm.cube import Cube
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.formats import ZARR_MARKS, signature
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Shape, Source, Stream, mapped, streamed
from somrpm.io.readers.variables.selection import Variable, read_variables


class ArrayHeader(NamedTuple):
    shape: Shape
    fortran: bool
    dtype: np.dtype[Any]
    length: int  # in bytes

    def source(self, stored: Callable[[Shape, np.dtype[Any]], Source]) -> Source:
        """Return the lazy array. `stored` opens the values as an array in C order."""
        if self.fortran:
            return stored(self.shape[::-1], self.dtype).reversed()
        return stored(self.shape, self.dtype)


def array_header(path: Path, stream: IO[bytes]) -> ArrayHeader:
    with reading(path, TokenError, SyntaxError, TypeError):
        parse = read_array_header_1_0 if read_magic(stream) == (1, 0) else read_array_header_2_0
        header = ArrayHeader(*parse(stream), stream.tell())
        if min(header.shape, default=0) < 0:
            raise ValueError(f"its shape is {header.shape}")
    return header


def read(request: Request) -> Cube:
    return (_read_archive if signature(request.path) == "npz" else _read_array)(request)


def _read_array(request: Request) -> Cube:
    path = request.path
    if request.config.variable is not None:
        raise ConfigError(
            f"input.variable does not apply to {path}, which is one array. Remove it."
        )
    with reading(path), path.open("rb") as stream:
        header = array_header(path, stream)
    check_type(path, header.dtype)
    source = partial(header.source, partial(mapped, path, header.length))
    return read_variables(request, "NumPy", [Variable("the array", header.shape, source)])


ZIP_ERRORS = (BadZipFile, RuntimeError, lzma.LZMAError)
MODEL_MEMBERS = {"format_version.npy", "weights.npy"}
LOCAL_HEADER = struct.Struct("<26xHH")


def _source(request: Request, member: ZipInfo, header: ArrayHeader) -> Source:
    path = request.path
    if header.length + math.prod(header.shape) * header.dtype.itemsize != member.file_size:
        raise damaged(path, f"{member.filename} is not as long as its header says")

    @contextmanager
    def opened() -> Iterator[Stream]:
        with reading(path, *ZIP_ERRORS), ZipFile(path) as archive, archive.open(member) as stream:
            stream.read(header.length)
            yield stream

    if member.compress_type != ZIP_STORED:
        return header.source(partial(streamed, path, request.scratch, opened=opened))
    with reading(path), path.open("rb") as file:
        file.seek(member.header_offset)
        name_length, extra_length = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
        start = file.tell() + name_length + extra_length + header.length
    return header.source(partial(mapped, path, start))


def _read_archive(request: Request) -> Cube:
    path, variables = request.path, []
    with reading(path, *ZIP_ERRORS), ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members and any(name.endswith(ZARR_MARKS) for name in archive.namelist()):
            from somrpm.io.readers.cf.reader import read as read_cf

            return read_cf(request)
        if not members:
            raise InputError(f"{path} is a ZIP archive with no NumPy array in it. Unpack it first.")
        if MODEL_MEMBERS.issubset(archive.namelist()):
            raise InputError(f"{path} is a somrpm model, not a cube. Check the order of the paths.")
        for member in members:
            with archive.open(member) as stream:
                header = array_header(path, stream)
            if header.dtype.kind in "buifc":
                name = member.filename.removesuffix(".npy")
                variables.append(
                    Variable(name, header.shape, partial(_source, request, member, header))
                )
    return read_variables(request, "NumPy archive", variables)
