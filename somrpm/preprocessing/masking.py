"""From stored values to valid pixels in physical units: no-data, borders, references, binning."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._runtime.simd import LANES, transpose
from somrpm._typing import Array
from somrpm.preprocessing.bands import band_numbers
from somrpm.preprocessing.sentinels import NEAR, is_sentinel
from somrpm.preprocessing.statistics import group_sums
from somrpm.preprocessing.tissue import OffTissue

log = logging.getLogger(__name__)


FILL_BANDS = 5  # fewer equal values may be chance
FILL_BELOW = -999
EXTREME = 1e38  # headers round a no-data value of this size, so that it equals no stored one
RARE_ZEROS = 0.05  # of the values of three bands in four; the others may be clipped water bands
LARGEST_SPECTRUM = 1e18  # of its values, so that their squares fit float32
MOST_GAPS = 0.25  # of a pixel's bands can be filled from the others

# What `PixelCounts.pixels` counts. The last five are the reasons for which a pixel is invalid.
WITH_DATA, ALL_ZERO, FLAT_NEGATIVE, FILLED, MASKED, OFF_TISSUE, NO_DATA, BORDER, GAP = range(9)
EMPTY, SATURATED = GAP + 1, GAP + 2  # a pixel's state until its place tells if it is border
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
    sentinels: Array  # see `find_sentinels`
    holds_counts: bool
    off_tissue: OffTissue | None = None

    def measured(self) -> tuple[Array, Array]:
        """Return which pixels are neither masked nor fill, and their good bands with 0 in gaps."""
        with np.errstate(over="ignore"):
            values = as_pixels(self.lines, np.float32)[:, self.good_bands]
            known = (np.abs(values) < LARGEST_SPECTRUM) & (
                values != np.float32(self.nodata or np.nan)
            )
        values[~known] = 0
        filled = (values == values[:, :1]).all(axis=1) & values.any(axis=1)
        usable = known.any(axis=1) & ~filled
        usable = usable.reshape(self.lines.shape[:2]) & (True if self.mask is None else self.mask)
        return usable, values[usable.ravel()]


class PixelCounts(NamedTuple):
    """Counts over the pixels that hold any data, for each of the cube's bands."""

    missing: Array
    zeros: Array
    pixels: Array  # before binning
    filled: Array  # of the missing values
    sentinels: Counter[float]  # how often each was taken as missing

    @staticmethod
    def empty(bands: int) -> PixelCounts:
        missing, zeros, filled = np.zeros((3, bands), np.int64)
        return PixelCounts(missing, zeros, np.zeros(GAP + 1, np.int64), filled, Counter())

    def add(self, other: PixelCounts) -> None:
        for own, more in zip(self[:-1], other[:-1], strict=True):
            own += more
        self.sentinels.update(other.sentinels)

    @property
    def repaired(self) -> dict[str, int]:
        """Return how many pixels had gaps filled, and how many values those were."""
        return {"pixels": int(self.pixels[FILLED]), "values": int(self.filled.sum())}

    @property
    def mostly_missing(self) -> Array:
        return 2 * self.missing > self.pixels[WITH_DATA]

    @property
    def invalid(self) -> dict[str, int]:
        counts = {name: int(self.pixels[reason]) for reason, name in REASONS.items()}
        off_tissue = int(self.pixels[OFF_TISSUE])
        return counts | ({"off_tissue": off_tissue} if off_tissue else {})

    def zero_share(self, bands: Array) -> float:
        """Return the upper quartile of the bands' shares of zeros, to compare with RARE_ZEROS."""
        shares = self.zeros[bands] / max(self.pixels[WITH_DATA], 1)
        shares = shares[shares < 1]  # a band of nothing but zeros is dead, and says nothing
        return float(np.quantile(shares, 0.75)) if len(shares) else 0.0


def negatives_are_rare(sample: Array) -> bool:
    """If they are, a flat pixel below zero is fill. In centered or logarithmic data it is not."""
    spectra = sample[(sample != sample[:, :1]).any(axis=1)]
    return len(spectra) > 0 and bool(np.quantile((spectra < 0).mean(axis=0), 0.75) < RARE_ZEROS)


def look_like_counts(left: Array, right: Array) -> bool:
    """Tell whether pairs of neighbors hold whole numbers that differ as Poisson counts do."""
    left, right = (np.where(np.abs(part) < 1e9, part, 0).astype(float) for part in (left, right))
    if not len(left) or (left < 0).mean() > RARE_ZEROS or (left != np.rint(left)).any():
        return False
    ratios = np.minimum((left - right) ** 2 / np.maximum(left + right, 1), 9).mean(axis=0)
    low, high = np.quantile(ratios, [0.25, 0.5])
    return bool(low > 0.6 and high < 3)


@dataclass(frozen=True)
class ValidPixels:
    valid: Array  # (lines, cols), after binning
    values: Array  # (valid pixels, chosen bands) in physical units; never write to it
    counts: PixelCounts
    blinded: Array  # which of those pixels are saturated throughout, far above all other values


def valid_pixels(
    stored: StoredBlock, bands: Array, zero_is_fill: bool, negative_is_fill: bool,
    fill: Callable[[Array], None] | None,
) -> ValidPixels:  # fmt: skip
    """Return the valid pixels in the given bands. A gap in another band costs no pixel.

    The two flags are for pixels that have one and the same value in every band. `fill` replaces
    the NaN in pixels that have a few gaps. Without it, they are counted but left out.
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

    states, gaps, counts = _judge(stored, values, bands, zero_is_fill, negative_is_fill)
    valid = (states == WITH_DATA) | (states == SATURATED) | ((states == FILLED) & bool(fill))
    values = _physical(stored, values, valid.reshape(-1), bands)
    if has_references:
        dark, span = (np.broadcast_to(part, shape)[valid][:, bands] for part in (dark, span))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # in the gaps
            values = ((values - dark) / span).astype(values.dtype, order="C")
    if fill and counts.pixels[FILLED]:
        values = np.where(gaps[valid.reshape(-1)].take(bands, axis=1), np.nan, values)
        fill(values)
    if stored.bin > 1:
        valid, values = _binned(valid, values, stored.bin)
        return ValidPixels(valid, values, counts, np.zeros(len(values), bool))
    return ValidPixels(valid, values, counts, states[valid] == SATURATED)


def _judge(
    stored: StoredBlock, values: Array, bands: Array, zero_is_fill: bool, negative_is_fill: bool
) -> tuple[Array, Array, PixelCounts]:
    """Return each pixel's state, which of its values are missing, and the counts."""
    lines, cols, total = stored.lines.shape
    states, gaps = np.full((lines, cols), WITH_DATA, np.uint8), np.zeros(values.shape, bool)
    if stored.mask is not None:
        states[~stored.mask] = MASKED
    if stored.off_tissue is not None:
        usable, spectra = stored.measured()
        states[usable] = np.where(stored.off_tissue.find(spectra), OFF_TISSUE, WITH_DATA)
    required, zeros = np.zeros((2, total), np.int32)
    required[bands] = 1
    counts, met = PixelCounts.empty(total), np.zeros(len(stored.sentinels), np.int64)
    rule = _rule(stored, bands, values.dtype.type, zero_is_fill, negative_is_fill)
    _find_states(
        values, required, rule, states.reshape(-1), gaps, counts.pixels, counts.missing, zeros, met
    )
    if (flat := states > GAP).any():
        _tell_borders(stored, states, rule.largest)
        flat[flat] = gaps[flat.reshape(-1)][:, bands].any(axis=1)  # those that have gaps too
        states[flat & (states == SATURATED)] = NO_DATA
        flat &= states == WITH_DATA
        own = gaps[flat.reshape(-1)]
        states[flat] = np.where(own[:, bands].sum(axis=1) <= rule.most_gaps, FILLED, GAP)
        counts.missing[:] += own.sum(axis=0)
    counts.zeros[:] = zeros
    counts.sentinels.update(
        {float(np.sum(stored.sentinels[i] / 2)): int(met[i]) for i in np.flatnonzero(met)}
    )
    sizes = np.bincount(states.reshape(-1), minlength=SATURATED + 1)
    counts.pixels[FILLED:] = sizes[FILLED : GAP + 1]
    counts.pixels[WITH_DATA] = sizes[[WITH_DATA, FILLED, GAP, SATURATED]].sum()
    if sizes[FILLED]:
        lost = gaps[states.reshape(-1) == GAP].sum(axis=0)
        counts.filled[:] = (counts.missing - lost) * required
    return states, gaps, counts


def _tell_borders(stored: StoredBlock, states: Array, largest: float) -> None:
    """Empty and saturated pixels are border unless their line has data on both sides of them."""
    data = (states == WITH_DATA) | (states == FILLED) | (states == GAP)
    inside = np.logical_or.accumulate(data, axis=1)
    inside &= np.logical_or.accumulate(data[:, ::-1], axis=1)[:, ::-1]
    states[(states > GAP) & ~inside] = BORDER
    states[states == EMPTY] = WITH_DATA
    if not is_sentinel(np.array([largest]), stored.sentinels)[0]:
        states[states == SATURATED] = WITH_DATA
    elif stored.bin > 1:  # one would swamp the mean of its square
        states[states == SATURATED] = NO_DATA


class _Rule(NamedTuple):
    nodata: float  # NaN for none; a no-data value of 0 is `zero_is_nodata`
    ceiling: float  # values of this size are missing
    sentinels: Array
    low: float  # between these two lies no sentinel, and not the ceiling
    high: float
    most_gaps: int
    fill_bands: Array  # a pixel is flat if it has one value in all of these
    fill_count: int  # and can be fill if that many of them are not missing
    largest: float  # of the stored type
    largest_state: int  # of a pixel that is flat at that value
    zero_state: int  # and at 0
    zero_is_nodata: bool
    negative_is_fill: bool
    cols: int


def _rule(
    stored: StoredBlock, bands: Array, number: type, zero_is_fill: bool, negative_is_fill: bool
) -> _Rule:
    dtype, size = stored.lines.dtype, abs(stored.nodata or 0)
    ceiling, ends = 0.99999 * size if size > EXTREME else np.inf, stored.sentinels
    with np.errstate(over="ignore"):
        low = number(ends[ends < 0].max(initial=-ceiling))
        high = number(ends[ends > 0].min(initial=ceiling))
    return _Rule(
        nodata=number(stored.nodata or np.nan),
        ceiling=number(ceiling),
        sentinels=stored.sentinels,
        low=low,
        high=high,
        most_gaps=int(MOST_GAPS * len(bands)),
        fill_bands=bands if len(bands) >= FILL_BANDS else stored.good_bands,
        fill_count=FILL_BANDS if stored.find_fill else stored.lines.shape[2] + 1,
        largest=float(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max),
        largest_state=BORDER if dtype.kind == "f" else SATURATED,
        zero_state=(EMPTY if stored.holds_counts else BORDER) if zero_is_fill else WITH_DATA,
        zero_is_nodata=stored.nodata == 0,
        # Before an offset, a stored value's sign means nothing.
        negative_is_fill=negative_is_fill and stored.offset is None,
        cols=stored.lines.shape[1],
    )


@bare_kernel
def _find_states(
    values: Array, required: Array, rule: _Rule, states: Array, gaps: Array, pixels: Array,
    missing: Array, zeros: Array, met: Array,
) -> None:  # fmt: skip
    """Set `states` and `gaps`, and count. `zeros` is narrow, so its loop vectorizes."""
    nodata, low, high = rule.nodata, rule.low, rule.high
    for pixel in range(len(values)):
        if states[pixel] in (MASKED, OFF_TISSUE):
            continue
        spectrum = values[pixel]
        states[pixel] = _flat_state(spectrum, rule, pixels)
        if states[pixel] == WITH_DATA and _is_scaled_fill(values, pixel, rule):
            pixels[FLAT_NEGATIVE] += 1
            states[pixel] = BORDER if rule.negative_is_fill else WITH_DATA
        if states[pixel] not in (WITH_DATA, EMPTY, SATURATED):
            continue
        odd, counted = np.int32(0), np.int32(states[pixel] == WITH_DATA)
        for k in range(len(spectrum)):
            value = spectrum[k]
            odd = np.int32(
                odd | (required[k] & ~((low < value) & (value < high) & (value != nodata)))
            )
            zeros[k] += counted & (value == 0)
        if not odd:
            continue
        lacking = wanted = 0
        for k in range(len(spectrum)):
            value = spectrum[k]
            gap = not abs(value) < rule.ceiling or value == nodata
            if not gap and not low < value < high and counted:
                gap = _is_sentinel(spectrum, value, rule.sentinels, met, required[k])
            gaps[pixel, k] = gap
            lacking, wanted = lacking + gap * required[k], wanted + required[k]
        if not counted:
            continue
        if lacking == wanted and wanted >= FILL_BANDS:
            states[pixel] = NO_DATA
        elif lacking:
            states[pixel] = FILLED if lacking <= rule.most_gaps else GAP
            for k in range(len(spectrum)):
                missing[k] += gaps[pixel, k]


@kernel_part
def _flat_state(spectrum: Array, rule: _Rule, pixels: Array) -> int:
    """Return WITH_DATA, unless the pixel has no values or one that is fill."""
    equal, level = 0, rule.nodata
    for k in rule.fill_bands:
        value = spectrum[k]
        if abs(value) < rule.ceiling and value != rule.nodata:
            if equal and value != level:
                return WITH_DATA
            equal, level = equal + 1, value
    if equal and level == 0:
        pixels[ALL_ZERO] += 1
    if not equal or (level == 0 and rule.zero_is_nodata):
        return NO_DATA
    if equal < rule.fill_count:
        return WITH_DATA
    if level == 0:
        return rule.zero_state
    if FILL_BELOW < level < 0:
        pixels[FLAT_NEGATIVE] += 1
        return BORDER if rule.negative_is_fill else WITH_DATA
    if level == rule.largest:
        return rule.largest_state
    return BORDER if level <= FILL_BELOW else WITH_DATA


@kernel_part
def _is_scaled_fill(values: Array, pixel: int, rule: _Rule) -> bool:
    """Fill that was scaled band by band is negative throughout, and repeats or ends its line."""
    col, negative = pixel % rule.cols, 0
    before = after = True
    inside = 0 < col < rule.cols - 1
    for k in rule.fill_bands:
        value = values[pixel, k]
        if abs(value) < rule.ceiling and value != rule.nodata:
            if value >= 0:
                return False
            negative += 1
            if inside:
                before &= value == values[pixel - 1, k]
                after &= value == values[pixel + 1, k]
    return negative >= rule.fill_count and (before or after)


@kernel_part
def _is_sentinel(spectrum: Array, value: float, sentinels: Array, met: Array, count: int) -> bool:
    """It is a measurement after all if the pixel's other values come near it, as in a glint."""
    for index in range(len(sentinels)):
        if sentinels[index, 0] <= value <= sentinels[index, 1]:
            for other in spectrum:
                inside = sentinels[index, 0] <= other <= sentinels[index, 1]
                if not inside and NEAR < other / value < 1 / NEAR:
                    return False
            met[index] += count
            return True
    return False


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
    if listed := [f"{value:.7g} ({n:,} times)" for value, n in sorted(counts.sentinels.items())]:
        log.info(
            "Undeclared no-data, taken as missing: %s. To keep them, set input.nodata=false.",
            ", ".join(listed),
        )
    if counts.pixels[FILLED]:
        log.info(
            "Gaps filled from the other bands: {values:,} values in {pixels:,} pixels".format(
                **counts.repaired
            )
        )
    if listed := [f"{count:,} {reason}" for reason, count in counts.invalid.items() if count]:
        log.info("Invalid pixels: %s", ", ".join(listed).replace("_", "-"))
    if (share := counts.pixels[GAP] / max(counts.pixels[WITH_DATA], 1)) > MANY_GAPS:
        gappy = np.intersect1d(np.flatnonzero(counts.missing), used)
        worst = np.sort(gappy[np.argsort(-counts.missing[gappy], kind="stable")[:NAMED_BANDS]])
        log.warning(
            "%.0f%% of the pixels are lost to gaps too many to fill, most of all in %s. "
            "To keep them, leave such bands out with bands.exclude.",
            100 * share, band_numbers(worst),
        )  # fmt: skip
