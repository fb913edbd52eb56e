"""The search by groups in batch training, with bounds and sums carried from epoch to epoch."""

from collections.abc import Sequence

import numpy as np

from somrpm._runtime.simd import GROUP
from somrpm._runtime.threads import (
    even_parts,
    for_each,
    run_on_threads,
    shrinking_ranges,
    thread_count,
)
from somrpm._runtime.tiles import aligned, padded
from somrpm._typing import Allocate, Array
from somrpm.som.search.accumulator import Totals
from somrpm.som.search.codebook import SAFETY
from somrpm.som.search.groups import Buffers, Neurons, fill_groups, search_groups
from somrpm.som.search.kd_leaves import SPLIT_SAMPLE
from somrpm.som.search.lower_bounds import LARGEST_BOUND, LEAST_DRIFT
from somrpm.som.search.workspace import pixels_per_call

# Pixels that are sorted together. More make tighter groups, but leave threads and caches behind.
LEAST_SORTED, MOST_SORTED = 1 << 14, 1 << 16
RARE_SHARE = 0.2  # of the pixels
LONGER_CALLS = 3  # than in the search by tiles, which takes about so many times as long


def group_bytes(pixels: int, bands: int, neurons: int) -> int:
    return pixels * (4 * bands + 2 + 4 * padded(neurons, GROUP) // GROUP)


def sort_alike(sets: Array) -> None:
    """Reorder each of (sets, pixels, bands) so that its groups are the leaves of a k-d tree."""
    count, size, bands = sets.shape
    if size <= GROUP:
        return
    half = GROUP << ((size - 1) // GROUP).bit_length() - 1
    each = np.arange(count)
    few = np.ascontiguousarray(sets[:, :: size // SPLIT_SAMPLE].swapaxes(0, 1), np.float64)
    order = np.argpartition(sets[each, :, few.var(axis=0).argmax(axis=1)], half, axis=1)
    sets[:] = sets.reshape(-1, bands).take(order + each[:, None] * size, axis=0)
    if size == 2 * half:
        sort_alike(sets.reshape(2 * count, half, bands))
    else:  # only ever a single set
        sort_alike(sets[:, :half])
        sort_alike(sets[:, half:])


def _rare(pixels: Array) -> Array:
    """Tell which pixels are not 0 in the last bands, as far as those are nearly always 0."""
    usual = np.flatnonzero((pixels[:: 1 + len(pixels) // 256] != 0).mean(axis=0) > RARE_SHARE)
    return pixels[:, usual.max(initial=-1) + 1 :].any(axis=1)


class GroupShard:
    """A copy of some pixels in groups of similar ones, and what the search remembers of them."""

    def __init__(self, pixels: Array, neurons: int, allocate: Allocate) -> None:
        self._pixels, count = pixels, -(-len(pixels) // GROUP)
        self.groups = aligned(count, pixels.shape[1], GROUP, allocate=allocate)
        self.nonzero = np.empty(count, np.int32)  # see `search_groups`
        self.bounds = aligned(count, padded(neurons, GROUP), allocate=allocate)
        self.assigned = allocate((count * GROUP,), np.uint16)
        self.assigned[:] = neurons  # see `Accumulator`

    def fill(self, groups: slice) -> None:
        pixels = self._pixels[groups.start * GROUP : groups.stop * GROUP]
        rare = _rare(pixels)  # one in a group would widen its box, and leave no band to skip
        pixels = pixels.take(np.argsort(rare, kind="stable"), axis=0)
        for part in np.split(pixels, [np.count_nonzero(~rare) // GROUP * GROUP]):
            sort_alike(part[None])
        fill_groups(self.groups[groups], pixels)
        self.bounds[groups] = 0
        numbers = np.arange(1, pixels.shape[1] + 1)
        self.nonzero[groups] = (self.groups[groups].any(axis=2) * numbers).max(axis=1)


class GroupEpochs:
    """Similar pixels share their BMU or its neighbors, so each group rules most neurons out."""

    def __init__(
        self, pixels: Sequence[Array], scales: Array, neurons: int, allocate: Allocate
    ) -> None:
        self._shards = shards = [GroupShard(part, neurons, allocate) for part in pixels]
        lengths, bands = [len(part) for part in pixels], len(scales)
        longest = min(max(sum(lengths) // thread_count(), LEAST_SORTED), MOST_SORTED) // GROUP
        parts = [(s, part) for s in shards for part in even_parts(len(s.groups), longest)]
        for_each(lambda item: item[0].fill(item[1]), parts)
        least, most = pixels_per_call(neurons, bands)
        self._ranges = list(shrinking_ranges(lengths, GROUP, LONGER_CALLS * least, most))
        threads = min(thread_count(), len(self._ranges))
        self._buffers = [Buffers.of(neurons, bands) for _ in range(threads)]
        self._scales, self._totals = scales, Totals(threads, neurons, scales)
        self._previous, self._drift = np.zeros((neurons, bands)), aligned(padded(neurons, GROUP))

    def sums(self, weights: Array) -> Totals:
        moves = weights - self._previous
        drift = SAFETY * np.sqrt(np.einsum("jk,jk->j", moves, moves)) + LEAST_DRIFT
        self._drift[: len(weights)] = np.minimum(drift, LARGEST_BOUND)
        self._previous, neurons, queue = weights, Neurons.of(weights), iter(self._ranges)

        def search(thread: int) -> None:
            totals, work = self._totals.layers[thread], self._buffers[thread]
            for number, start, stop in queue:
                shard = self._shards[number]
                search_groups(
                    shard.groups, shard.nonzero, start, stop, neurons, shard.bounds, self._drift,
                    shard.assigned, self._scales, totals, work,
                )  # fmt: skip

        run_on_threads(search, len(self._buffers))
        return self._totals
