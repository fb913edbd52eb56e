"""How threads share spans of pixels out, and meet at the end without the GIL.

Each takes chunks from one span until that has none left, and then turns to the span with the most.
Once there is no such span, the caller waits for the last chunks and goes on to the next weights.
The helpers stay in the kernel until it is back in one itself: they would only fight it for the
GIL, and to fall asleep and be woken takes longer than they have to wait.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import kernel_part
from somrpm_cli.runtime import cores
from somrpm_cli.simd import add_shared, load_shared, pause, store_shared
from somrpm_cli.som.search.tiles import CACHE_LINE
from somrpm_cli.threads import Helpers, own_bell

LINE = CACHE_LINE // 8  # counts; threads on different spans must not write to the same one
LONGEST_WAIT = 50_000  # pauses: a millisecond or two, after which a thread sleeps instead
CORES = cores()  # with more threads, one that waits would keep another from its work
NO_SPAN = -1


class Effort(NamedTuple):
    """Counts of the work that a search took."""

    panels: float  # each for one pixel
    pair_tests: float
    doubts: float  # pixels whose spectra had to be fetched
    distances: float


class Turn(NamedTuple):
    """One thread's call of the kernel. The arrays are int64, and all threads share them."""

    span: int
    thread: int  # 0 is the caller
    untaken: Array  # (spans, LINE): first in each row, the pixels that no thread has taken on
    tally: Array  # the pixels that are not yet done, and then the `Effort`
    bell: Array
    round: int  # what the bell counts while these spans are searched
    patience: int  # in pauses


def search_spans(search: Callable[[Turn], int], pixels: list[int], threads: int) -> Effort:
    """Have `search` take turns on spans of so many `pixels`. Return the effort for one pixel."""
    untaken, count = np.zeros((len(pixels), LINE), np.int64), sum(pixels)
    untaken[:, 0] = pixels
    tally, bell = np.array([count, 0, 0, 0, 0], np.int64), own_bell()
    board = untaken, tally, bell, bell.item() + 1, LONGEST_WAIT * (threads <= CORES)

    def take_turns(thread: int) -> None:
        span = thread % len(pixels)
        while span != NO_SPAN:
            span = search(Turn(span, thread, *board))

    helpers = Helpers(take_turns, threads, threads)
    take_turns(0)
    if tally[0]:
        helpers.wait()
    else:
        helpers.call_off()
    return Effort(*[total / (count or 1) for total in tally.tolist()[1:]])


@kernel_part
def begin_turn(turn: Turn) -> None:
    if turn.thread == 0:
        store_shared(turn.bell, 0, turn.round)


@kernel_part
def take(turn: Turn, pixels: int) -> int:
    """Take on up to so many pixels, and return how many the span had left before."""
    return int(add_shared(turn.untaken, turn.span * LINE, -pixels))


@kernel_part
def end_turn(turn: Turn, done: int, effort: tuple[int, int, int, int]) -> int:
    """Hand in the work on `done` pixels. Return the span to turn to, or wait and return NO_SPAN."""
    for index in range(len(effort)):
        add_shared(turn.tally, 1 + index, effort[index])
    add_shared(turn.tally, 0, -done)
    span, most = NO_SPAN, 0
    for other in range(len(turn.untaken)):
        left = load_shared(turn.untaken, other * LINE)
        if left > most:
            span, most = other, left
    if span == NO_SPAN:
        for _ in range(turn.patience):
            if _may_go(turn):
                break
            pause()
    return span


@kernel_part
def _may_go(turn: Turn) -> bool:
    if turn.thread:
        return bool(load_shared(turn.bell, 0) > turn.round)
    return bool(load_shared(turn.tally, 0) == 0)
