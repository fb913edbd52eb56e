"""Divide labelled pixels into those to train on and those to test on."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.reduction.smoothing import RADIUS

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


def draw_by_class(pool: Array, classes: Array, sizes: Array, random: np.random.Generator) -> Array:
    """Draw up to `sizes[c]` of the indices in `pool` from each class c."""
    pool = random.permutation(pool)
    owners = classes[pool]
    return np.sort(np.concatenate([pool[owners == c][:size] for c, size in enumerate(sizes)]))


def random_split(classes: Array, fraction: float, random: np.random.Generator) -> Split:
    every = np.arange(len(classes))
    train = draw_by_class(every, classes, training_sizes(classes, fraction), random)
    return Split(train, np.delete(every, train))


def block_split(
    rows: Array, cols: Array, classes: Array, fraction: float, side: int | None,
    random: np.random.Generator,
) -> Split | None:  # fmt: skip
    """Train in some blocks, and test well away from them. None if that leaves too little."""
    blocks = _block_numbers(rows, cols, side)
    if blocks.max() + 1 < LEAST_BLOCKS:
        return None
    held = np.zeros((blocks.max() + 1, int(classes.max()) + 1), int)
    np.add.at(held, (blocks, classes), 1)
    for _ in range(DRAWS):
        inside = _training_blocks(held, random)[blocks]
        test = np.flatnonzero(~_near(rows, cols, inside))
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


def _near(rows: Array, cols: Array, marked: Array) -> Array:
    """Tell which pixels lie within GAP rows and GAP columns of a marked one."""
    width = cols.max() + GAP + 1
    keys = rows * width + cols
    marks = np.append(np.sort(keys[marked]), np.iinfo(np.int64).max)
    near = np.zeros(len(keys), bool)
    for shift in range(-GAP, GAP + 1):
        middle = keys + shift * width
        near |= marks[np.searchsorted(marks, middle - GAP)] <= middle + GAP
    return near
