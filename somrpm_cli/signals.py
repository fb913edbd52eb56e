"""A quick and tidy end when the job is told to stop."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_last_acts: list[Callable[[], object]] = []
_held_signals: list[list[int]] = []


@contextmanager
def on_stop(act: Callable[[], object]) -> Iterator[None]:
    """Run `act` if SIGINT or SIGTERM ends the process inside this block."""
    _last_acts.append(act)
    try:
        yield
    finally:
        _last_acts.remove(act)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off SIGINT and SIGTERM until a short block has ended."""
    _held_signals.append([])
    try:
        yield
    finally:
        for number in _held_signals.pop():
            _receive(number, None)


def stop_on_signals() -> None:
    signal.signal(signal.SIGINT, _receive)
    signal.signal(signal.SIGTERM, _receive)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, _receive)
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _receive)


def _receive(number: int, frame: object) -> None:
    if _held_signals:
        _held_signals[-1].append(number)
    else:
        _stop(number)


def _stop(number: int) -> NoReturn:
    # An exception would wait for busy threads, and the compiler's callbacks can swallow one.
    _held_signals.append([])
    try:
        for act in reversed(_last_acts):
            with suppress(Exception):
                act()
        os.write(2, b"Interrupted.\n" if number == signal.SIGINT else b"Terminated.\n")
    finally:
        os._exit(128 + number)
