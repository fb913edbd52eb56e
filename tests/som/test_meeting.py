"""Threads that come late or stay long change no sum."""

import itertools
import threading
import time
from dataclasses import replace

import numpy as np
import oracle
import pytest

from somrpm_cli.shards.local import LocalPixels, Room
from somrpm_cli.som.fixed_point import scales_for
from somrpm_cli.som.search import board
from somrpm_cli.som.search.planner import Planner
from somrpm_cli.som.search.span import Span

NEURONS, BANDS = 16, 14


class ChangingPlanner(Planner):
    """Its first two screens differ in width, and it then keeps the second."""

    def __init__(self, pixels):
        super().__init__(pixels)
        self._planners = [Planner(pixels, head=head) for head in (4, 12)]

    def plan(self, weights, job):
        if self._planners:
            self._last = self._planners.pop(0).plan(weights, replace(job, largest_head=12))
        return self._last


def searched_epochs(threads, planner_of=Planner, shards=1):
    """Yield after each epoch, having held its sums to the oracle."""
    random = np.random.default_rng(7)
    pixels = random.poisson(random.gamma(1, 3, (20_011, BANDS))).astype(np.float32)
    weights, planner = random.gamma(2, 2, (NEURONS, BANDS)), planner_of(pixels)
    rows = [planner.storage.of(part) for part in np.array_split(pixels, shards)]
    scales = scales_for(len(pixels), pixels.max(axis=0))
    held = LocalPixels(rows, scales, planner, NEURONS, Room(threads, np.empty))
    while True:
        weights = weights + random.normal(0, 0.2, weights.shape)
        members = oracle.ranking(pixels, weights)[:, 0] == np.arange(NEURONS)[:, None]
        expected = members @ np.column_stack([pixels, np.ones(len(pixels))])
        np.testing.assert_array_equal(held.sums(weights)[:, :], expected)
        yield


def test_a_helper_may_take_its_turn_epochs_late(monkeypatch):
    begun, go, done = (threading.Event() for _ in range(3))
    update = Span.update

    def late_update(self, orders, turn, *rest):
        if turn.thread == 0:
            assert begun.wait(60)
            return update(self, orders, turn, *rest)
        begun.set()
        go.wait(60)
        following = update(self, orders, turn, *rest)
        done.set()
        return following

    monkeypatch.setattr(Span, "update", late_update)
    epochs = searched_epochs(2, ChangingPlanner)
    next(epochs), next(epochs)
    assert not done.is_set()
    go.set()
    assert done.wait(60)
    next(epochs), next(epochs)


@pytest.mark.parametrize("patience", [0, 3, board.LONGEST_WAIT])
@pytest.mark.parametrize(("threads", "shards"), [(2, 1), (2, 5), (4, 3)])
def test_an_epoch_ends_with_its_last_pixel_however_long_threads_wait(
    monkeypatch, patience, threads, shards
):
    monkeypatch.setattr(board, "LONGEST_WAIT", patience)
    monkeypatch.setattr(board, "CORES", threads)
    assert len(list(itertools.islice(searched_epochs(threads, shards=shards), 7))) == 7


def test_the_caller_sleeps_until_a_slow_helper_has_handed_in_its_work():
    taken = threading.Event()

    def search(turn):
        if turn.thread == 0:
            assert taken.wait(60)
        else:
            taken.set()
            time.sleep(0.05)
            turn.tally[:] = 0, 10, 20, 30, 40
        return board.NO_SPAN

    assert board.search_spans(search, [10], threads=2) == (1, 2, 3, 4)
