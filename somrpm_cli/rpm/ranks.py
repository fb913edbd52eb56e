"""Spearman's correlation over seeded pairs. scipy.stats would take longer to import than to run."""

import numpy as np

from somrpm_cli.arrays import Array

SCORED_PAIRS = 20_000


def unit_ranks(values: Array) -> Array:
    """Return ranks with mean 0 and length 1, or zeros if all tie. Ties share their mean rank."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - (counts + len(values)) / 2)[group]
    return ranks / (np.sqrt(np.sum(ranks**2)) or 1)


def rank_correlation(first: Array, second: Array) -> float | None:
    """Correlate two results of `unit_ranks`; None if either is constant."""
    if not (first.any() and second.any()):
        return None
    return float(np.clip(np.sum(first * second), -1, 1))
