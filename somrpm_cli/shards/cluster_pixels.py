"""Training pixels held by Dask workers. In an epoch, each gets the weights and returns its sums."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import add, methodcaller
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.errors import InputError, SomrpmError
from somrpm_cli.shards.cluster_crew import MOST_LOSSES, Crew, Member, kept_dying, message
from somrpm_cli.shards.corpus import Block, Corpus
from somrpm_cli.shards.loading import Extent
from somrpm_cli.som.fixed_point import units_of

log = logging.getLogger(__name__)

WORTH_RELOADING = 1.25  # times the threads that hold the pixels now
MOST_ROUNDS = 8


def deal(corpus: Corpus, threads: Sequence[int]) -> list[list[Block]]:
    """Share out the blocks by threads: in long runs, but in rounds, as borders hold few pixels."""
    blocks = corpus.blocks
    sizes = np.array(
        [(b.rows.stop - b.rows.start) * corpus.scenes[b.scene].shape[2] for b in blocks]
    )
    rounds = min(max(len(blocks) // (16 * len(threads)), 1), MOST_ROUNDS)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum() * rounds % 1
    owners = np.searchsorted(np.cumsum(threads) / sum(threads), middles)
    return [[blocks[i] for i in np.flatnonzero(owners == owner)] for owner in range(len(threads))]


class _Lost(Exception):
    """A worker went, and its shards with it."""


class ClusterPixels:
    """Fixed-point sums do not depend on who holds what, so the blocks can be dealt anew at will.

    `loading` gives the function of a station that loads some blocks.
    """

    def __init__(
        self, crew: Crew, corpus: Corpus, loading: Callable[[list[Block]], Callable[..., Extent]]
    ) -> None:
        self._crew, self._corpus, self._loading = crew, corpus, loading
        self._holders: list[Member] = []
        self._dealt_to: list[Member] = []
        self.extent: Extent = self._persisting(self._load)
        self._scales = self.extent.scales()

    def sums(self, weights: Array) -> Array:
        return self._persisting(lambda: self._totals(weights)) * units_of(self._scales)

    def unload(self) -> None:
        with suppress(_Lost):
            list(self._ask(dict.fromkeys(self._dealt_to, message(methodcaller("unload")))))

    def _persisting(self, step: Callable[[], Any]) -> Any:
        for _ in range(MOST_LOSSES):
            try:
                return step()
            except _Lost:
                self._holders = []
        raise kept_dying()

    def _totals(self, weights: Array) -> Array:
        members = self._crew.members()
        threads, used = (sum(each.threads for each in group) for group in (members, self._dealt_to))
        grown = threads >= WORTH_RELOADING * used and len(self._holders) < len(self._corpus.blocks)
        if grown or not self._holders or not set(self._holders) <= set(members):
            log.info("Dealing the pixels anew; Dask workers: %d", len(members))
            if self._load().count != self.extent.count:
                raise InputError("a cube changed during training. Run this again.")
        sent = message(methodcaller("totals", weights, self._scales))
        return reduce(add, (part for _, part in self._ask(dict.fromkeys(self._holders, sent))))

    def _load(self) -> Extent:
        self._dealt_to = members = self._crew.members()
        shares = deal(self._corpus, [member.threads for member in members])
        requests = {
            member: message(self._loading(blocks) if blocks else methodcaller("unload"))
            for member, blocks in zip(members, shares, strict=True)
        }
        extents = {member: extent for member, extent in self._ask(requests) if extent}
        self._holders = [member for member, extent in extents.items() if extent.count]
        return reduce(add, extents.values())

    def _ask(self, requests: dict[Member, bytes]) -> Iterator[tuple[Member, Any]]:
        """Yield answers as they come. All are awaited, so that no call overtakes an earlier one."""
        calls, lost = {self._crew.send(*request) for request in requests.items()}, False
        while calls:
            for call, reply in self._crew.ended(calls).items():
                calls.remove(call)
                if reply is None:
                    lost = True
                elif isinstance(reply.value, SomrpmError):
                    raise reply.value
                else:
                    yield call.member, reply.value
        if lost:
            raise _Lost
