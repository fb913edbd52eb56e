"""Score every method on the same splits of the labels, or a class map on test labels."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.progress import track
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.errors import InputError
from somrpm.reduction.classifier import Extractor, PixelClass, fit_predictor
from somrpm.reduction.features import RADIUS
from somrpm.reduction.labels import Labels
from somrpm.reduction.splits import (
    LEAST_BLOCKS,
    LEAST_GAP,
    LEAST_TEST_PIXELS,
    Split,
    block_split,
    fold_splits,
    group_classes,
    random_split,
)
from somrpm.reduction.training import TrainingSet, named_classes

log = logging.getLogger(__name__)

Score = dict[str, Any]

SCORES = ("oa", "aa", "kappa")


def confusion(truth: Array, predicted: Array, classes: int) -> Array:
    """Return the confusion matrix: a row for each true class, a column for each predicted one."""
    cells = truth.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def recalls(matrix: Array) -> Array:
    """Return each class's recall, or NaN if it was not tested.

    The transposed matrix gives the user's accuracies.
    """
    tested = matrix.sum(axis=1)
    return np.diag(matrix) / np.where(tested > 0, tested, np.nan)


def scores(matrix: Array) -> tuple[float, float, float]:
    """Return overall accuracy, mean recall and Cohen's kappa, which is NaN if chance is certain."""
    shares = matrix / matrix.sum()
    overall, chance = np.trace(matrix) / matrix.sum(), shares.sum(axis=0) @ shares.sum(axis=1)
    kappa = (overall - chance) / (1 - chance) if chance < 1 else np.nan
    return float(overall), float(np.nanmean(recalls(matrix))), float(kappa)


def summarize(matrices: Sequence[Array], ids: Sequence[int]) -> dict[str, Any]:
    """Return means and standard deviations over the repeats; what is by class pools them."""
    summary: dict[str, Any] = {}
    for name, values in zip(SCORES, np.transpose([scores(each) for each in matrices]), strict=True):
        spread = values.std(ddof=1) if len(values) > 1 else None
        summary |= {name: values.mean(), f"{name}_std": spread, f"{name}_repeats": values}
    pooled = np.sum(matrices, axis=0)
    return summary | {
        "recall": dict(zip(ids, recalls(pooled), strict=True)),
        "users_accuracy": dict(zip(ids, recalls(pooled.T), strict=True)),
        "confusion": pooled,
        "test_pixels": pooled.sum() / len(matrices),
    }


def scores_by_split(methods: dict[str, Any], split: str) -> dict[str, dict[str, Any]]:
    """Regroup `methods` of the metrics: for each kind of split, each method's summary."""
    beside = {name: score["blocks"] for name, score in methods.items() if "blocks" in score}
    return {split: methods} | ({"blocks": beside} if beside else {})


REASONS = {
    "random": "fewer than two classes have a pixel to train on and another to test on",
    "folds": "no class has two labels",
    "blocks": f"the labelled area is too small: it takes {LEAST_BLOCKS} blocks with labels, and "
    f"{LEAST_TEST_PIXELS} test pixels of two classes more than {{}} pixels from training ones",
}
ONE_SHAPE = (
    "each class is a single shape, which cannot both train and test. Draw more shapes, or split "
    "those of several parts"
)
KINDS = ("random", "blocks", "folds")  # the place of each is part of its seed
TRAIN_FRACTION = 0.1
FEW_LABELS = 500  # a class, on average. A tenth of fewer would train a far worse classifier
REPEATS = 5
FOLD_REPEATS, FOLD_PIXELS = 3, 1000  # the folds of more pixels are dealt only once


@dataclass(frozen=True)
class _Trial:
    method: MethodName
    kind: str  # of split
    repeat: int
    split: Split
    seed: int


class _Outcome(NamedTuple):
    matrix: Array
    train_pixels: int
    seconds: float


def main_split(training: TrainingSet) -> str:
    """Return the kind of split that gives the main score. A shape counts as one label."""
    settings = training.config.reduction
    if settings.split != "auto":
        return settings.split
    few = training.groups.max() + 1 < FEW_LABELS * len(training.classes)
    return "folds" if few and settings.train_fraction is None else "random"


def block_gap(training: TrainingSet) -> int:
    """Return how many rows or columns lie between training and test pixels, at least.

    Both reach out, so no pixel of the scene has a part in the features of both.
    """
    denoiser = training.reader.preparation.denoiser
    reach = RADIUS * training.config.reduction.smooth
    if denoiser and (radii := denoiser.smoother.window.radii):
        reach += sum(radii) + 1  # spikes are not averaged, and a spike is told by its neighbors
    return max(LEAST_GAP, 2 * reach)


def score_splits(training: TrainingSet, methods: list[MethodName]) -> dict[MethodName, Score]:
    settings, members = training.config.reduction, training.members
    kinds = list(dict.fromkeys([main_split(training), "blocks"]))

    def fit(trial: _Trial) -> tuple[_Trial, Extractor, float]:
        started = time.perf_counter()
        extractor = training.fit(trial.method, trial.split.train, trial.seed)
        return trial, extractor, time.perf_counter() - started

    def extract(fitted: tuple[_Trial, Extractor, float]) -> tuple[_Trial, Array, Array, float]:
        (trial, extractor, seconds), started = fitted, time.perf_counter()
        features, unlabeled = training.features(extractor), training.unlabeled_features(extractor)
        return trial, features, unlabeled, seconds + time.perf_counter() - started

    def predict(extracted: tuple[_Trial, Array, Array, float]) -> tuple[_Trial, _Outcome]:
        (trial, features, unlabeled, seconds), started = extracted, time.perf_counter()
        train, test = trial.split
        predictor = fit_predictor(features[train], members[train], unlabeled, settings)
        matrix = confusion(members[test], predictor(features[test]), len(training.classes))
        return trial, _Outcome(matrix, len(train), seconds + time.perf_counter() - started)

    trials = (
        _Trial(method, kind, repeat, split, seed)
        for kind in kinds
        for repeat, split, seed in _splits(training, kind)
        for method in methods
    )
    # Smoothing uses the threads itself, so `extract` must run on this one.
    results = map_in_order(predict, map(extract, map_in_order(fit, trials)))
    fits = sum(_repeats(training, k) * (settings.folds if k == "folds" else 1) for k in kinds)
    outcomes: dict[tuple[str, str], dict[int, list[_Outcome]]] = defaultdict(dict)
    for trial, outcome in track(results, "Scoring", len(methods) * fits):
        outcomes[trial.method, trial.kind].setdefault(trial.repeat, []).append(outcome)

    def summary(method: MethodName, kind: str) -> Score:
        if not (repeats := list(outcomes[method, kind].values())):
            return dict.fromkeys(SCORES) | {"reason": _reason(training, kind)}
        matrices = [np.sum([each.matrix for each in folds], axis=0) for folds in repeats]
        _, sizes, seconds = zip(*chain(*repeats), strict=True)
        extras = {"train_pixels": np.mean(sizes), "seconds": round(np.median(seconds), 4)}
        extras |= {"folds": {"folds": len(repeats[0])}, "blocks": {"gap": gap}}.get(kind, {})
        return summarize(matrices, [each.id for each in training.classes]) | extras

    gap = block_gap(training)
    for kind in kinds:
        if not outcomes[methods[0], kind]:
            reason = _reason(training, kind)
            log.warning("there is no score on %s splits, as %s", kind.removesuffix("s"), reason)
    found = {
        method: summary(method, kinds[0]) | {kind: summary(method, kind) for kind in kinds[1:]}
        for method in methods
    }
    _warn_of_untested(training, found[methods[0]])
    return found


def _repeats(training: TrainingSet, kind: str) -> int:
    of_folds = FOLD_REPEATS if len(training.members) <= FOLD_PIXELS else 1
    return training.config.reduction.repeats or (of_folds if kind == "folds" else REPEATS)


def _splits(training: TrainingSet, kind: str) -> Iterator[tuple[int, Split, int]]:
    """Yield each usable split with its repeat's number, and a seed to fit it with."""
    settings, members, groups = training.config.reduction, training.members, training.groups
    _, rows, cols = np.unravel_index(training.places, training.dataset.scene.shape)
    # Beside folds, the training blocks give all that they have, as the map too learns from all.
    fraction = settings.train_fraction or (1 if main_split(training) == "folds" else TRAIN_FRACTION)
    side, gap = settings.block_size, block_gap(training)
    for repeat in range(_repeats(training, kind)):
        random = np.random.default_rng([training.config.seed, repeat, KINDS.index(kind)])
        splits: Sequence[Split | None]
        if kind == "folds":
            splits = fold_splits(members, settings.folds, random, groups)
        elif kind == "blocks":
            splits = [block_split(rows, cols, members, fraction, side, random, gap, groups)]
        else:
            splits = [random_split(members, fraction, random, groups)]
        for split in splits:
            if split is not None and len(split.test) and len(np.unique(members[split.train])) > 1:
                yield repeat, split, int(random.integers(2**32))


def _reason(training: TrainingSet, kind: str) -> str:
    if training.groups.max() + 1 == len(training.classes) < len(training.members):
        return ONE_SHAPE
    return REASONS[kind].format(block_gap(training))


def _warn_of_untested(training: TrainingSet, score: Score) -> None:
    if "confusion" not in score:
        return
    alone = np.bincount(group_classes(training.members, training.groups)) == 1
    if len(untested := np.flatnonzero(alone & ~score["confusion"].any(axis=1))):
        log.warning(
            "the scores leave out the class %s: it takes two shapes or points to test a class",
            ", ".join(training.classes[each].title for each in untested),
        )


def scored_classes(training: TrainingSet, test: Labels) -> tuple[PixelClass, ...]:
    """Return the training classes with those that only the test labels have, by rising id."""
    extra = named_classes(np.setdiff1d(test.ids, [each.id for each in training.classes]), test)
    if extra:
        titles = ", ".join(each.title for each in extra)
        log.warning("only %s has the class %s, so its pixels count as errors", test.path, titles)
    for each in training.classes:
        name = test.legend.get(each.id, (None, None))[0]
        if name and each.name and name.casefold() != each.name.casefold():
            log.warning("class %d is '%s', but '%s' in %s", each.id, each.name, name, test.path)
    return tuple(sorted((*training.classes, *extra)))


def score_map(
    training: TrainingSet, class_map: Array, test: Labels, classes: tuple[PixelClass, ...]
) -> Score:
    """Score a class map on test labels. `classes` are those of the confusion matrix."""
    scored = [each.id for each in classes]
    found = class_map.reshape(-1)[test.places]
    if not found.any():
        raise InputError(f"{test.path} labels no valid pixel, so there is nothing to test on.")
    predicted = np.array([each.id for each in training.classes])[found[found > 0] - 1]
    truth, predicted = (np.searchsorted(scored, ids) for ids in (test.ids[found > 0], predicted))
    score = summarize([confusion(truth, predicted, len(scored))], scored)
    return score | {"train_pixels": len(training.places)}
