"""Score every method on the same splits of the labels, or a class map on test labels."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.progress import track
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.errors import InputError
from somrpm.reduction.classifier import Extractor, PixelClass
from somrpm.reduction.features import RADIUS
from somrpm.reduction.labels import Labels
from somrpm.reduction.neighbors import Neighbors
from somrpm.reduction.training import TrainingSet, draw_by_class, named_classes

LEAST_TRAINING = 3  # pixels of a class
BLOCKS_A_SIDE = 9
LEAST_BLOCK = 16  # pixels a side
BLOCK_SHARE = 0.3  # of the labels, in the training blocks
BLOCK_CLASS_PIXELS = 10
GAP = 2 * RADIUS  # so that a training and a test pixel's filter windows never overlap
LEAST_BLOCKS = 9  # with fewer, the test would be one corner of the scene
LEAST_TEST_PIXELS = 50
DRAWS = 20


class Split(NamedTuple):
    train: Array  # indices into the labelled pixels, rising
    test: Array


def training_sizes(classes: Array, fraction: float) -> Array:
    sizes = np.bincount(classes)
    wanted = np.maximum(np.rint(fraction * sizes), LEAST_TRAINING)
    return np.minimum(wanted, np.maximum(sizes - 1, 0)).astype(int)


def random_split(classes: Array, fraction: float, random: np.random.Generator) -> Split:
    every = np.arange(len(classes))
    train = draw_by_class(every, classes, training_sizes(classes, fraction), random)
    return Split(train, np.delete(every, train))


def block_split(
    rows: Array, cols: Array, classes: Array, fraction: float, side: int | None,
    random: np.random.Generator, gap: int = GAP,
) -> Split | None:  # fmt: skip
    """Train in some blocks, and test well away from them. None if that leaves too little."""
    blocks = _block_numbers(rows, cols, side)
    if blocks.max() + 1 < LEAST_BLOCKS:
        return None
    held = np.zeros((blocks.max() + 1, int(classes.max()) + 1), int)
    np.add.at(held, (blocks, classes), 1)
    for _ in range(DRAWS):
        inside = _training_blocks(held, random)[blocks]
        test = np.flatnonzero(~_near(rows, cols, inside, gap))
        # As many pixels as a random split, in the blocks' own mix of classes: the whole scene's
        # mix would tell the classifier what to expect in the test.
        sizes = training_sizes(classes[inside], fraction * len(classes) / inside.sum())
        train = draw_by_class(np.flatnonzero(inside), classes, sizes, random)
        if len(test) >= LEAST_TEST_PIXELS and np.ptp(classes[test]) and (sizes > 0).sum() > 1:
            return Split(train, test)
    return None


def _block_numbers(rows: Array, cols: Array, side: int | None) -> Array:
    """Cut the labelled area evenly, and number the blocks that hold labels."""
    height, width = np.ptp(rows) + 1, np.ptp(cols) + 1
    size = side or max(LEAST_BLOCK, np.sqrt(height * width) / BLOCKS_A_SIDE)
    down, across = (max(1, round(length / size)) for length in (height, width))
    numbers = (rows - rows.min()) * down // height * across + (cols - cols.min()) * across // width
    return np.unique(numbers, return_inverse=True)[1]


def _training_blocks(held: Array, random: np.random.Generator) -> Array:
    """`held` counts each class in each block. Serve each class, rarest first, then fill up."""
    chosen = np.zeros(len(held), bool)
    needs = [(held[:, c], BLOCK_CLASS_PIXELS) for c in np.argsort(held.sum(axis=0), kind="stable")]
    for counts, wanted in [*needs, (held.sum(axis=1), BLOCK_SHARE * held.sum())]:
        offered = random.permutation(np.flatnonzero(~chosen & (counts > 0)))
        before = counts[chosen].sum() + np.cumsum(counts[offered]) - counts[offered]
        chosen[offered[before < wanted]] = True
    return chosen


def _near(rows: Array, cols: Array, marked: Array, gap: int) -> Array:
    """Tell which pixels lie within `gap` rows and columns of a marked one."""
    width = cols.max() + gap + 1
    keys = rows * width + cols
    marks = np.append(np.sort(keys[marked]), np.iinfo(np.int64).max)
    near = np.zeros(len(keys), bool)
    for shift in range(-gap, gap + 1):
        middle = keys + shift * width
        near |= marks[np.searchsorted(marks, middle - gap)] <= middle + gap
    return near


SCORES = ("oa", "aa", "kappa")


def confusion(truth: Array, predicted: Array, classes: int) -> Array:
    """Return the confusion matrix: a row for each true class, a column for each predicted one."""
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


def summarize(matrices: Sequence[Array], ids: Sequence[int]) -> dict[str, Any]:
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


log = logging.getLogger(__name__)

Score = dict[str, Any]

REASONS = {
    "random": "fewer than two classes have a pixel to train on and another to test on",
    "blocks": f"the labelled area is too small: it takes {LEAST_BLOCKS} blocks with labels, and "
    f"{LEAST_TEST_PIXELS} test pixels of two classes more than {{}} pixels from training ones",
}


@dataclass(frozen=True)
class _Trial:
    method: MethodName
    kind: str  # of split
    split: Split
    seed: int


def score_splits(training: TrainingSet, methods: list[MethodName]) -> dict[MethodName, Score]:
    settings, members = training.config.reduction, training.members
    kinds: list[str] = list(dict.fromkeys([settings.split, "blocks"]))

    def fit(trial: _Trial) -> tuple[_Trial, Extractor, float]:
        started = time.perf_counter()
        extractor = training.fit(trial.method, trial.split.train, trial.seed)
        return trial, extractor, time.perf_counter() - started

    def extract(fitted: tuple[_Trial, Extractor, float]) -> tuple[_Trial, Array, float]:
        (trial, extractor, seconds), started = fitted, time.perf_counter()
        return trial, training.features(extractor), seconds + time.perf_counter() - started

    def predict(extracted: tuple[_Trial, Array, float]) -> tuple[_Trial, Array, float]:
        (trial, features, seconds), started = extracted, time.perf_counter()
        train, test = trial.split
        vote = Neighbors.fit(features[train], members[train], settings.neighbors)
        matrix = confusion(members[test], vote(features[test]), len(training.classes))
        return trial, matrix, seconds + time.perf_counter() - started

    # Smoothing uses the threads itself, so `extract` must run on this one.
    fitted = map_in_order(fit, _trials(training, methods, kinds))
    results = map_in_order(predict, map(extract, fitted))
    outcomes = defaultdict(list)
    for trial, matrix, seconds in track(
        results, "Scoring", len(methods) * len(kinds) * settings.repeats
    ):
        outcomes[trial.method, trial.kind].append((matrix, len(trial.split.train), seconds))

    reasons = {kind: REASONS[kind].format(_gap(training)) for kind in kinds}

    def summary(method: MethodName, kind: str) -> Score:
        if not outcomes[method, kind]:
            return dict.fromkeys(SCORES) | {"reason": reasons[kind]}
        matrices, sizes, seconds = zip(*outcomes[method, kind], strict=True)
        extras = {"train_pixels": np.mean(sizes), "seconds": round(np.median(seconds), 4)}
        return summarize(matrices, [each.id for each in training.classes]) | extras

    for kind in kinds:
        if not outcomes[methods[0], kind]:
            log.warning(
                "there is no score on %s splits, as %s", kind.removesuffix("s"), reasons[kind]
            )
    return {
        method: summary(method, kinds[0]) | {kind: summary(method, kind) for kind in kinds[1:]}
        for method in methods
    }


def _gap(training: TrainingSet) -> int:
    """Denoising widens the window that a pixel's features come from."""
    denoiser, smooth = training.reader.preparation.denoiser, training.config.reduction.smooth
    reach = sum(denoiser.smoother.window.radii) if denoiser else 0
    return max(GAP, 2 * (reach + RADIUS * smooth))


def _trials(training: TrainingSet, methods: list[MethodName], kinds: list[str]) -> Iterator[_Trial]:
    settings, members = training.config.reduction, training.members
    _, rows, cols = np.unravel_index(training.places, training.dataset.scene.shape)
    for kind in kinds:
        for repeat in range(settings.repeats):
            random = np.random.default_rng([training.config.seed, repeat, kind == "blocks"])
            fraction, side = settings.train_fraction, settings.block_size
            if kind == "blocks":
                split = block_split(rows, cols, members, fraction, side, random, _gap(training))
            else:
                split = random_split(members, fraction, random)
            if split is not None and len(np.unique(members[split.train])) > 1:
                seed = int(random.integers(2**32))
                yield from (_Trial(method, kind, split, seed) for method in methods)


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
    """`classes` are those of the confusion matrix."""
    scored = [each.id for each in classes]
    found = class_map.reshape(-1)[test.places]
    if not found.any():
        raise InputError(f"{test.path} labels no valid pixel, so there is nothing to test on.")
    predicted = np.array([each.id for each in training.classes])[found[found > 0] - 1]
    truth, predicted = (np.searchsorted(scored, ids) for ids in (test.ids[found > 0], predicted))
    score = summarize([confusion(truth, predicted, len(scored))], scored)
    return score | {"train_pixels": len(training.places)}
