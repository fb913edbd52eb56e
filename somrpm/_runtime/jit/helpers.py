"""Processes that compile kernels into the cache on idle cores, before this one needs them.

Threads could not do it, since numba and LLVM each compile under one lock. Nothing depends on a
helper: what it has not finished, this process compiles itself.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

type Task = Callable[[], object]  # it can be pickled, and calls kernels on a little data

_PROGRAM = f"import {__name__} as helpers; helpers._work()"
_lock = threading.Lock()
_waiting: list[Sequence[Task]] = []
_running: list[subprocess.Popen[bytes]] = []


@contextmanager
def compiling_ahead(tasks: Sequence[Task], processes: int) -> Iterator[None]:
    """Share out the tasks if a kernel is missing from the cache. No helper outlives the block."""
    _waiting[:] = [tasks[first::processes] for first in range(min(processes, len(tasks)))]
    try:
        yield
    finally:
        with _lock:
            _waiting.clear()
            while _running:
                with _running.pop() as helper:
                    helper.kill()


def start() -> None:
    with _lock:
        while _waiting:
            tasks = _waiting.pop(0)
            with suppress(OSError):  # such as a limit on processes
                helper = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM], bufsize=0, stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )  # fmt: skip
                _running.append(helper)
                pickle.dump(tasks, helper.stdin)  # type: ignore[arg-type]


def _work() -> None:
    # On Windows, loading a library would hang while a thread waits on standard input itself.
    parent = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def end_with_parent() -> None:
        parent.read()  # the pipe closes however the parent ends
        os._exit(0)

    gc.set_threshold(250_000)
    try:
        tasks = pickle.load(parent)
        threading.Thread(target=end_with_parent).start()
        for task in tasks:
            task()
    finally:
        os._exit(0)
