"""One pool of threads, which all code inside a `use_threads` block shares."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

PART_VALUES = 1 << 16  # fits a core's cache; fixed, so that rounding does not depend on the threads


class _Pool(NamedTuple):
    executor: ThreadPoolExecutor | None  # None on the pool's own threads, so that they never wait
    size: int


_pool = ContextVar("pool", default=_Pool(None, 1))  # noqa: B039  (it is immutable)


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Let the functions below use `count` threads. Outside such a block they use the caller's."""
    executor = ThreadPoolExecutor(count, "somrpm")
    token = _pool.set(_Pool(executor if count > 1 else None, count))
    try:
        yield
    finally:
        _pool.reset(token)
        executor.shutdown(cancel_futures=True)


def thread_count() -> int:
    """Return how many threads the caller can spread work over."""
    executor, size = _pool.get()
    return size if executor else 1


def sibling_count() -> int:
    """Return the size of the pool if the caller is one of its threads, and otherwise 1."""
    executor, size = _pool.get()
    return 1 if executor else size


def submit[R](function: Callable[..., R], *arguments: Any) -> Future[R]:
    """Start a call on the pool, or make it at once if there is no pool."""
    executor, size = _pool.get()
    if executor is None:
        done = Future[R]()
        done.set_result(function(*arguments))
        return done
    context = copy_context()
    context.run(_pool.set, _Pool(None, size))
    return executor.submit(context.run, function, *arguments)


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `Executor.map`, but only a few results are ever waiting in memory."""
    pending, ahead = deque[Future[R]](), 2 * thread_count() if thread_count() > 1 else 0
    try:
        for item in items:
            pending.append(submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def run_on_threads[R](work: Callable[[int], R], count: int) -> list[R]:
    """Call work(0) here while the pool calls work(1) to work(count - 1).

    The calls should take their items from one queue: those that have not begun by the time that
    work(0) returns are cancelled. This has far less overhead than a future for each item.
    """
    others = [submit(work, number) for number in range(1, count)]
    return [work(0), *(future.result() for future in others if not future.cancel())]


def for_each[T](function: Callable[[T], object], items: Sequence[T]) -> None:
    """Call `function` on every item, in any order, for items that take well under a millisecond."""
    queue = iter(items)
    run_on_threads(lambda _: list(map(function, queue)), min(thread_count(), len(items)))


def even_parts(count: int, longest: int) -> list[slice]:
    parts = -(-count // longest)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def shrinking_ranges(
    lengths: Sequence[int], step: int, least: float, most: float
) -> Iterator[tuple[int, int, int]]:
    """Divide some arrays for a work queue. The ranges shrink, so that the threads end together.

    Yield an array's number, and a range in it that starts at a multiple of `step`.
    """
    left, threads = sum(lengths), thread_count()
    for number, length in enumerate(lengths):
        start = 0
        while start < length:
            wanted = min(max(left / (2 * threads), least), most)
            stop = min(start + math.ceil(wanted / step) * step, length)
            yield number, start, stop
            left, start = left - (stop - start), stop
