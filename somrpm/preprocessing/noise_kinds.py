"""Tell what kind of noise a cube has: that of counts, of peak areas, or of an optical sensor."""

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import NoiseKind
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.statistics import are_whole

SPARSE_ZEROS = 0.3
POISSON_RATIOS = (0.7, 1.5)  # of variance to mean
TEXTURED_RATIOS = (0.6, 3)  # the same between neighbors, which texture sets further apart
RARE_NEGATIVES = 0.05
LEAST_RELATIVE_NOISE = 0.05
PROPORTIONAL_SLOPE = 0.8  # of log noise on log level; photon noise gives 0.5
PEAK_SLOPE = 0.75
JAGGED, LEAST_JAGGED_BANDS = 0.4, 24  # the first is a step in the logarithm
TESTED_SIGNAL = (0.2, 0.6, 0.95)  # shares of it, between which lie the weak and the strong values
LEAST_BANDS_TO_TELL, LEAST_VALUES_TO_TELL, TESTED_VALUES = 8, 1000, 1 << 18


def is_poisson(sample: Array, variances: Array) -> bool:
    varying = variances > 0
    if varying.sum() < LEAST_BANDS_TO_TELL or not are_whole(sample):
        return False
    ratios = variances[varying] / sample.mean(axis=0, dtype=float)[varying]
    return bool(POISSON_RATIOS[0] < np.median(ratios) < POISSON_RATIOS[1])


def differ_as_counts(left: Array, right: Array) -> bool:
    """Stand in for `is_poisson` on a few pairs of stored neighbors, which may still hold fill."""
    left, right = (np.where(np.abs(part) < 1e9, part, 0).astype(float) for part in (left, right))
    if not len(left) or (left < 0).mean() > RARE_NEGATIVES or not are_whole(left):
        return False
    ratios = np.minimum((left - right) ** 2 / np.maximum(left + right, 1), 9).mean(axis=0)
    low, high = np.quantile(ratios, [0.25, 0.5])
    return bool(low > TEXTURED_RATIOS[0] and high < TEXTURED_RATIOS[1])


def noise_kind(sample: Array, variances: Array) -> NoiseKind:
    """Return the kind of noise that a sample shows. `variances` are those of `Unpredictable`."""
    if sample.min() < 0:
        return "optical"
    if np.count_nonzero(sample == 0) > SPARSE_ZEROS * sample.size:
        return "counts"
    if is_poisson(sample, variances):
        return "counts"
    means = sample.mean(axis=0, dtype=float)
    means, variances = means[variances > 0], variances[variances > 0]
    if len(means) < LEAST_BANDS_TO_TELL:
        return "optical"
    levels, noises = np.log(means), np.log(variances) / 2
    if np.median(noises - levels) > np.log(LEAST_RELATIVE_NOISE) and levels.std() > 0.3:
        slope = np.cov(levels, noises)[0, 1] / levels.var(ddof=1)
        if slope > PROPORTIONAL_SLOPE:
            return "multiplicative"
    return "optical"


def is_jagged(sample: Array) -> bool:
    """Tell whether the bands' means are as unlike their neighbors' as in a table of peaks."""
    means = sample.mean(axis=0, dtype=float)
    steps = np.abs(np.diff(np.log(means[means > 0])))
    return len(steps) >= LEAST_JAGGED_BANDS and bool(np.median(steps) > JAGGED)


def are_peak_areas(pairs: tuple[Array, Array]) -> bool:
    """Tell whether neighbors differ in proportion to the level, and not to its root as counts do.

    Unlike `noise_kind`, this holds where isotopes share their noise and weak peaks are 0.
    """
    first, second = (thinned(part, max(TESTED_VALUES // part.shape[1], 1)) for part in pairs)
    totals = np.array([first.sum(axis=1, dtype=float), second.sum(axis=1, dtype=float)])
    both = totals.min(axis=0) > 1e-12 * totals.max(axis=0)
    # Each band's sum is expected to divide between two pixels as their totals do.
    share, sums = (totals[0, both] / totals[:, both].sum(axis=0))[:, None], (first + second)[both]
    errors = ((first[both] - share * sums) / np.sqrt(share * (1 - share)))[sums > 0]
    if len(errors) < LEAST_VALUES_TO_TELL:
        return False
    order = np.argsort(sums := sums[sums > 0])
    signal = np.cumsum(sums[order], dtype=float)
    start, middle, stop = np.searchsorted(signal, np.multiply(TESTED_SIGNAL, signal[-1]))
    if min(middle - start, stop - middle) < LEAST_BANDS_TO_TELL:
        return False
    (weak, weak_noise), (strong, noise) = (
        (np.median(sums[part]), np.quantile(np.abs(errors[part]), 0.683))
        for part in (order[start:middle], order[middle:stop])
    )
    proportional = noise > weak_noise * (strong / weak) ** PEAK_SLOPE
    return bool(proportional and strong > 2 * weak and noise > LEAST_RELATIVE_NOISE * strong)
