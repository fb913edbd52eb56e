"""Spearman's rank correlation, by which layouts and palettes are scored."""

import numpy as np

from somrpm._typing import Array

SCORED_PAIRS = 20_000


def unit_ranks(values: Array) -> Array:
    """Return ranks with mean 0 and length 1, or zeros if all tie. Ties share their mean rank."""
    group = np.unique(values, return_inverse=True)[1]
    counts = np.bincount(group)
    ranks = (np.cumsum(counts) - (counts + len(group)) / 2)[group]
    return ranks / (np.sqrt(np.sum(ranks**2)) or 1)


def rank_correlation(first: Array, second: Array) -> float | None:
    """Return Spearman's correlation from two results of `unit_ranks`; None if either is constant.

    scipy.stats would take longer to import than the scores take to compute.
    """
    if not (first.any() and second.any()):
        return None
    return float(np.clip(np.sum(first * second), -1, 1))
