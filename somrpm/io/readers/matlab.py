"""MATLAB files of versions 4 to 7. (Version 7.3 is HDF5.)

From version 5 on, the elements are walked here, because scipy can only load an array whole into
memory, and cannot list the arrays inside a struct without loading them all. Like scipy, the walk
goes from part to part, as some programs write wrong lengths for whole cells and structs.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from somrpm._runtime.files import check_length, check_type, reading
from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.io.readers.formats import signature
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import (
    STREAM_BYTES,
    Region,
    Shape,
    Source,
    Stream,
    in_memory,
    mapped,
    spooled,
    streamed,
)
from somrpm.io.readers.variables.selection import Variable, read_variables

FILE_HEADER = 128
COMPRESSED = 15
TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
CELL, STRUCT, OBJECT, TEXT, SPARSE, FUNCTION, OPAQUE = 1, 2, 3, 4, 5, 16, 17
NUMERIC = range(6, 16)
COMPLEX_FLAG, LOGICAL_FLAG = 0x800, 0x200
MOST_MEMBERS = 1000  # a cell or struct array of more is a table, not a holder of cubes


class _Element:
    """One variable's bytes, read forwards, and inflated if need be."""

    def __init__(self, file: BinaryIO, start: int, order: str) -> None:
        file.seek(start)
        kind, self.length = struct.unpack(order + "II", file.read(8))
        self._file, self.start, self.order, self.position = file, start, order, 0
        self.end = 0  # of the last part whose tag was read
        self.inflater = zlib.decompressobj() if kind == COMPRESSED else None
        if self.inflater is None:
            file.seek(start)

    def read(self, size: int) -> bytes:
        data = b"" if self.inflater else self._file.read(size)
        while self.inflater and len(data) < size and not self.inflater.eof:
            left = self.start + 8 + self.length - self._file.tell()
            packed = self.inflater.unconsumed_tail or self._file.read(min(left, STREAM_BYTES // 4))
            more = self.inflater.decompress(packed, size - len(data))
            if not (packed or more):  # some programs leave the stream's end unmarked
                break
            data += more
        self.position += len(data)
        return data

    def skip_to(self, position: int) -> None:
        if self.inflater is None:
            self.position = self._file.seek(self.start + position) - self.start
        while self.position < position:
            if not self.read(min(STREAM_BYTES, position - self.position)):
                raise EOFError("a variable ends early")

    def tag(self, holds_parts: bool = False) -> tuple[int, int]:
        """Go to the next part, and read its type and length."""
        self.skip_to(self.end)
        (kind,) = struct.unpack(self.order + "I", self.read(4))
        if kind >> 16:  # four bytes or fewer share the tag's eight
            self.end = self.position + 4
            return kind & 0xFFFF, kind >> 16
        (length,) = struct.unpack(self.order + "I", self.read(4))
        self.end = self.position + (0 if holds_parts else length + -length % 8)
        return kind, length

    def part(self) -> bytes:
        return self.read(min(self.tag()[1], STREAM_BYTES))

    def integers(self) -> list[int]:
        return np.frombuffer(self.part(), self.order + "i4").tolist()

    def numbers(self) -> Array:
        kind, length = self.tag()
        return np.frombuffer(self.read(length), self.order + TYPES[kind])


@dataclass(frozen=True)
class _Values:
    """Where a numeric array lies. MATLAB may store it in a narrower type than its class."""

    name: str
    shape: Shape
    code: str
    position: int
    sparse: bool = False


def _text(raw: bytes) -> str:
    return raw.split(b"\0")[0].decode(errors="replace")


def _walk(element: _Element, name: str | None = None) -> Iterator[_Values]:
    """Yield the numeric arrays of the next matrix. Only one inside another is read to its end."""
    if not element.tag(holds_parts=True)[1]:
        return
    flags = element.integers()[0]
    kind, nested, imaginary = flags & 0xFF, name is not None, bool(flags & COMPLEX_FLAG)
    if kind == OPAQUE:  # three names, and a matrix that refers to MATLAB's own records
        for _ in range(3):
            element.tag()
        _pass_over(element)
        return
    shape, own_name = tuple(element.integers()), _text(element.part())
    name, count, unread = name or own_name, math.prod(shape), 0
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape of {name} is {shape}")
    if kind in NUMERIC:
        code, length = element.tag()
        if length != count * int(TYPES[code][1]):
            raise ValueError(f"the length of {name} does not fit its shape")
        yield _Values(
            name, shape, "c16" if imaginary else element.order + TYPES[code], element.position
        )
        unread = imaginary
    elif kind == SPARSE:
        stored = "c16" if imaginary else "?" if flags & LOGICAL_FLAG else "f8"
        yield _Values(name, shape, stored, element.end, sparse=True)
        unread = 3 + imaginary
    elif kind == TEXT:
        unread = 1
    elif kind == FUNCTION:
        _pass_over(element)
    elif kind in (CELL, STRUCT, OBJECT) and (nested or count <= MOST_MEMBERS):
        fields = [""] if kind == CELL else _fields(element, kind)
        for number in range(1, count + 1) if fields else ():
            for field in fields:
                if count > MOST_MEMBERS:
                    _pass_over(element)
                else:
                    yield from _walk(element, name + (f".{number}" if count > 1 else "") + field)
    for _ in range(unread * nested):
        element.tag()


def _fields(element: _Element, kind: int) -> list[str]:
    if kind == OBJECT:
        element.tag()  # the name of its class
    width, names = element.integers()[0], element.part()
    return ["." + _text(names[at : at + width]) for at in range(0, len(names), width or 1)]


def _pass_over(element: _Element) -> None:
    for _ in _walk(element, ""):
        pass


def _dense(request: Request, matrix: Any) -> Source:
    """Spread a sparse matrix out in scratch space, some columns at a time."""
    check_type(request.path, matrix.dtype)
    columns = matrix.T.tocsr()
    with reading(request.path):
        columns.check_format()

    def decode(region: Region, out: Array) -> None:
        out[...] = columns[region].toarray()

    chunk = (1, columns.shape[1])
    return spooled(
        request.path, request.scratch, columns.shape, columns.dtype, chunk, decode
    ).reversed()


def _sparse(request: Request, element: _Element, values: _Values) -> Source:
    from scipy.sparse import csc_array

    with reading(request.path, LookupError), request.path.open("rb") as file:
        stream = _Element(file, element.start, element.order)
        stream.end = values.position
        rows, starts = stream.numbers(), stream.numbers()[: values.shape[1] + 1]
        rows = rows[: starts[-1]]
        data = np.ones(len(rows), bool) if values.code == "?" else stream.numbers()[: len(rows)]
        native = data.astype(data.dtype.newbyteorder("="))
        return _dense(request, csc_array((native, rows, starts), values.shape))


def _source(request: Request, element: _Element, values: _Values) -> Source:
    path, shape, dtype = request.path, values.shape[::-1], np.dtype(values.code)
    check_type(path, dtype)
    if values.sparse:
        return _sparse(request, element, values)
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


def _is_graph(shape: Shape, sparse: bool) -> bool:
    """Tell whether it is a square sparse matrix, which is no table of spectra, however large."""
    return sparse and shape[0] == shape[-1]


def _version_4(request: Request) -> list[Variable]:
    """List the variables of a version 4 file. It holds only 2-D arrays, which scipy loads."""
    from scipy.io.matlab import MatReadError, loadmat, whosmat

    path, errors = request.path, (MatReadError, TypeError, LookupError, NotImplementedError)

    def source(name: str, shape: Shape, sparse: bool) -> Source:
        check_length(path, 0 if sparse else math.prod(map(int, shape)))
        with reading(path, *errors):
            array = loadmat(path, variable_names=[name], spmatrix=False)[name]
        return _dense(request, array) if sparse else in_memory(array)

    with reading(path, *errors, MemoryError):  # only a damaged header asks for much
        listed = [
            (name, shape, kind == "sparse") for name, shape, kind in whosmat(path) if kind != "char"
        ]
    return [
        Variable(
            name, shape, partial(source, name, shape, sparse), auxiliary=_is_graph(shape, sparse)
        )
        for name, shape, sparse in listed
    ]


def _version_5(request: Request) -> list[Variable]:
    path, variables, start = request.path, [], FILE_HEADER
    with reading(path, LookupError, RecursionError), path.open("rb") as file:
        order = "<" if file.read(FILE_HEADER).endswith(b"IM") else ">"
        while start + 8 <= path.stat().st_size:
            element = _Element(file, start, order)
            start += 8 + element.length
            if element.inflater:
                check_length(path, start)
            variables += [
                Variable(
                    values.name, values.shape, partial(_source, request, element, values),
                    auxiliary=_is_graph(values.shape, values.sparse),
                )
                for values in (_walk(element) if element.length else ())
                if values.name  # MATLAB keeps its own records in a nameless array
            ]  # fmt: skip
            if not element.inflater:  # a length may be overstated, and the last padding left out
                check_length(path, element.start + element.end - 7)
    return variables


def read(request: Request) -> Cube:
    listed = _version_5 if signature(request.path) == "matlab" else _version_4
    return read_variables(request, "MATLAB", listed(request), order="F")
