"""The XML half of imzML: where each spectrum lies, in the image and in the binary file.

pyimzML is slower, and returns the packed bytes of a zlib spectrum as if they were its values.
The slips of writers that it forgives are forgiven here too.
"""

import logging
import math
import re
from array import array
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO
from xml.parsers import expat

import numpy as np

from somrpm._runtime.files import damaged, reading
from somrpm._typing import Array
from somrpm.cube import PixelSize
from somrpm.errors import InputError
from somrpm.io.readers.lengths import meters

log = logging.getLogger(__name__)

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
PLAIN = "MS:1000576"
NAMED = {
    "32-bit float": "MS:1000521",
    "64-bit float": "MS:1000523",
    "32-bit integer": "MS:1000519",
    "64-bit integer": "MS:1000522",
    "m/z array": MZ,
    "intensity array": INTENSITY,
    "zlib compression": ZLIB,
    "no compression": PLAIN,
}
KNOWN = {*CODING, MZ, INTENSITY, PLAIN}
CONFUSED = ({"MS:1000521", "MS:1000523"}, {ZLIB, PLAIN})  # of these, the name is what writers mean
PIXEL_X, PIXEL_Y = "IMS:1000046", "IMS:1000047"
EXTENT = ("IMS:1000045", "IMS:1000044")  # height, width
UNIT_NAMES = {"UO:0000008": "m", "UO:0000015": "cm", "UO:0000016": "mm", "UO:0000018": "nm"}
DEFAULT_LENGTH = "defaultArrayLength"
UNSTATED = -1 << 62
MOST_INFLATION = 1100  # more than zlib can reach
NUMBERS = 10  # of a spectrum: position, each array's offset, length and size, default length

PIECE_BYTES = 1 << 20
FEW_SPECTRA = 16  # parsing this many is quicker than making a template
SPECTRUM_END = b"</spectrum>"
# An attribute with a digit in its value, unless it names a term or a group.
VARYING = re.compile(rb'(\s(?!(?:accession|name|ref|unitAccession)=)\w+=")[^"\d]*\d[^"]*(?=")')
MARKER = 1 << 60  # the first of the numbers that mark a template's attributes; no file has them

Terms = dict[str, dict[str, str]]  # the attributes of each cvParam, by accession


@dataclass(frozen=True)
class Arrays:
    """The m/z arrays, or the intensity arrays, of all spectra."""

    offsets: Array
    lengths: Array
    sizes: Array  # in bytes, as stored
    dtype: np.dtype[Any]
    packed: bool

    def take(self, spectra: Array) -> Arrays:
        offsets, lengths, sizes = (a[spectra] for a in (self.offsets, self.lengths, self.sizes))
        return replace(self, offsets=offsets, lengths=lengths, sizes=sizes)


@dataclass(frozen=True)
class Index:
    """Spectra are listed as their pixels come: by slice, row and column."""

    positions: Array  # (spectra, 3): z, y, x as written
    mz: Arrays
    intensity: Arrays
    grid: tuple[int, int]  # as declared, else 0
    continuous: bool
    uuid: str
    pixel_size: PixelSize | None

    def take(self, spectra: Array) -> Index:
        mz, intensity = self.mz.take(spectra), self.intensity.take(spectra)
        return replace(self, positions=self.positions[spectra], mz=mz, intensity=intensity)


def _meant(accession: str, name: str) -> str:
    """Choose between an accession and a name that belongs to another."""
    named = NAMED[name]
    return named if accession not in KNOWN or {accession, named} in CONFUSED else accession


class _Collector:
    """Keeps only numbers, as a tree of a million spectra would take gigabytes."""

    def __init__(self) -> None:
        self.groups: dict[str, Terms] = {}
        self.general: Terms = {}
        self.terms = self.general  # those of the element being read
        self.spectrum: list[Terms] = []  # its own terms, then those of each array
        self.numbers = array("q")
        self.codings: dict[str, set[frozenset[str]]] = {MZ: set(), INTENSITY: set()}
        self.exponents = False  # whether any number had one, and so may have been rounded

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "cvParam":
            accession, name = attributes.get("accession", ""), attributes.get("name", "")
            if NAMED.get(name, accession) != accession:
                accession = _meant(accession, name)
            self.terms[accession] = attributes
        elif tag == "referenceableParamGroupRef":
            self.terms.update(self.groups.get(attributes["ref"], ()))
        elif tag == "binaryDataArray":
            self.terms = {}
            self.spectrum.append(self.terms)
        elif tag in ("spectrum", "chromatogramList"):
            self.finish()
            self.terms = {DEFAULT_LENGTH: {"value": attributes.get(DEFAULT_LENGTH, "")}}
            self.spectrum = [self.terms]
        elif tag == "referenceableParamGroup":
            self.terms = self.groups[attributes["id"]] = {}
        elif tag == "scanSettings":
            self.terms = self.general
        elif ":" in tag:
            self.start(tag.rpartition(":")[2], attributes)

    def whole(self, terms: Terms, term: str, default: int) -> int:
        text = terms[term].get("value", "") if term in terms else ""
        try:
            return int(text) if text else default
        except ValueError:  # R writes 100000 as 1e+05
            self.exponents |= "e" in text.lower()
            if not (number := float(text)).is_integer():
                raise ValueError(f"'{text}' stands where a whole number belongs") from None
            return int(number)

    def finish(self) -> None:
        """Record the spectrum just read. One with no position, such as a mean, is no pixel."""
        spectrum, self.spectrum = self.spectrum, []
        if not spectrum or POSITION[2] not in spectrum[0]:
            return
        own, *arrays = spectrum
        numbers, default = [self.whole(own, term, 1) for term in POSITION], 0
        for kind, codings in self.codings.items():
            terms = next((terms for terms in arrays if kind in terms), {})
            offset, length, size = (self.whole(terms, t, UNSTATED) for t in (OFFSET, LENGTH, BYTES))
            if offset == UNSTATED:
                raise ValueError(f"spectrum {len(self.numbers) // NUMBERS + 1} lacks an array")
            if length == UNSTATED:
                default = self.whole(own, DEFAULT_LENGTH, 0)
            numbers += offset, length, size
            codings.add(frozenset(CODING.intersection(terms)))
        self.numbers.extend([*numbers, default])

    def parser(self) -> expat.XMLParserType:
        # Only ASCII matters here, and Latin-1 takes any byte. A byte-order mark still overrides it.
        parser = expat.ParserCreate("ISO-8859-1")
        parser.StartElementHandler = self.start
        return parser


@dataclass(frozen=True)
class _Template:
    """Matches the spectra that are written just like one that was parsed, but for their numbers.

    Nearly all of a file's spectra are, and matching them is several times as fast as parsing.
    """

    pattern: re.Pattern[bytes]
    fixed: Array  # a spectrum's `NUMBERS`, where no group of the pattern gives them
    groups: Array  # the group that gives each, or -1
    lines: int

    @staticmethod
    def of(spectrum: bytes, groups: dict[str, Terms]) -> _Template | None:
        """Parse the spectrum with markers for its numbers, to see where each of those goes."""
        *texts, last = VARYING.sub(b"\\1\0", spectrum).split(b"\0")
        marked = b"".join(b"%b%d" % (text, MARKER + at) for at, text in enumerate(texts))
        collector = _Collector()
        collector.groups = dict(groups)
        try:
            collector.parser().Parse(marked + last, True)
        except expat.ExpatError:  # the text is more than one spectrum's
            return None
        collector.finish()
        if len(numbers := np.array(collector.numbers)) != NUMBERS:
            return None
        used = np.unique(numbers[numbers >= MARKER])
        pattern = b"".join(
            re.escape(text) + (rb"(-?\d{1,18}+)" if MARKER + at in used else rb'[^"<&\0-\37]*+')
            for at, text in enumerate(texts)
        )
        places = np.where(numbers >= MARKER, np.searchsorted(used, numbers), -1)
        return _Template(
            re.compile(pattern + re.escape(last)),
            numbers,
            places,
            marked.count(b"\n") + last.count(b"\n"),
        )

    def read(self, text: bytes, at: int) -> tuple[Array, int]:
        """Return the numbers of the spectra that match from `at` on, and where those end."""
        found, count = list[bytes](), 0
        while match := self.pattern.match(text, at):
            found += match.groups()
            at, count = match.end(), count + 1
        numbers = np.tile(self.fixed, (count, 1))
        values = np.array(list(map(int, found)), np.int64).reshape(count, self.pattern.groups)
        numbers[:, self.groups >= 0] = values[:, self.groups[self.groups >= 0]]
        return numbers, at


def _collected(file: BinaryIO) -> _Collector:
    collector, template = _Collector(), None
    parser, text, given, parsed = collector.parser(), b"", 0, 0

    def parse(part: bytes) -> bool:
        """Tell whether the parser got to the end, as it does not inside a comment."""
        nonlocal given
        parser.Parse(part)
        given += len(part)
        return parser.CurrentByteIndex == given

    between = False  # whether the parser stands between two spectra
    while piece := file.read(PIECE_BYTES):
        text, at = text + piece, 0
        while (end := text.find(SPECTRUM_END, at)) >= 0:
            if between and template and template.pattern.match(text, at):
                numbers, at = template.read(text, at)
                collector.numbers.frombytes(numbers.tobytes())
                parse(b"\n" * (len(numbers) * template.lines))  # so that errors name the right line
                continue
            spectrum, at = text[at : end + len(SPECTRUM_END)], end + len(SPECTRUM_END)
            if between := parse(spectrum):
                collector.finish()
                parsed += 1
                if parsed >= FEW_SPECTRA and parsed.bit_count() == 1:  # at each power of two
                    template = _Template.of(spectrum, collector.groups)
        text = text[at:]
        if len(text) > PIECE_BYTES:  # the file writes the end of a spectrum in another way
            parse(text)
            text, between = b"", False
    parser.Parse(text, True)
    collector.finish()
    return collector


def _coding(path: Path, codings: set[frozenset[str]]) -> tuple[np.dtype[Any], bool]:
    """Return the type of the values, and whether they are packed."""
    terms = frozenset[str]().union(*codings)
    types = {TYPES[term] for term in terms if term in TYPES}
    if len(types) != 1 or terms & OTHER_PACKING or len({ZLIB in each for each in codings}) > 1:
        raise InputError(
            f"{path} stores its spectra in a mixed or unsupported encoding "
            f"({', '.join(sorted(terms))}). Export it uncompressed, or with zlib."
        )
    return np.dtype(types.pop()), ZLIB in terms


def _unwrapped(offsets: Array, end: int) -> Array:
    """Restore offsets that were counted in 32 bits, signed or not, in a file of `end` bytes."""
    if end <= 2**31 or offsets.min() < -(2**31) or offsets.max() >= 2**32:
        return offsets
    offsets = offsets % 2**32
    if end <= 2**32:
        return offsets
    laps = np.cumsum(-np.rint(np.diff(offsets, axis=0, prepend=offsets[:1]) / 2**32), axis=0)
    restored: Array = offsets + (laps.astype(np.int64) << 32)
    return restored if restored.min() >= 0 and restored.max() <= end else offsets


def _arrays(path: Path, collector: _Collector, end: int) -> list[Arrays]:
    """Complete and check the arrays of both kinds, in the order of the file."""
    numbers = np.reshape(collector.numbers, (-1, NUMBERS))
    places, default = numbers[:, 3:-1].reshape(-1, 2, 3), numbers[:, -1:]
    offsets, lengths, sizes = places.transpose(2, 0, 1)  # each is spectra x kinds
    dtypes, packed = zip(*(_coding(path, each) for each in collector.codings.values()), strict=True)
    itemsizes, plain = np.array([dtype.itemsize for dtype in dtypes]), ~np.array(packed)

    offsets = _unwrapped(offsets, end)
    # Writers that give the lengths often leave the default at 0.
    lengths = np.where((lengths == UNSTATED) & (default != 0), default, lengths)
    lengths = np.where((lengths == UNSTATED) & (sizes >= 0) & plain, sizes // itemsizes, lengths)
    lengths = np.where(lengths == UNSTATED, lengths[:, ::-1], lengths)
    if min(offsets.min(), lengths.min()) < 0:
        raise damaged(path, "it gives a negative offset or length, or no length")
    needed, starts = lengths * itemsizes, np.unique(np.append(offsets[lengths > 0], end))
    room = starts[np.searchsorted(starts, offsets, "right").clip(max=len(starts) - 1)] - offsets
    sizes = np.where(sizes > 0, sizes, np.where(plain, needed, room) * (lengths > 0))
    vast = max(offsets.max(), lengths.max(), sizes.max()) >= 2**50
    if vast or (~plain & (needed > MOST_INFLATION * sizes)).any():
        raise damaged(path, "it gives an impossible offset or length")
    # A wrong size is harmless if the arrays' spacing bears out their type.
    odd = plain & (sizes != needed) & (sizes != lengths) & (lengths > 0)
    if (odd & (room != needed)).any():
        raise damaged(path, "its arrays' sizes do not fit their type")
    sizes = np.where(plain, needed, sizes)
    if collector.exponents and ((sizes > room) & (offsets + sizes <= end)).any():
        raise damaged(path, "its offsets were rounded, so that its arrays overlap")
    return list(map(Arrays, offsets.T, lengths.T, sizes.T, dtypes, packed, strict=True))


def _setting(terms: Terms, term: str) -> float:
    """Return a positive number that the spectra can do without, or else 0."""
    with suppress(KeyError, ValueError):
        if 0 < (number := float(terms[term]["value"].replace(",", "."))) < math.inf:
            return number
    return 0.0


def _meters(terms: Terms, term: str) -> float:
    """Return the size of a term's unit. Its name counts, as writers give wrong accessions."""
    attributes = terms.get(term, {})
    name = attributes.get("unitName") or UNIT_NAMES.get(attributes.get("unitAccession", ""), "")
    return meters(1, name) or 1e-6


def _pixel_size(path: Path, terms: Terms) -> PixelSize | None:
    x, y, height, width = (_setting(terms, term) for term in (PIXEL_X, PIXEL_Y, *EXTENT))
    rows, cols = (_setting(terms, term) for term in GRID)
    # Some writers repeat the number of pixels as the extent.
    down, across = (
        extent * _meters(terms, term) / count if count and extent != count else 0.0
        for term, extent, count in zip(EXTENT, (height, width), (rows, cols), strict=True)
    )
    unit = _meters(terms, PIXEL_X)
    if x and not y and terms[PIXEL_X].get("name") == "pixel size":
        # The early vocabulary meant an area by this name, but not all writers did.
        side = math.sqrt(x)
        if across:
            is_area = abs(math.log(side * unit / across)) < abs(math.log(x * unit / across))
        elif is_area := (2 * side).is_integer() and x != 1:
            log.warning("%s: taking its pixel size of %g as an area, %g a side", path, x, side)
        x = side if is_area else x
    x, y = x * unit or across, y * _meters(terms, PIXEL_Y) or (0.0 if x else down)
    if not (x or y):
        return None
    return PixelSize(*(float(f"{size:.12g}") for size in (x or y, y or x)))


def read_index(path: Path, binary_bytes: int) -> Index:
    with reading(path, expat.ExpatError, KeyError, OverflowError), path.open("rb") as file:
        collector = _collected(file)
    if not collector.numbers:
        raise InputError(f"{path} holds no spectrum with a position. Export it as imzML again.")
    general, positions = collector.general, np.reshape(collector.numbers, (-1, NUMBERS))[:, :3]
    mz, intensity = _arrays(path, collector, binary_bytes)
    # A continuous file lists a pixel that was not acquired with an empty array.
    acquired = (intensity.lengths > 0) | ((mz.lengths == 0) & (CONTINUOUS not in general))
    if (mz.lengths != intensity.lengths)[acquired].any():
        raise damaged(path, "a spectrum's m/z and intensity arrays differ in length")
    if not intensity.lengths.any():
        raise InputError(f"{path} holds only empty spectra. Export it as imzML again.")
    rows, cols = (int(_setting(general, term)) for term in GRID)
    uuid = "".join(filter(str.isalnum, general.get(UUID, {}).get("value", ""))).lower()
    size, order = _pixel_size(path, general), np.lexsort(positions.T[::-1])
    index = Index(positions, mz, intensity, (rows, cols), CONTINUOUS in general, uuid, size)
    return index.take(order[acquired[order]])
