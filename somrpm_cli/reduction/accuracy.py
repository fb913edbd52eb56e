"""Scores from confusion matrices, whose rows are the true classes and columns the predicted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array

SCORES = ("oa", "aa", "kappa")


def confusion(truth: Array, predicted: Array, classes: int) -> Array:
    cells = truth.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def recalls(matrix: Array) -> Array:
    """NaN for a class that was not tested."""
    tested = matrix.sum(axis=1)
    return np.diag(matrix) / np.where(tested > 0, tested, np.nan)


def scores(matrix: Array) -> tuple[float, float, float]:
    """Return overall accuracy, mean recall and Cohen's kappa, which is NaN if chance is certain."""
    shares = matrix / matrix.sum()
    overall, chance = np.trace(matrix) / matrix.sum(), shares.sum(axis=0) @ shares.sum(axis=1)
    kappa = (overall - chance) / (1 - chance) if chance < 1 else np.nan
    return float(overall), float(np.nanmean(recalls(matrix))), float(kappa)


def summarise(matrices: Sequence[Array], ids: Sequence[int]) -> dict[str, Any]:
    """Give means and standard deviations over the repeats; recall and confusion pool them."""
    summary: dict[str, Any] = {}
    for name, values in zip(SCORES, np.transpose([scores(each) for each in matrices]), strict=True):
        spread = values.std(ddof=1) if len(values) > 1 else None
        summary |= {name: values.mean(), f"{name}_std": spread, f"{name}_repeats": values}
    pooled = np.sum(matrices, axis=0)
    return summary | {
        "recall": dict(zip(ids, recalls(pooled), strict=True)),
        "confusion": pooled,
        "test_pixels": pooled.sum() / len(matrices),
    }


def scores_by_split(methods: dict[str, Any], split: str) -> dict[str, dict[str, Any]]:
    """Regroup `methods` of the metrics: for each kind of split, each method's summary."""
    beside = {name: score["blocks"] for name, score in methods.items() if "blocks" in score}
    return {split: methods} | ({"blocks": beside} if beside else {})
