"""What the job was given: threads and memory."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")
R = TypeVar("R")

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Resources:
    """Run-time options. None of them changes a result."""

    threads: int
    memory: int
    device: str = "cpu"
    scheduler: str | None = None


def _cgroup_values(controller: str, name: str) -> Iterator[list[int]]:
    """Yield the numbers in one control file of our cgroup and of each of its parents."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controller in controllers.split(","):
                folder = Path(own.lstrip("/"))
                for level in (folder, *folder.parents):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        text = (CGROUP_ROOT / controllers / level / name).read_text()
                        yield [int(word) for word in text.split()]


def _environment_number(name: str) -> int:
    first = os.environ.get(name, "").split(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = list(_cgroup_values("", "cpu.max"))
    version_1 = (_cgroup_values("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    quotas += [quota + period for quota, period in zip(*version_1, strict=False)]
    limits = [cores or 1, *(math.ceil(quota / period) for quota, period in quotas)]
    limits += map(_environment_number, ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"))
    return min(limit for limit in limits if limit > 0)


def default_memory() -> int:
    import psutil

    per_cpu = _environment_number("SLURM_MEM_PER_CPU")
    limits = [
        psutil.virtual_memory().available,
        _environment_number("SLURM_MEM_PER_NODE") << 20,
        per_cpu * max(1, _environment_number("SLURM_CPUS_PER_TASK")) << 20,
    ]
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        limits += [values[0] for values in _cgroup_values(controller, name)]
    return min(limit for limit in limits if limit > 0)


def own_memory() -> int:
    """Return the bytes that count towards the limit now: all but mapped pages of files."""
    import psutil

    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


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


def even_parts(count: int, longest: int) -> list[slice]:
    parts = -(-count // longest)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


class Errand(Generic[R]):
    """Work that waits for this thread's next `share_out`, or else until it is asked for.

    Python's threads only hinder each other, so it is best done while the others are in kernels.
    """

    def __init__(self, function: Callable[[], R]) -> None:
        self._function: Callable[[], R] | None = function
        self._lock = threading.RLock()  # a signal's handler may ask for the result
        _waiting.errands.add(self)

    def result(self) -> R:
        with self._lock:
            if self._function is not None:
                self._result, self._function = self._function(), None
            return self._result


class _Waiting(threading.local):
    def __init__(self) -> None:
        self.errands: WeakSet[Errand[Any]] = WeakSet()


_waiting = _Waiting()


def share_out(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map on threads, with results in any order. This thread takes part: it is already awake."""
    if min(threads, len(items)) == 1:
        return list(map(function, items))
    left, results = iter(items), list[R]()

    def work() -> None:
        for item in left:
            results.append(function(item))

    while _waiting.errands:
        _pool(threads - 1).submit(_waiting.errands.pop().result)
    helpers = [_pool(threads - 1).submit(work) for _ in range(1, min(threads, len(items)))]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
