"""MATLAB files of versions 5 to 7. (Version 7.3 is HDF5.)

The elements are walked here, because scipy can only load an array whole into memory, and cannot
list the arrays inside a struct without loading them all.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np

from somrpm._runtime.files import check_length, check_type, reading
from somrpm.cube import Cube
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import STREAM_BYTES, Shape, Source, Stream, mapped, streamed
from somrpm.io.readers.variables import Variable, read_variables

FILE_HEADER = 128
COMPRESSED = 15
TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
CELL, STRUCT, OBJECT, NUMERIC = 1, 2, 3, range(6, 16)
COMPLEX_FLAG = 0x800
MOST_MEMBERS = 1000  # a cell or struct array of more is a table, not a holder of cubes


class _Element:
    """One variable's bytes, read forwards, and inflated if need be."""

    def __init__(self, file: BinaryIO, start: int, order: str) -> None:
        file.seek(start)
        kind, self.length = struct.unpack(order + "II", file.read(8))
        self._file, self.start, self.order, self.position = file, start, order, 0
        self.inflater = zlib.decompressobj() if kind == COMPRESSED else None
        if self.inflater is None:
            file.seek(start)

    def read(self, size: int) -> bytes:
        data = b"" if self.inflater else self._file.read(size)
        while self.inflater and len(data) < size and not self.inflater.eof:
            packed = self.inflater.unconsumed_tail or self._file.read(STREAM_BYTES // 4)
            more = self.inflater.decompress(packed, size - len(data))
            if not (packed or more):
                raise EOFError("a compressed variable ends early")
            data += more
        self.position += len(data)
        return data

    def skip_to(self, position: int) -> None:
        if self.inflater is None:
            self.position = self._file.seek(self.start + position) - self.start
        while self.position < position:
            if not self.read(min(STREAM_BYTES, position - self.position)):
                raise EOFError("a variable ends early")

    def tag(self) -> tuple[int, int, int]:
        """Read a part's type and length, and give the position after the part too."""
        (kind,) = struct.unpack(self.order + "I", self.read(4))
        if kind >> 16:  # four bytes or fewer share the tag's eight
            return kind & 0xFFFF, kind >> 16, self.position + 4
        (length,) = struct.unpack(self.order + "I", self.read(4))
        return kind, length, self.position + length + -length % 8

    def part(self) -> bytes:
        _, length, end = self.tag()
        data = self.read(min(length, STREAM_BYTES))
        self.skip_to(end)
        return data

    def integers(self) -> list[int]:
        return np.frombuffer(self.part(), self.order + "i4").tolist()


@dataclass(frozen=True)
class _Values:
    """Where a numeric array lies. MATLAB may store it in a narrower type than its class."""

    name: str
    shape: Shape
    code: str
    position: int


def _text(raw: bytes) -> str:
    return raw.split(b"\0")[0].decode(errors="replace")


def _walk(element: _Element, name: str | None = None) -> Iterator[_Values]:
    """Yield the numeric arrays of the matrix whose tag has just been read."""
    flags = element.integers()[0]
    kind = flags & 0xFF
    if kind not in (CELL, STRUCT, OBJECT, *NUMERIC):
        return
    shape, own_name = tuple(element.integers()), _text(element.part())
    name, count = name or own_name, math.prod(shape)
    if kind in NUMERIC:
        code, length, _ = element.tag()
        if min(shape) < 0 or length != count * int(TYPES[code][1]):
            raise ValueError(f"the length of {name} does not fit its shape")
        stored = "c16" if flags & COMPLEX_FLAG else element.order + TYPES[code]
        yield _Values(name, shape, stored, element.position)
    elif count <= MOST_MEMBERS:
        fields = [""]
        if kind == OBJECT:
            element.part()  # the name of its class
        if kind != CELL:
            width, names = element.integers()[0], element.part()
            fields = [
                "." + _text(names[at : at + width]) for at in range(0, len(names), width or 1)
            ]
        for number in range(1, count + 1):
            for field in fields:
                _, length, end = element.tag()
                if length:
                    yield from _walk(element, name + (f".{number}" if count > 1 else "") + field)
                element.skip_to(end)


def _source(request: Request, element: _Element, values: _Values) -> Source:
    path, shape, dtype = request.path, values.shape[::-1], np.dtype(values.code)
    check_type(path, dtype)
    if element.inflater is None:
        return mapped(path, element.start + values.position, shape, dtype).reversed()
    start, order = element.start, element.order

    @contextmanager
    def opened() -> Iterator[Stream]:
        with path.open("rb") as file:
            stream = _Element(file, start, order)
            stream.skip_to(values.position)
            yield stream
            while stream.read(STREAM_BYTES):  # the checksum comes last
                pass

    return streamed(path, request.scratch, shape, dtype, opened).reversed()


def read(request: Request) -> Cube:
    path, variables, start = request.path, [], FILE_HEADER
    with reading(path, LookupError, RecursionError), path.open("rb") as file:
        order = "<" if file.read(FILE_HEADER).endswith(b"IM") else ">"
        while start + 8 <= path.stat().st_size:
            element = _Element(file, start, order)
            start += 8 + element.length
            check_length(path, start)
            if element.length and element.tag()[1]:
                variables += [
                    Variable(values.name, values.shape, partial(_source, request, element, values))
                    for values in _walk(element)
                    if values.name  # MATLAB keeps its own records in a nameless array
                ]
    return read_variables(request, "MATLAB", variables, order="F")
