"""Which of a block's pixels are valid: masks, no-data, borders and gaps, and their counts."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.tiles import fetch_ahead
from somrpm._typing import Array
from somrpm.preprocessing.bands import band_numbers
from somrpm.preprocessing.calibration import as_pixels, binned, in_physical_units
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.sentinels import NEAR, is_sentinel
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
    flawless: bool = False  # an earlier pass found neither fill nor gaps, so none are sought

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
    """Tell whether negative values are so rare that a flat pixel below zero is fill.

    In centered or logarithmic data they are not.
    """
    spectra = sample[thinned(np.flatnonzero((sample != sample[:, :1]).any(axis=1)), 2048)]
    return len(spectra) > 0 and bool(np.quantile((spectra < 0).mean(axis=0), 0.75) < RARE_ZEROS)


@dataclass(frozen=True)
class ValidPixels:
    valid: Array  # (lines, cols), after binning
    values: Array  # (valid pixels, chosen bands) in physical units; never write to it
    counts: PixelCounts
    saturated: Array  # which of those pixels are saturated throughout, far above all other values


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
        marked = np.where(useless, np.nan, values.reshape(shape))
        values = np.ascontiguousarray(marked).reshape(values.shape)

    states, counts = _masked_states(stored), PixelCounts.empty(shape[2])
    if not stored.flawless:
        rule = _rule(stored, bands, values.dtype.type, zero_is_fill, negative_is_fill)
        gaps = _classify_pixels(stored, values, bands, rule, states, counts)
    sizes = np.bincount(states.reshape(-1), minlength=SATURATED + 1)
    counts.pixels[FILLED:] = sizes[FILLED : GAP + 1]
    counts.pixels[WITH_DATA] = sizes[[WITH_DATA, FILLED, GAP, SATURATED]].sum()
    valid = (states == WITH_DATA) | (states == SATURATED) | ((states == FILLED) & bool(fill))
    values = in_physical_units(values, valid.reshape(-1), bands, stored.gain, stored.offset)
    if has_references:
        dark, span = (np.broadcast_to(part, shape)[valid][:, bands] for part in (dark, span))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # in the gaps
            values = ((values - dark) / span).astype(values.dtype, order="C")
    if fill and counts.pixels[FILLED]:
        rows = states[valid] == FILLED
        fill(gappy := np.where(gaps.take(bands, axis=1), np.nan, values[rows]))
        values = np.require(values, requirements="O")  # it may be a view of the user's array
        values[rows] = gappy
    if stored.bin > 1:
        valid, values = binned(valid, values, stored.bin)
        return ValidPixels(valid, values, counts, np.zeros(len(values), bool))
    return ValidPixels(valid, values, counts, states[valid] == SATURATED)


def _masked_states(stored: StoredBlock) -> Array:
    states = np.full(stored.lines.shape[:2], WITH_DATA, np.uint8)
    if stored.mask is not None:
        states[~stored.mask] = MASKED
    if stored.off_tissue is not None:
        usable, spectra = stored.measured()
        states[usable] = np.where(stored.off_tissue.find(spectra), OFF_TISSUE, WITH_DATA)
    return states


def _classify_pixels(
    stored: StoredBlock, values: Array, bands: Array, rule: _Rule, states: Array,
    counts: PixelCounts,
) -> Array:  # fmt: skip
    """Set the states of pixels with fill or gaps, and count. Return the gaps of the FILLED ones."""
    required, zeros = np.zeros((2, values.shape[1]), np.int32)
    required[bands], by_pixel = 1, states.reshape(-1)
    known, odd = np.full(len(values), -1), np.zeros(len(values), bool)
    levels = np.empty(len(values), values.dtype)
    _screen(values, required, rule.fill_bands, *rule.limits, by_pixel, known, levels, odd, zeros)
    counts.zeros[:] = zeros
    if not odd.any() and known.max() < 0:
        return np.empty((0, len(required)), bool)
    if len(rows := np.flatnonzero(known >= 0)):
        by_pixel[rows] = _fill_states(values, rows, known[rows], levels[rows], rule, counts)
    rows = np.flatnonzero(odd & ((by_pixel == WITH_DATA) | (by_pixel > GAP)))
    gaps, lacking = _gaps(values, rows, by_pixel[rows] > GAP, required, rule, counts)
    rows, gaps, lacking = (part[lacking > 0] for part in (rows, gaps, lacking))
    by_gaps = np.where(lacking <= int(MOST_GAPS * len(bands)), FILLED, GAP)
    flat = by_pixel[rows] > GAP
    none = (lacking == len(bands)) & (len(bands) >= FILL_BANDS)
    by_pixel[rows[~flat]] = np.where(none, NO_DATA, by_gaps)[~flat]
    if (states > GAP).any():
        _mark_borders(stored, states, rule.largest)
        own = by_pixel[rows]  # flat pixels may have gaps too
        by_pixel[rows] = np.select([own == SATURATED, own == WITH_DATA], [NO_DATA, by_gaps], own)
    if len(rows):
        lost, gaps = gaps[by_pixel[rows] == GAP], gaps[by_pixel[rows] == FILLED]
        filled = gaps.sum(axis=0, dtype=np.int32)
        counts.missing[:] = filled + lost.sum(axis=0, dtype=np.int32)
        counts.filled[:] = filled * required
    return gaps


def _mark_borders(stored: StoredBlock, states: Array, largest: float) -> None:
    """Mark empty and saturated pixels as border, unless their line has data on both sides."""
    data = (states == WITH_DATA) | (states == FILLED) | (states == GAP)
    inside = np.logical_or.accumulate(data, axis=1)
    inside &= np.logical_or.accumulate(data[:, ::-1], axis=1)[:, ::-1]
    states[(states > GAP) & ~inside] = BORDER
    states[states == EMPTY] = WITH_DATA
    if not is_sentinel(np.array([largest]), stored.sentinels)[0]:
        states[states == SATURATED] = WITH_DATA
    elif stored.bin > 1:  # one would swamp the mean of its square
        states[states == SATURATED] = NO_DATA


class _Limits(NamedTuple):
    nodata: float  # NaN for none; a no-data value of 0 is `zero_is_nodata`
    ceiling: float  # values of this size are missing
    low: float  # between these two lies no sentinel, and not the ceiling
    high: float


class _Rule(NamedTuple):
    limits: _Limits
    sentinels: Array
    fill_bands: Array  # a pixel is flat if it has one value in all of these
    fill_count: int  # and can be fill if that many of them are not missing
    largest: float  # of the stored type
    largest_state: int  # of a pixel that is flat at that value
    zero_state: int  # and at 0
    zero_is_nodata: bool
    negative_is_fill: bool
    cols: int


def largest_value(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max)


def _rule(
    stored: StoredBlock, bands: Array, number: type, zero_is_fill: bool, negative_is_fill: bool
) -> _Rule:
    dtype, size = stored.lines.dtype, abs(stored.nodata or 0)
    ceiling, ends = 0.99999 * size if size > EXTREME else np.inf, stored.sentinels
    low, high = ends[ends < 0].max(initial=-ceiling), ends[ends > 0].min(initial=ceiling)
    with np.errstate(over="ignore"):
        limits = _Limits(*map(number, (stored.nodata or np.nan, ceiling, low, high)))
    return _Rule(
        limits=limits,
        sentinels=stored.sentinels,
        fill_bands=(bands if len(bands) >= FILL_BANDS else stored.good_bands).astype(np.uint32),
        fill_count=FILL_BANDS if stored.find_fill else stored.lines.shape[2] + 1,
        largest=largest_value(dtype),
        largest_state=BORDER if dtype.kind == "f" else SATURATED,
        zero_state=(EMPTY if stored.holds_counts else BORDER) if zero_is_fill else WITH_DATA,
        zero_is_nodata=stored.nodata == 0,
        # Before an offset, a stored value's sign means nothing.
        negative_is_fill=negative_is_fill and stored.offset is None,
        cols=stored.lines.shape[1],
    )


@bare_kernel
def _screen(
    values: Array, required: Array, fill_bands: Array, nodata: float, ceiling: float, low: float,
    high: float, states: Array, known: Array, levels: Array, odd: Array, zeros: Array,
) -> None:  # fmt: skip
    """Find the few pixels that need a closer look, and count zeros.

    One that is flat or negative throughout gets the count of its `known` values, and its level if
    it has one. One that may have a gap is `odd`. The integers are narrow, so that loops vectorize.
    """
    for pixel in range(len(values)):
        if states[pixel] != WITH_DATA:
            continue
        count, level, flat, negative = 0, nodata, True, True
        for k in range(len(fill_bands)):
            value = values[pixel, fill_bands[k]]
            if abs(value) < ceiling and value != nodata:
                flat &= (count == 0) | (value == level)
                negative &= value < 0
                if not (flat | negative):
                    count = -1
                    break
                count, level = count + 1, value
        known[pixel], levels[pixel] = count, level if flat and count else np.nan
        unusual = np.int32(0)
        fetch_ahead(values, pixel)
        for k in range(len(zeros)):
            value = values[pixel, k]
            usual = (low < value) & (value < high) & (value != nodata)
            unusual = np.int32(unusual | (0 if usual else required[k]))
            zeros[k] += value == 0
        odd[pixel] = unusual != 0


def _fill_states(
    values: Array, rows: Array, known: Array, levels: Array, rule: _Rule, counts: PixelCounts
) -> Array:
    """Return the states of the pixels that `_screen` found flat or negative, and count them."""
    enough, zero = known >= rule.fill_count, levels == 0
    negative = enough & (levels > FILL_BELOW) & (levels < 0)
    uneven = enough & np.isnan(levels)
    negative[uneven] = _is_scaled_fill(values, rows[uneven], rule)
    states = np.full(len(rows), WITH_DATA, np.uint8)
    states[enough & zero] = rule.zero_state
    states[enough & (levels == np.float64(rule.largest))] = rule.largest_state
    states[(enough & (levels <= FILL_BELOW)) | (negative & rule.negative_is_fill)] = BORDER
    states[(known == 0) | (zero & rule.zero_is_nodata)] = NO_DATA
    counts.pixels[[ALL_ZERO, FLAT_NEGATIVE]] = np.count_nonzero(zero), np.count_nonzero(negative)
    counts.zeros[:] = np.maximum(counts.zeros - np.count_nonzero(states[zero] != WITH_DATA), 0)
    return states


def _is_scaled_fill(values: Array, rows: Array, rule: _Rule) -> Array:
    """Tell which of these pixels are fill that was scaled band by band.

    Such fill is negative throughout, and repeats or ends its line.
    """
    found: Array = (rows % rule.cols == 0) | (rows % rule.cols == rule.cols - 1)
    for side in (-1, 1) if len(rows) else ():
        alike = np.flatnonzero(~found)
        for bands in (rule.fill_bands[:1], rule.fill_bands):  # the first rules out most
            own, other = (values[np.ix_(rows[alike] + step, bands)] for step in (0, side))
            known = (np.abs(own) < rule.limits.ceiling) & (own != rule.limits.nodata)
            alike = alike[(own == other).all(axis=1, where=known)]
        found[alike] = True
    return found


def _gaps(
    values: Array, rows: Array, flat: Array, required: Array, rule: _Rule, counts: PixelCounts
) -> tuple[Array, Array]:
    """Return which values these pixels lack, and how many of those are required."""
    gaps, lacking = np.empty((len(rows), len(required)), bool), np.zeros(len(rows), np.int64)
    if len(rows):
        met = np.zeros(len(rule.sentinels), np.int64)
        _mark_gaps(values, rows, flat, required, *rule.limits, rule.sentinels, gaps, lacking, met)
        counts.sentinels.update(
            {float(np.sum(rule.sentinels[i] / 2)): int(met[i]) for i in np.flatnonzero(met)}
        )
    return gaps, lacking


@bare_kernel
def _mark_gaps(
    values: Array, rows: Array, flat: Array, required: Array, nodata: float, ceiling: float,
    low: float, high: float, sentinels: Array, gaps: Array, lacking: Array, met: Array,
) -> None:  # fmt: skip
    """Mark the missing values of these pixels, and count those that are required.

    A sentinel is a measurement after all if other values come near it, as in a glint.
    """
    for row in range(len(rows)):
        spectrum, marks, beyond = values[rows[row]], gaps[row], False
        for k in range(len(spectrum)):
            value = spectrum[k]
            marks[k] = (not abs(value) < ceiling) | (value == nodata)
            beyond |= (not marks[k]) & ((value <= low) | (value >= high))
        judged, index = np.nan, -1  # many bands may hold one sentinel, which is judged once
        for k in range(len(spectrum) if beyond and not flat[row] else 0):
            value = spectrum[k]
            if low < value < high or marks[k]:
                continue
            if value != judged:
                judged, index = value, -1
                for each in range(len(sentinels)):
                    if sentinels[each, 0] <= value <= sentinels[each, 1]:
                        index = each
                        break
                if index >= 0:
                    first, last, near = sentinels[index, 0], sentinels[index, 1], False
                    for j in range(len(spectrum)):
                        other, ratio = spectrum[j], spectrum[j] / value
                        outside = (other < first) | (other > last)
                        near |= outside & (ratio > NEAR) & (ratio < 1 / NEAR)
                    index = -1 if near else index
            if index >= 0:
                marks[k] = True
                met[index] += required[k]
        count = 0
        for k in range(len(spectrum)):
            count += marks[k] * required[k]
        lacking[row] = count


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
