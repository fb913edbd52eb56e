"""Score every method on the same splits of the labels, or a map on test labels."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.config.methods import MethodName
from somrpm_cli.errors import InputError
from somrpm_cli.pipeline.labels import Labels
from somrpm_cli.pipeline.studying import Study, named_classes
from somrpm_cli.progress import track
from somrpm_cli.reduction.accuracy import SCORES, confusion, summarise
from somrpm_cli.reduction.classifier import Extractor, PixelClass
from somrpm_cli.reduction.neighbours import Neighbours
from somrpm_cli.reduction.splits import (
    GAP,
    LEAST_BLOCKS,
    LEAST_TEST_PIXELS,
    Split,
    block_split,
    random_split,
)
from somrpm_cli.threads import map_in_order

log = logging.getLogger(__name__)

Score = dict[str, Any]

REASONS = {
    "random": "fewer than two classes have a pixel to train on and another to test on",
    "blocks": f"the labelled area is too small: it takes {LEAST_BLOCKS} blocks with labels, and "
    f"{LEAST_TEST_PIXELS} test pixels of two classes more than {GAP} pixels from training ones",
}


@dataclass(frozen=True)
class _Trial:
    method: MethodName
    kind: str  # of split
    split: Split
    seed: int


def score_splits(studied: Study, methods: list[MethodName]) -> dict[MethodName, Score]:
    settings, members = studied.config.reduction, studied.members
    kinds: list[str] = list(dict.fromkeys([settings.split, "blocks"]))

    def fit(trial: _Trial) -> tuple[_Trial, Extractor, float]:
        started = time.perf_counter()
        extractor = studied.fit(trial.method, trial.split.train, trial.seed)
        return trial, extractor, time.perf_counter() - started

    def extract(fitted: tuple[_Trial, Extractor, float]) -> tuple[_Trial, Array, float]:
        (trial, extractor, seconds), started = fitted, time.perf_counter()
        return trial, studied.features(extractor), seconds + time.perf_counter() - started

    def predict(extracted: tuple[_Trial, Array, float]) -> tuple[_Trial, Array, float]:
        (trial, features, seconds), started = extracted, time.perf_counter()
        train, test = trial.split
        vote = Neighbours.fit(features[train], members[train], settings.neighbors)
        matrix = confusion(members[test], vote(features[test]), len(studied.classes))
        return trial, matrix, seconds + time.perf_counter() - started

    # Smoothing uses the threads itself, so `extract` must run on this one.
    fitted = map_in_order(fit, _trials(studied, methods, kinds), studied.corpus.threads)
    results = map_in_order(predict, map(extract, fitted), studied.corpus.threads)
    outcomes = defaultdict(list)
    for trial, matrix, seconds in track(
        results, "Scoring", len(methods) * len(kinds) * settings.repeats
    ):
        outcomes[trial.method, trial.kind].append((matrix, len(trial.split.train), seconds))

    def summary(method: MethodName, kind: str) -> Score:
        if not outcomes[method, kind]:
            return dict.fromkeys(SCORES) | {"reason": REASONS[kind]}
        matrices, sizes, seconds = zip(*outcomes[method, kind], strict=True)
        extras = {"train_pixels": np.mean(sizes), "seconds": round(np.median(seconds), 4)}
        return summarise(matrices, [each.id for each in studied.classes]) | extras

    for kind in kinds:
        if not outcomes[methods[0], kind]:
            log.warning(
                "there is no score on %s splits, as %s", kind.removesuffix("s"), REASONS[kind]
            )
    return {
        method: summary(method, kinds[0]) | {kind: summary(method, kind) for kind in kinds[1:]}
        for method in methods
    }


def _trials(studied: Study, methods: list[MethodName], kinds: list[str]) -> Iterator[_Trial]:
    settings, members = studied.config.reduction, studied.members
    _, rows, cols = np.unravel_index(studied.places, studied.scene.shape)
    for kind in kinds:
        for repeat in range(settings.repeats):
            random = np.random.default_rng([studied.config.seed, repeat, kind == "blocks"])
            fraction, side = settings.train_fraction, settings.block_size
            if kind == "blocks":
                split = block_split(rows, cols, members, fraction, side, random)
            else:
                split = random_split(members, fraction, random)
            if split is not None and len(np.unique(members[split.train])) > 1:
                seed = int(random.integers(2**32))
                yield from (_Trial(method, kind, split, seed) for method in methods)


def unseen(test: Labels, training: Labels) -> Labels:
    """Keep the test pixels that the classifier will not have learnt."""
    fresh = ~np.isin(test.places, training.places)
    if not fresh.any():
        raise InputError(
            f"every pixel of {test.path} is also labelled in {training.path}, so none is left to "
            "test on. Take the test pixels out of the training labels."
        )
    if not fresh.all():
        log.warning(
            "%d pixels of %s are training pixels too, and are not scored", (~fresh).sum(), test.path
        )
    return replace(test, places=test.places[fresh], ids=test.ids[fresh])


def scored_classes(studied: Study, test: Labels) -> tuple[PixelClass, ...]:
    """Return the training classes with those that only the test labels have, by rising id."""
    extra = named_classes(np.setdiff1d(test.ids, [each.id for each in studied.classes]), test)
    if extra:
        titles = ", ".join(each.title for each in extra)
        log.warning("only %s has the class %s, so its pixels count as errors", test.path, titles)
    for each in studied.classes:
        name = test.legend.get(each.id, (None, None))[0]
        if name and each.name and name.casefold() != each.name.casefold():
            log.warning("class %d is '%s', but '%s' in %s", each.id, each.name, name, test.path)
    return tuple(sorted((*studied.classes, *extra)))


def score_map(
    studied: Study, class_map: Array, test: Labels, classes: tuple[PixelClass, ...]
) -> Score:
    """`classes` are those of the confusion matrix."""
    scored = [each.id for each in classes]
    found = class_map.reshape(-1)[test.places]
    if not found.any():
        raise InputError(f"{test.path} labels no valid pixel, so there is nothing to test on.")
    predicted = np.array([each.id for each in studied.classes])[found[found > 0] - 1]
    truth, predicted = (np.searchsorted(scored, ids) for ids in (test.ids[found > 0], predicted))
    score = summarise([confusion(truth, predicted, len(scored))], scored)
    return score | {"train_pixels": len(studied.places)}
