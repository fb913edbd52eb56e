"""Progress on stderr: a bar on a terminal, and a plain line now and then in a batch log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

BAR_DELAY_SECONDS = 0.5
LINE_EVERY_SECONDS = 20


def track(items: Iterable[T], doing: str, total: int, done: int = 0) -> Iterator[T]:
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
