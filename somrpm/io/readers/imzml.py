"""imzML: mass spectra in a binary .ibd file, listed in XML."""

import itertools
import logging
import math
import uuid
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from somrpm._runtime.files import check_extent, check_length, reading
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.config.schema import PeaksConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.peaks.runs import Run, bounds_of, parts
from somrpm.io.readers.formats import named_like
from somrpm.io.readers.imzml_index import Arrays, Index, read_index
from somrpm.io.readers.mass_bins import Binning, asks_for_bins, choose_bins, stated_widths
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import (
    GAP_BYTES,
    PIECE_BYTES,
    Region,
    Source,
    copied,
    mapped,
    read_into,
    spooled,
)

if TYPE_CHECKING:
    from somrpm.io.peaks.picking import RawFile

log = logging.getLogger(__name__)

CONTINUOUS, PROCESSED = "imzML (continuous)", "imzML (processed)"
RUN_BYTES = 1 << 22
SPECTRA_A_RUN = 1 << 9
POINTS_A_PIECE = 1 << 23
SMALL_GRID = 1 << 16
MOST_EMPTINESS = 10_000  # pixels for each spectrum


def _partner(path: Path, suffix: str) -> Path:
    found = [path] if path.suffix.lower() == suffix.lower() else []
    found += [file for rest, file in named_like(path.parent, path.stem) if rest == suffix.lower()]
    if not found:
        raise InputError(f"{path} needs {path.stem}{suffix} beside it. Copy both files.")
    return found[0]


def _in_order(mz: Array, bounds: Array) -> bool:
    """Tell whether each spectrum's masses rise, and are all positive and finite."""
    falls = 1 + np.flatnonzero(mz[1:] < mz[:-1])
    real = mz.min(initial=1) > 0 and mz.max(initial=1) < np.inf
    return bool(real and (bounds[np.searchsorted(bounds, falls)] == falls).all())


def _rising(mz: Array) -> Array:
    """Return what puts masses in order, without those that cannot be."""
    real = np.flatnonzero((mz > 0) & (mz < np.inf))
    return real[np.argsort(mz[real], kind="stable")]


@dataclass(frozen=True)
class _Spectra:
    xml: Path
    binary: Path
    index: Index

    def joined(self, arrays: Arrays, start: int, stop: int) -> Array:
        """Read the arrays of some spectra, end to end."""
        lengths = arrays.lengths[start:stop] * arrays.dtype.itemsize
        offsets, sizes = (each[start:stop][lengths > 0] for each in (arrays.offsets, arrays.sizes))
        joined = np.empty(lengths.sum(), np.uint8)
        if not len(joined):
            return joined.view(arrays.dtype)
        first, end = int(offsets.min()), int((offsets + sizes).max())
        targets = (joined.data[part] for part in parts(bounds_of(lengths[lengths > 0])))
        places = zip(offsets.tolist(), sizes.tolist(), targets, strict=True)
        with reading(self.binary), self.binary.open("rb", buffering=0) as file:
            if arrays.packed:
                for offset, size, target in places:
                    file.seek(offset)
                    target[:] = zlib.decompress(file.read(size), bufsize=len(target))
            elif (np.diff(offsets) == sizes[:-1]).all():
                read_into(joined.data, file, first)
            elif end - first - len(joined) <= GAP_BYTES * len(offsets):
                read_into(stored := np.empty(end - first, np.uint8).data, file, first)
                for offset, size, target in places:
                    target[:] = stored[offset - first : offset - first + size]
            else:
                for offset, _, target in places:
                    read_into(target, file, offset)
        return joined.view(arrays.dtype)

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut a range of spectra into runs that are small in memory."""
        sizes = self.lengths[start:stop] * (4 if self.index.continuous else 12)  # as in a `Run`
        run = np.cumsum(np.maximum(sizes, RUN_BYTES // SPECTRA_A_RUN)) // RUN_BYTES
        return itertools.pairwise([start, *(start + 1 + np.flatnonzero(np.diff(run))), stop])

    def peaks(self, start: int, stop: int) -> tuple[Array, Array]:
        index = self.index
        return self.joined(index.mz, start, stop), self.joined(index.intensity, start, stop)

    def all_peaks(self) -> Iterator[tuple[Array, Array]]:
        return itertools.starmap(self.peaks, self.runs(0, len(self.index.positions)))

    @property
    def lengths(self) -> Array:
        return self.index.mz.lengths

    def tidy(self, start: int, stop: int) -> Run:
        with np.errstate(over="ignore", invalid="ignore"):
            y = self.joined(self.index.intensity, start, stop).astype(np.float32, copy=False)
            if not np.isfinite(y @ y):  # the quickest look at them all
                y[~np.isfinite(y)] = 0
        lengths = self.lengths[start:stop]
        if self._common_order:
            mz, order = self._common_order
            y = np.ascontiguousarray(y.reshape(len(lengths), -1)[:, order]).ravel()
            return Run.of(mz, y, [len(mz)] * len(lengths))
        mz = self.joined(self.index.mz, start, stop).astype(float, copy=False)
        if _in_order(mz, (run := Run.of(mz, y, lengths)).bounds):
            return run
        return Run.joined([(mz[at], y[at]) for mz, y in run.spectra() for at in [_rising(mz)]])

    @cached_property
    def _common_order(self) -> tuple[Array, Array | slice] | None:
        """The rising masses of a continuous file, and where they are in its spectra."""
        if self.common_axis is None:
            return None
        mz = self.common_axis.values
        order = slice(None) if _in_order(mz, bounds_of([len(mz)])) else _rising(mz)
        return mz[order], order

    @cached_property
    def mass_range(self) -> tuple[float, float]:
        def ends(run: tuple[int, int]) -> tuple[float, float]:
            mz = self.joined(self.index.mz, *run)
            if len(mz) and (low := mz.min()) > 0 and (high := mz.max()) < np.inf:
                return float(low), float(high)
            mz = mz[(mz > 0) & (mz < np.inf)].astype(float)
            return mz.min(initial=np.inf), mz.max(initial=0)

        runs = [(0, 1)] if self.common_axis else self.runs(0, len(self.lengths))
        lows, highs = zip(*map_in_order(ends, runs), strict=True)
        return min(lows), max(highs)

    @cached_property
    def common_axis(self) -> SpectralAxis | None:
        """The axis of a continuous file. Files may repeat it, or state their mode wrongly."""
        mz = self.index.mz
        if np.ptp(mz.lengths) or (np.ptp(mz.offsets) and not self.index.continuous):
            return None
        first = self.joined(mz, 0, 1)
        for run in self.runs(0, len(mz.offsets)) if np.ptp(mz.offsets) else ():
            if (self.joined(mz, *run).reshape(run[1] - run[0], -1) != first).any():
                return None
        return SpectralAxis(first.astype(float), "m/z")


def _open(request: Request) -> _Spectra:
    request.refuse_array_settings("imzML")
    xml, binary = (_partner(request.path, suffix) for suffix in (".imzML", ".ibd"))
    with reading(binary):
        size = binary.stat().st_size
    index = read_index(xml, size)
    for arrays in (index.mz, index.intensity):
        check_length(binary, int((arrays.offsets + arrays.sizes).max()))
    with reading(binary), binary.open("rb") as file:
        stamp = uuid.UUID(bytes=file.read(16))
    if index.uuid not in ("", stamp.hex, stamp.bytes_le.hex()):
        # Some converters write differing ids. Every array is known to fit the file by now.
        log.warning("%s and %s carry different identifiers: do they belong together?", xml, binary)
    return _without_repeats(_Spectra(xml, binary, index))


def _without_repeats(spectra: _Spectra) -> _Spectra:
    """Keep one of a pixel's spectra if they are all equal, as when a writer repeats its last."""
    positions = spectra.index.positions
    repeats = np.append(False, (positions[1:] == positions[:-1]).all(axis=1))
    for at in np.flatnonzero(repeats).tolist():
        pairs = zip(spectra.peaks(at - 1, at), spectra.peaks(at, at + 1), strict=True)
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            _, y, x = positions[at]
            raise InputError(
                f"{spectra.xml} has several spectra at x = {x}, y = {y}, and they differ. "
                "Export one scan type (polarity, MS level) and one region at a time."
            )
    return replace(spectra, index=spectra.index.take(~repeats))


def _grid(path: Path, index: Index) -> tuple[tuple[int, int, int], Array]:
    """Return the volume's shape, and the number in it of each spectrum's pixel."""
    low, high = index.positions.min(axis=0).tolist(), index.positions.max(axis=0).tolist()
    first = min(1, *low[1:])  # x and y both count from 1, or both from 0
    origin = [low[0], first, first]
    shape = [max((1, *index.grid)[axis], high[axis] - origin[axis] + 1) for axis in range(3)]
    box = [high[axis] - low[axis] + 1 for axis in range(3)]
    if math.prod(shape) > max(SMALL_GRID, 10 * math.prod(box)):  # coordinates on the whole slide
        log.info("%s: cropped to the acquired area, from x = %d, y = %d", path, low[2], low[1])
        origin, shape = low, box
    if math.prod(shape) > max(SMALL_GRID, MOST_EMPTINESS * len(index.positions)):
        raise InputError(
            f"{path} spreads {len(index.positions):,} spectra over {math.prod(shape):,} pixels. "
            "Export it with positions counted in pixels."
        )
    pixels = np.ravel_multi_index(tuple((index.positions - origin).T), shape)
    return (shape[0], shape[1], shape[2]), pixels


def _continuous(request: Request, spectra: _Spectra) -> Source:
    arrays = spectra.index.intensity
    shape, dtype = (len(arrays.offsets), int(arrays.lengths[0])), arrays.dtype
    check_extent(request.path, *shape, dtype)

    def get(region: Region) -> Array:
        return spectra.joined(arrays, region[0].start, region[0].stop).reshape(-1, shape[1])

    if arrays.packed:
        return copied(spectra.binary, request.scratch, Source(shape, dtype, get), (1, shape[1]))
    steps = np.unique(np.diff(arrays.offsets)).tolist()
    if len(steps) == 1 and steps[0] > 0:
        return mapped(
            spectra.binary, int(arrays.offsets[0]), shape, dtype, (steps[0], dtype.itemsize)
        )
    return Source(shape, dtype, get)


def _summed(
    request: Request, spectra: _Spectra, axis: SpectralAxis, raw: RawFile | None
) -> tuple[Source, Array]:
    """Return the sums in bins or the areas of peaks, and the signal, which decoding those fills."""
    config, lengths = request.config, spectra.lengths
    if config.wavelengths is not None or config.unit is not None:
        raise ConfigError(
            f"input.wavelengths and input.unit do not apply to {request.path}, whose axis comes "
            "from its peaks. See peaks.list and peaks.pick."
        )
    widths = stated_widths(axis.values, config) if axis.widths is None else axis.widths
    binning, signal = Binning(axis.values, widths), np.zeros((len(lengths), 4))

    def bins(start: int, stop: int, out: Array) -> None:
        mz, intensity = spectra.peaks(start, stop)
        out[:] = binning.sums(mz, intensity, lengths[start:stop])
        signal[start:stop, 1] = out.sum(axis=1, dtype=float)
        for at, part in enumerate(parts(bounds_of(lengths[start:stop])), start):
            if len(y := intensity[part]):
                signal[at, [0, 2, 3]] = y.sum(dtype=float), y.max(), mz[part][y.argmax()]

    def areas(start: int, stop: int, out: Array) -> None:
        assert raw and axis.picking
        signal[start:stop] = raw.areas(axis.picking, binning.edges, start, out)

    def decode(region: Region, out: Array) -> None:
        first = region[0].start
        for start, stop in spectra.runs(first, region[0].stop):
            (areas if raw else bins)(start, stop, out[start - first : stop - first])
        signal[region[0], 3] *= ~binning.holds(signal[region[0], 3])

    shape, dtype = (len(lengths), len(axis.values)), np.dtype(np.float32)
    # Pieces are short in raw points too, so that all threads get some.
    most = max(1, POINTS_A_PIECE // int(lengths.max()))
    chunk = min(most, max(1, PIECE_BYTES // (dtype.itemsize * shape[1]))), shape[1]
    return spooled(spectra.binary, request.scratch, shape, dtype, chunk, decode, [1]), signal


def _cube(
    request: Request, spectra: _Spectra, bins: SpectralAxis | None, raw: RawFile | None
) -> Cube:
    (depth, rows, cols), pixels = _grid(spectra.xml, spectra.index)
    # A profile's points cannot be compared with sums over bins, so it is binned too.
    axis = bins if bins and bins.widths is not None else spectra.common_axis or bins
    assert axis is not None
    if axis is spectra.common_axis:
        kind, table, signal = CONTINUOUS, _continuous(request, spectra), None
    else:
        kind, (table, signal) = PROCESSED, _summed(request, spectra, axis, raw)
        kind = CONTINUOUS if raw and spectra.common_axis else kind
    bands = table.shape[1]

    def acquired(start: int, stop: int) -> tuple[slice, int]:
        """Return the spectra that lie in these lines, and how many of the lines exist."""
        lines = max(0, min(stop, depth * rows) - start)
        return slice(*np.searchsorted(pixels, [start * cols, stop * cols]).tolist()), lines

    def read(start: int, stop: int) -> Array:
        which, lines = acquired(start, stop)
        values = table.get((which, slice(0, bands)))
        if len(values) == lines * cols:
            return values.reshape(lines, cols, bands)
        spread = np.zeros((lines * cols, bands), table.dtype)
        spread[pixels[which] - start * cols] = values
        return spread.reshape(lines, cols, bands)

    def read_mask(start: int, stop: int) -> Array:
        which, lines = acquired(start, stop)
        mask = np.zeros((lines, cols), bool)
        mask.flat[pixels[which] - start * cols] = True
        return mask

    def read_signal(start: int, stop: int) -> Array:
        assert signal is not None
        table.get((which := acquired(start, stop)[0], slice(0, bands)))
        return signal[which]

    def mean_spectrum(among: Array | None = None) -> tuple[Array, Array]:
        assert raw and axis.picking
        numbers = None if among is None else np.flatnonzero(np.isin(pixels, among))
        return raw.mean_spectrum(axis.picking, numbers)

    files = (spectra.xml, spectra.binary)
    cube = Cube(request.path, kind, files, rows, cols, bands, table.dtype, read, depth, axis=axis)
    gaps = len(pixels) < cube.pixels
    cube = replace(cube, pixel_size=spectra.index.pixel_size)
    cube = replace(cube, read_signal=None if signal is None else read_signal)
    if raw and axis.picking:
        cube = replace(cube, mean_spectrum=mean_spectrum)
    return replace(cube, decoded=table.decoded, read_mask=read_mask if gaps else None)


def is_continuous(request: Request) -> bool:
    return _open(request).common_axis is not None


def _raw_files(opened: Sequence[_Spectra], config: PeaksConfig) -> list[RawFile]:
    from somrpm.io.peaks.picking import RawFile

    return [RawFile(spectra, config) for spectra in opened]


def _common_bands(
    requests: Sequence[Request], opened: Sequence[_Spectra], config: PeaksConfig
) -> tuple[SpectralAxis | None, list[RawFile]]:
    """Choose picked peaks, fixed bins, or None if each file's own axis will do."""
    settings = requests[0].config
    processed = any(spectra.common_axis is None for spectra in opened)
    relabeled = any(
        each.config.wavelengths or each.config.unit or each.wavelengths is not None
        for each in requests
    )
    if config.list or (config.pick and not (asks_for_bins(settings) if processed else relabeled)):
        from somrpm.io.peaks.picking import pick_peaks
        from somrpm.io.readers.text_tables import read_masses

        files = _raw_files(opened, config)
        # One spectrum is continuous by force, and picking says that it is too few.
        if processed or config.list or any(len(f.file.lengths) < 2 or f.profile for f in files):
            listed = read_masses(Path(config.list)) if config.list else None
            return pick_peaks(files, config, listed), files
    if not processed:
        return None, []
    peaks = itertools.chain.from_iterable(spectra.all_peaks() for spectra in opened)
    return choose_bins(peaks, settings), []


def read_all(
    requests: Sequence[Request], config: PeaksConfig, bins: SpectralAxis | None = None
) -> list[Cube]:
    """Open files with the same bands: `bins`, which are a model's, or else chosen over them all."""
    opened = [_open(request) for request in requests]
    if bins is None:
        bins, files = _common_bands(requests, opened, config)
    else:
        files = _raw_files(opened, bins.picking.config) if bins.picking else []
    processed = [spectra for spectra in opened if spectra.common_axis is None]
    if processed and bins is not None and bins.unit != "m/z":
        raise InputError(
            f"{processed[0].xml} holds mass spectra, but the model's bands are in {bins.unit}. "
            "Use a model trained on mass spectra."
        )
    return [
        _cube(request, spectra, bins, raw)
        for request, spectra, raw in itertools.zip_longest(requests, opened, files)
    ]
