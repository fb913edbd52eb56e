"""Sharing work among threads."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar
from weakref import WeakSet

import numpy as np

from somrpm_cli.arrays import Array

T = TypeVar("T")
R = TypeVar("R")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "somrpm")


def map_in_order(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map on threads, with few results waiting. `function` must not itself use several threads."""
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_pool(threads).submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def beside(function: Callable[[], R], threads: int) -> Callable[[], R]:
    """Start `function` on a thread of `map_in_order`. Return what waits for its result."""
    if threads > 1:
        return _pool(threads).submit(function).result
    result = function()
    return lambda: result


def timed(function: Callable[[], R]) -> tuple[R, float]:
    """Also return the seconds for which this thread worked on it."""
    started = time.thread_time()
    return function(), time.thread_time() - started


def even_parts(count: int, longest: int) -> list[slice]:
    parts = -(-count // longest)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


class Errand(Generic[R]):
    """Work that is done once: by a helper if it is sent to one, or else when it is asked for."""

    def __init__(self, function: Callable[[], R]) -> None:
        self._function: Callable[[], R] | None = function
        self._lock = threading.RLock()  # a signal's handler may ask for the result

    def send(self) -> Self:
        """Have it go with this thread's next `Helpers` or `start_errands`.

        Python's threads only hinder each other, so it is best done while the others are in kernels.
        """
        _own.errands.add(self)
        return self

    def result(self) -> R:
        with self._lock:
            if self._function is not None:
                self._result, self._function = self._function(), None
            return self._result


class _Own(threading.local):
    def __init__(self) -> None:
        self.errands: WeakSet[Errand[Any]] = WeakSet()
        self.bell = np.zeros(1, np.int64)


_own = _Own()


def own_bell() -> Array:
    """Return a count that this thread raises to call on helpers who wait for it in a kernel."""
    return _own.bell


@cache
def _inbox(helpers: int) -> SimpleQueue[Callable[[], object] | None]:
    """Return where so many threads look for work. A pool's futures are too slow for epochs."""
    inbox, started = SimpleQueue[Callable[[], object] | None](), list[threading.Thread]()

    def serve() -> None:
        for call in iter(inbox.get, None):
            with suppress(Exception):  # an errand that failed is done again when it is asked for
                call()
            del call

    @atexit.register
    def dismiss() -> None:
        """No kernel may be running when Python unloads it."""
        for _ in started:
            inbox.put(None)
        for helper in started:
            helper.join()

    for _ in range(helpers):
        helper = threading.Thread(target=serve, name="somrpm-helper", daemon=True)
        helper.start()
        started.append(helper)
    return inbox


def start_errands(threads: int) -> None:
    while threads > 1 and _own.errands:
        _inbox(threads - 1).put(_own.errands.pop().result)


class Helpers:
    """Starts work(1) to work(wanted - 1) on some of `threads`. work(0) is left to the caller."""

    def __init__(self, work: Callable[[int], object], threads: int, wanted: int) -> None:
        self._work, self._unclaimed, self._awaited = work, iter(range(1, wanted)), wanted - 1
        self._faults: SimpleQueue[BaseException | None] = SimpleQueue()
        if wanted > 1:
            start_errands(threads)
        for _ in range(1, wanted):
            _inbox(threads - 1).put(self._help)

    def _help(self) -> None:
        if number := next(self._unclaimed, 0):
            try:
                self._work(number)
            except BaseException as fault:
                self._faults.put(fault)
            else:
                self._faults.put(None)

    def call_off(self) -> None:
        """Stop those that have not begun."""
        self._awaited -= len(list(self._unclaimed))

    def wait(self) -> None:
        _own.bell[0] += 1
        self.call_off()
        for _ in range(self._awaited):
            if fault := self._faults.get():
                raise fault


def share_out(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map on threads, with results in any order. This thread takes part: it is already awake."""
    if min(threads, len(items)) == 1:
        return list(map(function, items))
    left, results = iter(items), list[R]()

    def work(_: int) -> None:
        for item in left:
            results.append(function(item))

    helpers = Helpers(work, threads, min(threads, len(items)))
    _own.bell[0] += 1
    work(0)
    helpers.wait()
    return results
