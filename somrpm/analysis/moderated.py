"""Welch's t with variances that are moderated across bands, as in limma (Smyth, 2004)."""

import numpy as np
import scipy

from somrpm._typing import Array

MOST_PRIOR = 20.0  # degrees of freedom: a band whose variance is unlike the rest keeps a say
TREND_BANDS = 30  # from so many on, the prior follows the bands' level


def moderated_p(groups: list[Array], least: list[Array], level: Array) -> Array:
    """Return each band's two-sided p for two groups of (samples, bands).

    `least` is each group's variance from counting alone. Each group has its own prior, so that
    they may differ in size and in spread.
    """
    residuals = [group - group.mean(axis=0) for group in groups]
    shared = _shared_variance(np.vstack(residuals), sum(map(len, groups)) - 2)
    errors, weights = [], []
    for own, floor in zip(residuals, least, strict=True):
        freedom = len(own) - 1
        variance = np.maximum((own**2).sum(axis=0) / freedom, floor)
        prior, prior_freedom = _prior(variance, freedom, level, shared)
        prior_freedom /= 2  # a noisy band is noisy in both groups, so they share one prior's weight
        moderated = (prior_freedom * prior + freedom * variance) / (prior_freedom + freedom)
        errors.append(np.maximum(moderated, floor) / len(own))
        weights.append(errors[-1] ** 2 / (prior_freedom + freedom))
    t = (groups[0].mean(axis=0) - groups[1].mean(axis=0)) / np.sqrt(sum(errors))
    return 2 * scipy.special.stdtr(sum(errors) ** 2 / sum(weights), -np.abs(t))


def _shared_variance(residuals: Array, freedom: int) -> float:
    """Return the mean squared correlation of bands beyond chance: 1 / how many are independent."""
    lengths = np.linalg.norm(residuals, axis=0)
    units = residuals[:, lengths > 0] / lengths[lengths > 0]
    if (bands := units.shape[1]) < 2:
        return 1.0
    between = (((units @ units.T) ** 2).sum() - bands) / (bands * (bands - 1))
    return float(np.clip((between - 1 / freedom) / (1 - 1 / freedom) + 1 / bands, 1 / bands, 1))


def _prior(variance: Array, freedom: int, level: Array, shared: float) -> tuple[Array, float]:
    """Return each band's prior variance and its degrees of freedom, by the moments of the logs."""
    if shared == 1:
        return variance, 0.0
    logs = np.log(variance) - scipy.special.digamma(freedom / 2) + np.log(freedom / 2)
    terms = np.vander(level - level.mean(), 3 if len(logs) >= TREND_BANDS else 1)
    trend = terms @ np.linalg.lstsq(terms, logs)[0]
    # Bands that rise and fall together err together: they hide their spread, and lend less.
    excess = (logs - trend).var(ddof=terms.shape[1])
    excess -= (1 - shared) * scipy.special.polygamma(1, freedom / 2)
    half = MOST_PRIOR / 2
    if excess > scipy.special.polygamma(1, half):
        half = scipy.optimize.brentq(lambda x: scipy.special.polygamma(1, x) - excess, 1e-6, half)
    prior = np.exp(trend + scipy.special.digamma(half) - np.log(half))
    return prior, 1 / (1 / (2 * half) + shared / ((1 - shared) * freedom))
