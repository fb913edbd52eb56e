"""Sharing work among threads."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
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
        """Have it go with this thread's next `Helpers`.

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


class Helpers:
    """Starts work(1) to work(wanted - 1) on some of `threads`. work(0) is left to the caller."""

    def __init__(self, work: Callable[[int], object], threads: int, wanted: int) -> None:
        while wanted > 1 and _own.errands:
            _pool(threads - 1).submit(_own.errands.pop().result)
        self._calls = [_pool(threads - 1).submit(work, number) for number in range(1, wanted)]

    def call_off(self) -> list[Future[object]]:
        """Stop those that have not begun, and return the others."""
        return [call for call in self._calls if not call.cancel()]

    def wait(self) -> None:
        _own.bell += 1
        for call in self.call_off():
            call.result()


def share_out(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map on threads, with results in any order. This thread takes part: it is already awake."""
    if min(threads, len(items)) == 1:
        return list(map(function, items))
    left, results = iter(items), list[R]()

    def work(_: int) -> None:
        for item in left:
            results.append(function(item))

    helpers = Helpers(work, threads, min(threads, len(items)))
    _own.bell += 1
    work(0)
    helpers.wait()
    return results
