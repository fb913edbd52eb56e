"""The XML half of imzML: where each spectrum lies, in the image and in the binary file.

pyimzML is no faster, and returns the packed bytes of a zlib spectrum as if they were its values.
"""

from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np

from somrpm._runtime.files import damaged, reading
from somrpm._typing import Array
from somrpm.errors import InputError

MZ, INTENSITY = "MS:1000514", "MS:1000515"
POSITION = ("IMS:1000052", "IMS:1000051", "IMS:1000050")  # z, y, x
GRID = ("IMS:1000043", "IMS:1000042")  # rows, cols
OFFSET, LENGTH, BYTES = "IMS:1000102", "IMS:1000103", "IMS:1000104"
CONTINUOUS, UUID, ZLIB = "IMS:1000030", "IMS:1000080", "MS:1000574"
TYPES = {
    "MS:1000521": "<f4",
    "MS:1000523": "<f8",
    "MS:1000519": "<i4",
    "MS:1000522": "<i8",
    "IMS:1000141": "<i4",
    "IMS:1000142": "<i8",
    "IMS:1100000": "<i1",
    "IMS:1100001": "<i2",
}
# Numpress, xz, LZ4 and Zstandard
OTHER_PACKING = {f"MS:100{n}" for n in (2312, 2313, 2314, 2746, 2747, 2748, 3780)}
OTHER_PACKING |= {"IMS:1005001", "IMS:1005002", "IMS:1005003"}
CODING = {*TYPES, ZLIB, *OTHER_PACKING}
MOST_INFLATION = 1100  # more than zlib can reach


@dataclass(frozen=True)
class Arrays:
    """The m/z arrays, or the intensity arrays, of all spectra."""

    offsets: Array
    lengths: Array
    sizes: Array  # in bytes, as stored
    dtype: np.dtype[Any]
    packed: bool


@dataclass(frozen=True)
class Index:
    """Spectra are listed as their pixels come: by slice, row and column."""

    positions: Array  # (spectra, 3): z, y, x as written
    mz: Arrays
    intensity: Arrays
    grid: tuple[int, int]  # as declared, else 0
    continuous: bool
    uuid: str


class _Collector:
    """Keeps only numbers, as a tree of a million spectra would take gigabytes."""

    def __init__(self) -> None:
        self.groups: dict[str, dict[str, str]] = {}
        self.general: dict[str, str] = {}
        self.terms = self.general  # those of the element being read
        self.spectrum: list[dict[str, str]] = []  # its own terms, then those of each array
        self.positions = array("q")
        self.places = {MZ: array("q"), INTENSITY: array("q")}
        self.codings: dict[str, set[frozenset[str]]] = {MZ: set(), INTENSITY: set()}

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "cvParam":
            self.terms[attributes.get("accession", "")] = attributes.get("value", "")
        elif tag == "referenceableParamGroupRef":
            self.terms.update(self.groups.get(attributes["ref"], ()))
        elif tag == "binaryDataArray":
            self.terms = {}
            self.spectrum.append(self.terms)
        elif tag in ("spectrum", "chromatogramList"):
            self.finish()
            self.terms = {}
            self.spectrum = [self.terms]
        elif tag == "referenceableParamGroup":
            self.terms = self.groups[attributes["id"]] = {}
        elif tag == "scanSettings":
            self.terms = self.general

    def finish(self) -> None:
        """Record the spectrum just read. One with no position, such as a mean, is no pixel."""
        if not self.spectrum or POSITION[2] not in self.spectrum[0]:
            return
        own, *arrays = self.spectrum
        self.positions.extend([int(float(own.get(term, 1))) for term in POSITION])
        for kind, places in self.places.items():
            terms = next((terms for terms in arrays if kind in terms), None)
            if terms is None:
                raise ValueError(f"spectrum {len(self.positions) // 3} lacks an array")
            places.extend((int(terms[OFFSET]), int(terms[LENGTH]), int(terms.get(BYTES, 0))))
            self.codings[kind].add(frozenset(CODING.intersection(terms)))


def _arrays(path: Path, collector: _Collector, kind: str, order: Array) -> Arrays:
    coding, *others = collector.codings[kind]
    types = {TYPES[term] for term in coding if term in TYPES}
    if others or len(types) != 1 or coding & OTHER_PACKING:
        raise InputError(
            f"{path} stores its spectra in a mixed or unsupported encoding "
            f"({', '.join(sorted(coding))}). Export it uncompressed, or with zlib."
        )
    dtype, packed = np.dtype(types.pop()), ZLIB in coding
    offsets, lengths, sizes = np.reshape(collector.places[kind], (-1, 3))[order].T
    if min(offsets.min(), lengths.min(), sizes.min()) < 0:
        raise damaged(path, "it gives a negative offset or length")
    plain, vast = lengths * dtype.itemsize, max(offsets.max(), lengths.max(), sizes.max()) >= 2**50
    if vast or (packed and (plain > MOST_INFLATION * sizes).any()):
        raise damaged(path, "it gives an impossible offset or length")
    if not packed and ((sizes != plain) & (sizes != 0) & (sizes != lengths)).any():
        raise damaged(path, f"its arrays' sizes do not fit their type, {dtype.name}")
    return Arrays(offsets, lengths, sizes if packed else plain, dtype, packed)


def read_index(path: Path) -> Index:
    collector, parser = _Collector(), expat.ParserCreate()
    parser.StartElementHandler = collector.start
    with reading(path, expat.ExpatError, KeyError, OverflowError):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            while text := file.read(1 << 20):
                parser.Parse(text)
        parser.Parse("", True)
        collector.finish()
        general = collector.general
        rows, cols = (int(float(general.get(term) or 0)) for term in GRID)
    if not collector.positions:
        raise InputError(f"{path} holds no spectrum with a position. Export it as imzML again.")
    positions = np.reshape(collector.positions, (-1, 3))
    order = np.lexsort(positions.T[::-1])
    mz, intensity = (_arrays(path, collector, kind, order) for kind in (MZ, INTENSITY))
    if not np.array_equal(mz.lengths, intensity.lengths):
        raise damaged(path, "a spectrum's m/z and intensity arrays differ in length")
    uuid = "".join(filter(str.isalnum, general.get(UUID, ""))).lower()
    return Index(positions[order], mz, intensity, (rows, cols), CONTINUOUS in general, uuid)
