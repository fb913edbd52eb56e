"""The measured spectra of groups of pixels, and the bands that set a group apart."""

from collections.abc import Callable

import numpy as np

from somrpm._typing import Array
from somrpm.engine.dataset import Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.noise import without
from somrpm.preprocessing.statistics import Moments
from somrpm.scene_map import Where


def group_moments(
    dataset: Dataset, reader: BlockReader, groups_at: Callable[[Where], Array], count: int
) -> list[Moments]:
    """Measure the pixels of groups 0 to `count` - 1, but for spikes, in the cube's own units."""

    def measure(scene: Scene, block: Block) -> dict[int, Moments]:
        found, spikes = reader.read(scene, block)
        groups = without(groups_at((block.z, block.rows))[found.valid], spikes)
        values = without(found.values, spikes)
        return {
            int(group): Moments.of(without(values, groups != group))
            for group in np.flatnonzero(np.bincount(groups))
        }

    totals = [Moments.of(np.empty((0, len(reader.preparation.bands.used)), np.float32))] * count
    for _, parts in dataset.map(measure, "Measuring spectra"):
        for group, part in parts.items():
            totals[group] += part
    return totals


def mean_and_spread(moments: Moments) -> tuple[Array, Array]:
    """Return each band's mean and standard deviation, which are NaN if there is no pixel."""
    if not moments.count:
        return (np.full(len(moments.mean), np.nan),) * 2
    return moments.mean, np.sqrt(moments.variance)


def separation(region: Moments, rest: Moments) -> tuple[Array, Array]:
    """Return each band's difference of means in pooled deviations, and the bands ranked by that."""
    (mean, spread), (rest_mean, rest_spread) = mean_and_spread(region), mean_and_spread(rest)
    with np.errstate(divide="ignore", invalid="ignore"):
        apart = (mean - rest_mean) / np.sqrt((spread**2 + rest_spread**2) / 2)
    apart[mean == rest_mean] = 0
    ranked = np.lexsort((-np.abs(mean - rest_mean), -np.abs(apart)))
    return apart, ranked[np.abs(apart[ranked]) > 0]
