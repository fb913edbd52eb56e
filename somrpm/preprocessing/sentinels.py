"""Find the values that stand for missing data in a file that does not declare them."""

import numpy as np

from somrpm._typing import Array

NINES = (9_999, 99_999, 999_999)
TYPE_LIMITS = (2**15 - 1, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32)
# Programs round these in their own ways. netCDF fills with 9.97e36; the last two are float limits.
HUGE = (1e20, *(10.0**power for power in range(30, 39)), 9.97e36, 3.4e38, 1.797e308)
ROUNDING = 1e-3
CUSTOMARY = np.array(
    [-999, -(2**15), *(sign * size for sign in (-1, 1) for size in NINES + TYPE_LIMITS + HUGE)]
)

NEAR = 0.75  # two values are near if the smaller is this share of the larger
STRAY_SHARE = 1e-4  # of the values may be near a sentinel, as cosmic rays can be
OUTER_SHARE = 0.01  # and this share may lie beyond it
REPEATS = 6
FAR = 4
MANY_LEVELS = 256  # among fewer, a value repeats by chance
RARE = 0.05


def find_sentinels(sample: Array) -> Array:
    """Return (sentinels, 2): the lowest and highest stored value of each.

    `sample` holds pixels as stored. A sentinel stands alone, whereas measurements rise all the way
    to the level at which they saturate. A customary one need not occur in the sample.
    """
    flat = (sample == sample[:, :1]).all(axis=1) & (sample.shape[1] > 1)
    values = sample[~flat].reshape(-1)
    values.sort()
    values = values[np.searchsorted(values, -np.inf, "right") : np.searchsorted(values, np.inf)]
    if not len(values):  # flat pixels are all that there is to go by
        values, flat = np.sort(sample[np.isfinite(sample)]), np.zeros(len(sample), bool)
    slack = np.where(np.abs(CUSTOMARY) >= HUGE[0], ROUNDING * np.abs(CUSTOMARY), 0)
    with np.errstate(over="ignore"):
        spans = np.nan_to_num(np.column_stack([CUSTOMARY - slack, CUSTOMARY + slack]))
    starts, stops = _places(values, *spans.T)
    if (seen := stops - starts).any():
        values = np.delete(values, np.r_[*map(slice, starts, stops, strict=True)])
    fills = np.sort(sample[flat, 0])
    fills = fills[np.isfinite(fills) & ~is_sentinel(fills, spans)]
    if own := _repeated_extremes(values, fills):
        values = values[~np.isin(values, own)]
    with np.errstate(over="ignore"):
        first, last = _places(values, *np.sort([CUSTOMARY * NEAR, CUSTOMARY / NEAR], axis=0))
    alone = last - first <= np.minimum(STRAY_SHARE * len(values), seen / 10)
    outer = np.where(CUSTOMARY > 0, len(values) - last, first) <= OUTER_SHARE * len(values)
    return np.concatenate([spans[alone & outer], np.column_stack([own, own])])


def is_sentinel(values: Array, sentinels: Array) -> Array:
    found: Array = (values[:, None] >= sentinels[:, 0]) & (values[:, None] <= sentinels[:, 1])
    return np.asarray(found.any(axis=1))


def _places(ordered: Array, lows: Array, highs: Array) -> tuple[Array, Array]:
    with np.errstate(over="ignore"):  # wider bounds would make NumPy convert all the values
        lows, highs = lows.astype(ordered.dtype), highs.astype(ordered.dtype)
    return np.searchsorted(ordered, lows), np.searchsorted(ordered, highs, "right")


def _repeated_extremes(values: Array, fills: Array) -> list[float]:
    """Return the lowest and highest value, if it repeats exactly and lies far from all others.

    That finds uncommon sentinels, and customary ones that were scaled along with the data.
    """
    if np.count_nonzero(values[1:] != values[:-1]) < MANY_LEVELS:
        return []
    found = []
    for end in (min([values[0], *fills[:1]]), max([values[-1], *fills[-1:]])):
        start, stop = np.searchsorted(values, end), np.searchsorted(values, end, "right")
        if stop - start + np.count_nonzero(fills == end) < REPEATS:
            continue
        rest = values[stop:] if start == 0 else values[:start]
        level, low, high = float(end), float(rest[0]), float(rest[-1])
        usual = float(rest[int((1 - RARE) * (len(rest) - 1))])
        far = level > FAR * max(high, -low) or level < min(FAR * low, -abs(usual) / 2)
        if far and stop - start <= RARE * len(values):
            found.append(level)
    return found
