"""Divide labeled pixels into training and test pixels: at random, into folds, or by blocks.

`groups` numbers the shape of each pixel from 0. No split has one group on both its sides. Without
it, each pixel is a group of its own.
"""

from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.reduction.training import draw_by_class

LEAST_TRAINING = 3  # pixels of a class
BLOCKS_A_SIDE = 9
LEAST_BLOCK = 16  # pixels a side
BLOCK_SHARE = 0.3  # of the labels, in the training blocks
BLOCK_CLASS_PIXELS = 10
LEAST_GAP = 8  # pixels; near ones are alike even if no filter mixes them
LEAST_BLOCKS = 9  # with fewer, the test would be one corner of the scene
LEAST_TEST_PIXELS = 50
DRAWS = 20


class Split(NamedTuple):
    train: Array  # indices into the labeled pixels, rising
    test: Array


def training_sizes(classes: Array, fraction: float) -> Array:
    sizes = np.bincount(classes)
    wanted = np.maximum(np.rint(fraction * sizes), LEAST_TRAINING)
    return np.minimum(wanted, np.maximum(sizes - 1, 0)).astype(int)


def group_classes(classes: Array, groups: Array) -> Array:
    """Return each group's class."""
    return classes[np.unique(groups, return_index=True)[1]]


def _shuffled_groups(classes: Array, groups: Array, random: np.random.Generator) -> list[Array]:
    """Return the groups of each class, in a random order."""
    owners = group_classes(classes, groups)
    return [random.permutation(np.flatnonzero(owners == each)) for each in np.unique(owners)]


def random_split(
    classes: Array, fraction: float, random: np.random.Generator, groups: Array | None = None
) -> Split:
    """Train on a share of each class, from as few of its groups as hold that many pixels."""
    every, wanted = np.arange(len(classes)), training_sizes(classes, fraction)
    if groups is None or groups.max() + 1 == len(groups):
        train = draw_by_class(every, classes, wanted, random)
        return Split(train, np.delete(every, train))
    sizes, wanted = np.bincount(groups), np.maximum(wanted, 1)
    chosen = np.zeros(len(sizes), bool)
    for own, pixels in zip(_shuffled_groups(classes, groups, random), wanted, strict=True):
        offered = own[: max(len(own) - 1, 1)]  # one is kept for the test, unless it is the only one
        chosen[offered[np.cumsum(sizes[offered]) - sizes[offered] < pixels]] = True
    inside = chosen[groups]
    return Split(draw_by_class(every[inside], classes, wanted, random), every[~inside])


def fold_splits(
    classes: Array, folds: int, random: np.random.Generator, groups: Array
) -> list[Split]:
    """Test each group once, by training on the other folds. A class's only group always trains.

    scikit-learn's StratifiedGroupKFold would test such a class with nothing to train it on.
    """
    fold_of, dealt = np.full(groups.max() + 1, -1), 0
    for own in _shuffled_groups(classes, groups, random):
        if len(own) > 1:
            fold_of[own] = (dealt + np.arange(len(own))) % folds
            dealt += len(own)
    tested = (fold_of[groups] == fold for fold in range(min(folds, dealt)))
    return [Split(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested]


def block_split(
    rows: Array, cols: Array, classes: Array, fraction: float, side: int | None,
    random: np.random.Generator, gap: int = LEAST_GAP, groups: Array | None = None,
) -> Split | None:  # fmt: skip
    """Train in some blocks, and test well away from them. None if that leaves too little."""
    blocks = _block_numbers(rows, cols, side, groups)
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


def _block_numbers(rows: Array, cols: Array, side: int | None, groups: Array | None) -> Array:
    """Cut the labeled area evenly, and number the blocks that hold labels.

    A group belongs wholly to the block of its middle.
    """
    height, width = np.ptp(rows) + 1, np.ptp(cols) + 1
    size = side or max(LEAST_BLOCK, np.sqrt(height * width) / BLOCKS_A_SIDE)
    down, across = (max(1, round(length / size)) for length in (height, width))
    rows, cols = rows - rows.min(), cols - cols.min()
    if groups is not None and groups.max() + 1 < len(groups):
        rows, cols = (
            (np.bincount(groups, at) // np.bincount(groups))[groups] for at in (rows, cols)
        )
    numbers = rows * down // height * across + cols * across // width
    return np.unique(numbers, return_inverse=True)[1]


def _training_blocks(held: Array, random: np.random.Generator) -> Array:
    """Choose blocks to train on: enough for each class, rarest first, and then enough in all.

    `held` counts each class in each block.
    """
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
    marks = np.sort(keys[marked])
    # Marks whose reaches touch are one run, which also covers `gap` rows above and below it.
    apart = np.diff(marks) > 2 * gap + 1
    shifts = width * np.arange(-gap, gap + 1)[:, None]
    starts = np.sort(marks[np.append(True, apart)] - gap + shifts, axis=None)
    ends = np.sort(marks[np.append(apart, True)] + gap + shifts, axis=None)
    return np.searchsorted(starts, keys, "right") > np.searchsorted(ends, keys)
