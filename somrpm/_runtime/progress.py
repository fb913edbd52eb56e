"""How a job is going: progress on stderr, and the seconds that each stage has taken."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from somrpm._runtime.threads import sibling_count

log = logging.getLogger(__name__)


BAR_DELAY_SECONDS = 0.5
LINE_EVERY_SECONDS = 20


def track[T](items: Iterable[T], doing: str, total: int, done: int = 0) -> Iterator[T]:
    if sys.stderr and sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from tqdm import tqdm

        yield from tqdm(items, doing, total, leave=False, initial=done, delay=BAR_DELAY_SECONDS)
        return
    due = time.monotonic() + LINE_EVERY_SECONDS
    for count, item in enumerate(items, done + 1):
        yield item
        if time.monotonic() > due:
            log.info("%s: %d of %d", doing, count, total)
            due = time.monotonic() + LINE_EVERY_SECONDS


STAGES = ("read", "som", "rpm", "render")


@dataclass
class _Stopwatch:
    started: float = field(default_factory=time.perf_counter)
    running: str = ""  # the innermost stage of the calling thread
    laps: list[tuple[str, float]] = field(default_factory=list)


_stopwatch: ContextVar[_Stopwatch] = ContextVar("stopwatch")


def start_stopwatch() -> None:
    """From now on, collect the times of `stage`, on this thread and in its pool."""
    _stopwatch.set(_Stopwatch())


def seconds_by_stage() -> dict[str, float]:
    watch = _stopwatch.get()
    seconds = {name: sum(lap for of, lap in watch.laps if of == name) for name in STAGES}
    seconds["total"] = time.perf_counter() - watch.started
    return {name: round(max(value, 0.0), 4) for name, value in seconds.items()}


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Charge the time of a block to this stage, instead of to the one around it.

    On one of n threads that work side by side, a second counts as 1 / n seconds.
    """
    watch, threads = _stopwatch.get(_Stopwatch()), sibling_count()
    outer, started = watch.running, time.perf_counter()
    if threads == 1:
        watch.running = name
    try:
        yield
    finally:
        seconds = (time.perf_counter() - started) / threads
        watch.laps += (name, seconds), (outer, -seconds)
        if threads == 1:
            watch.running = outer
