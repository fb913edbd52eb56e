"""From stored values to valid pixels in physical units: no-data, borders, references, binning."""

import logging
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.simd import LANES, transpose
from somrpm._typing import Array
from somrpm.preprocessing.bands import band_numbers
from somrpm.preprocessing.statistics import group_sums

log = logging.getLogger(__name__)


FILL_BANDS = 5  # fewer equal values may be chance
FILL_BELOW = -999
EXTREME = 1e38  # headers round a no-data value of this size, so that it equals no stored one
RARE_ZEROS = 0.05  # of the values of three bands in four; the others may be clipped water bands

# What `PixelCounts.pixels` counts. The last four are the reasons for which a pixel is invalid.
WITH_DATA, ALL_ZERO, FLAT_NEGATIVE, MASKED, NO_DATA, BORDER, GAP = range(7)
REASONS = {MASKED: "masked", NO_DATA: "no_data", BORDER: "border", GAP: "gap"}


@dataclass(frozen=True)
class StoredBlock:
    """Whole lines of a cube, with all that is needed to give their values a meaning."""

    lines: Array  # (lines, cols, bands), as the file has them
    mask: Array | None  # (lines, cols)
    nodata: float | None
    find_fill: bool
    good_bands: Array  # those that the file does not mark bad
    gain: Array | None
    offset: Array | None
    dark: Array | None  # physical units; these two broadcast against `lines`
    white: Array | None
    bin: int


class PixelCounts(NamedTuple):
    """Counts over the pixels that hold any data, for each of the cube's bands."""

    missing: Array
    zeros: Array
    pixels: Array  # before binning

    @staticmethod
    def empty(bands: int) -> PixelCounts:
        return PixelCounts(
            np.zeros(bands, np.int64), np.zeros(bands, np.int64), np.zeros(GAP + 1, np.int64)
        )

    def add(self, other: PixelCounts) -> None:
        for own, more in zip(self, other, strict=True):
            own += more

    @property
    def mostly_missing(self) -> Array:
        return 2 * self.missing > self.pixels[WITH_DATA]

    @property
    def invalid(self) -> dict[str, int]:
        return {name: int(self.pixels[reason]) for reason, name in REASONS.items()}

    def zero_share(self, bands: Array) -> float:
        """Return the upper quartile of the bands' shares of zeros, to compare with RARE_ZEROS."""
        shares = self.zeros[bands] / max(self.pixels[WITH_DATA], 1)
        shares = shares[shares < 1]  # a band of nothing but zeros is dead, and says nothing
        return float(np.quantile(shares, 0.75)) if len(shares) else 0.0


def negatives_are_rare(sample: Array) -> bool:
    """If they are, a flat pixel below zero is fill. In centered or logarithmic data it is not."""
    spectra = sample[(sample != sample[:, :1]).any(axis=1)]
    return len(spectra) > 0 and bool(np.quantile((spectra < 0).mean(axis=0), 0.75) < RARE_ZEROS)


@dataclass(frozen=True)
class ValidPixels:
    valid: Array  # (lines, cols), after binning
    values: Array  # (valid pixels, chosen bands) in physical units; never write to it
    counts: PixelCounts


def valid_pixels(
    stored: StoredBlock, bands: Array, zero_is_fill: bool, negative_is_fill: bool
) -> ValidPixels:
    """Return the valid pixels in the given bands. A gap in another band costs no pixel.

    The two flags are for pixels that have one and the same value in every band.
    """
    shape = stored.lines.shape
    # float32 holds the stored values exactly, or we work in float64.
    narrow = np.can_cast(stored.lines.dtype, np.float32) and stored.offset is None
    values = as_pixels(stored.lines, np.float32 if narrow else np.float64)
    dark = 0.0 if stored.dark is None else stored.dark
    span = (1.0 + dark if stored.white is None else stored.white) - dark
    has_references = np.ndim(span) > 0
    if has_references and (useless := ~np.isfinite(span) | (span == 0)).any():
        values = np.where(useless, np.nan, values.reshape(shape)).reshape(values.shape)

    valid, counts = np.ones(shape[:2], bool), PixelCounts.empty(shape[2])
    if stored.mask is not None:
        valid &= stored.mask
    required = np.zeros(shape[2], np.int32)
    required[bands] = 1
    rule = _rule(stored, bands, values.dtype.type, zero_is_fill, negative_is_fill)
    _find_valid(values, required, rule, valid.reshape(-1), counts, np.zeros(shape[2], np.int32))

    values = _physical(stored, values, valid.reshape(-1), bands)
    if has_references:
        dark, span = (np.broadcast_to(part, shape)[valid][:, bands] for part in (dark, span))
        values = ((values - dark) / span).astype(values.dtype)
    if stored.bin > 1:
        valid, values = _binned(valid, values, stored.bin)
    return ValidPixels(valid, values, counts)


class _Rule(NamedTuple):
    nodata: float  # NaN for none; a no-data value of 0 is `zero_is_nodata`
    ceiling: float  # values of this size are missing
    fill_bands: Array  # a pixel is flat if it has one value in all of these
    fill_count: int  # and can be fill if that many of them are not missing
    largest: float  # of the stored type
    zero_is_nodata: bool
    zero_is_fill: bool
    negative_is_fill: bool


def _rule(
    stored: StoredBlock, bands: Array, number: type, zero_is_fill: bool, negative_is_fill: bool
) -> _Rule:
    dtype, size = stored.lines.dtype, abs(stored.nodata or 0)
    return _Rule(
        nodata=number(stored.nodata or np.nan),
        ceiling=number(0.99999 * size if size > EXTREME else np.inf),
        fill_bands=bands if len(bands) >= FILL_BANDS else stored.good_bands,
        fill_count=FILL_BANDS if stored.find_fill else stored.lines.shape[2] + 1,
        largest=float(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max),
        zero_is_nodata=stored.nodata == 0,
        zero_is_fill=zero_is_fill,
        # Before an offset, a stored value's sign means nothing.
        negative_is_fill=negative_is_fill and stored.offset is None,
    )


@bare_kernel
def _find_valid(
    values: Array, required: Array, rule: _Rule, valid: Array, counts: PixelCounts, zeros: Array
) -> None:
    """Clear `valid` where it must be, and count. `zeros` is narrow, so its loop vectorizes."""
    nodata, ceiling = rule.nodata, rule.ceiling
    for pixel in range(len(values)):
        if not valid[pixel]:
            counts.pixels[MASKED] += 1
            continue
        spectrum = values[pixel]
        equal, level = 0, nodata  # how many values are present if all are equal, and else -1
        for k in rule.fill_bands:
            value = spectrum[k]
            if abs(value) < ceiling and value != nodata:
                if equal and value != level:
                    equal = -1
                    break
                equal, level = equal + 1, value
        if equal > 0 and level == 0:
            counts.pixels[ALL_ZERO] += 1
            fill = rule.zero_is_nodata or (rule.zero_is_fill and equal >= rule.fill_count)
        elif equal >= rule.fill_count and FILL_BELOW < level < 0:
            counts.pixels[FLAT_NEGATIVE] += 1
            fill = rule.negative_is_fill
        else:
            fill = equal >= rule.fill_count and (level <= FILL_BELOW or level == rule.largest)
        if fill or equal == 0:
            declared = equal == 0 or (level == 0 and rule.zero_is_nodata)
            counts.pixels[NO_DATA if declared else BORDER] += 1
            valid[pixel] = False
            continue
        counts.pixels[WITH_DATA] += 1
        gaps = np.int32(0)
        for k in range(len(spectrum)):
            missing = (not abs(spectrum[k]) < ceiling) | (spectrum[k] == nodata)
            gaps = np.int32(gaps | (required[k] & missing))
            zeros[k] += spectrum[k] == 0
        if gaps:
            counts.pixels[GAP] += 1
            valid[pixel] = False
            for k in range(len(spectrum)):
                counts.missing[k] += not abs(spectrum[k]) < ceiling or spectrum[k] == nodata
    for k in range(len(zeros)):
        counts.zeros[k] = zeros[k]


def _physical(stored: StoredBlock, values: Array, valid: Array, bands: Array) -> Array:
    """Pick pixels and bands, and apply gain and offset. Copy only if that changes anything."""
    whole = valid.all() and np.array_equal(bands, np.arange(values.shape[1]))
    unscaled = stored.gain is None and stored.offset is None
    if whole and unscaled:
        return values
    scaled = bands[:0] if unscaled else bands
    gain = np.ones(len(scaled)) if stored.gain is None else stored.gain[scaled]
    offset = np.zeros(len(scaled)) if stored.offset is None else stored.offset[scaled]
    chosen = np.empty((np.count_nonzero(valid), len(bands)), values.dtype)
    _gather(values, valid, bands.astype(np.uint32), gain, offset, chosen)
    return chosen


@bare_kernel
def _gather(
    values: Array, valid: Array, bands: Array, gain: Array, offset: Array, out: Array
) -> None:
    row = 0
    for pixel in range(len(values)):
        if valid[pixel]:
            spectrum, chosen = values[pixel], out[row]
            for k in range(len(bands)):
                chosen[k] = spectrum[bands[k]]
            for k in range(len(gain)):
                chosen[k] = chosen[k] * gain[k] + offset[k]
            row += 1


def _binned(valid: Array, values: Array, size: int) -> tuple[Array, Array]:
    """Average the valid pixels of each square. Squares at the edges may be smaller."""
    rows, cols = (math.ceil(length / size) for length in valid.shape)
    row, col = np.nonzero(valid)
    squares = row // size * cols + col // size
    counts = np.bincount(squares, minlength=rows * cols)
    means = group_sums(values, squares, len(counts))[counts > 0] / counts[counts > 0, None]
    return counts.reshape(rows, cols) > 0, means.astype(values.dtype)


def as_pixels(lines: Array, dtype: type) -> Array:
    """Return (pixels, bands), C-contiguous. NumPy transposes several times slower."""
    count, cols, bands = lines.shape
    planar = abs(lines.strides[2]) > abs(lines.strides[1]) and min(cols, bands) >= LANES
    if not planar:
        return _for_kernels(lines, dtype).reshape(-1, bands)
    pixels = np.empty((count * cols, bands), dtype)
    for line in range(count):
        planes = _for_kernels(lines[line].T, dtype)
        _transpose(planes, pixels[line * cols : (line + 1) * cols])
    return pixels


def _for_kernels(values: Array, dtype: type) -> Array:
    """Return a contiguous array, mapped straight from the file if that is how the file has it.

    Nothing writes to it. It only claims to be writable, or numba would compile each kernel twice.
    """
    values = np.require(values, dtype, ["C", "A"])
    interface = values.__array_interface__
    interface["data"] = (interface["data"][0], False)
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=values))


@bare_kernel
def _transpose(planes: Array, pixels: Array) -> None:
    bands, cols = planes.shape
    for col_step in range(0, cols, LANES):
        for band_step in range(0, bands, LANES):
            col, band = min(col_step, cols - LANES), min(band_step, bands - LANES)
            transpose(planes, band * cols + col, cols, pixels, col * bands + band, bands)


MANY_GAPS = 0.05  # of the pixels that hold data
NAMED_BANDS = 5


def log_invalid(counts: PixelCounts, used: Array) -> None:
    if listed := [f"{count:,} {reason}" for reason, count in counts.invalid.items() if count]:
        log.info("Invalid pixels: %s", ", ".join(listed).replace("_", "-"))
    if (share := counts.pixels[GAP] / max(counts.pixels[WITH_DATA], 1)) > MANY_GAPS:
        gappy = np.intersect1d(np.flatnonzero(counts.missing), used)
        worst = np.sort(gappy[np.argsort(-counts.missing[gappy], kind="stable")[:NAMED_BANDS]])
        log.warning(
            "%.0f%% of the pixels are lost to gaps in single bands, most of all in %s. "
            "To keep them, leave such bands out with bands.exclude.",
            100 * share, band_numbers(worst),
        )  # fmt: skip
