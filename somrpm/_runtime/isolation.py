"""Process-wide settings that a call needs while it runs, and puts back when it ends."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

# Laboratory images have no place on a map. Unconverged ICA components are still white, and span
# the same space, so that no distance changes.
EXPECTED_WARNINGS = (
    "Dataset has no geotransform|The given matrix is equal to Affine|FastICA did not converge"
)


def shared_setting(
    setting: Callable[[], AbstractContextManager[Any]],
) -> Callable[[], AbstractContextManager[None]]:
    """Make a context safe for threads: the first to enter applies it, and the last undoes it."""
    lock, stack, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return use


@shared_setting
@contextmanager
def own_warning_filters() -> Iterator[None]:
    """Hide the warnings that we expect, and discard any filters that imports add meanwhile."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", EXPECTED_WARNINGS)
        yield


@shared_setting
@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread.

    BLAS rounds differently on another number of threads. Only loaded libraries are limited.
    """
    from threadpoolctl import OpenBLASController, threadpool_limits

    with threadpool_limits(1, "blas"):
        try:
            yield
        finally:  # only the thread that set a limit may lift it, and another may be the last here
            OpenBLASController.clear_controlling_thread(force=True)
