"""Arrays that live in a nameless temporary file, which the system removes however we end."""

import errno
import math
import mmap
import os
import shutil
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.address_space import check_room_to_map
from somrpm._typing import Array
from somrpm.errors import ResourceError

SMALLEST_ARENA = 1 << 24
HUGE_PAGE = 1 << 21

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_mappings_lock = threading.Lock()


def unmap_scratch_pages() -> None:
    """Leave all scratch pages to the system's cache, so that they no longer count as ours."""
    with _mappings_lock:
        mappings = list(_mappings)
    if sys.platform != "win32":  # which has no such advice
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


class Scratch:
    """Hands out zeroed arrays from one file under TMPDIR, made when first needed.

    Each mapping holds a file descriptor, so arrays share arenas that double in size. The file goes
    when this object and all of its arrays have gone.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._arena = np.empty(0, np.uint8)
        self._arena_start = 0
        self._used = 0
        self._lock = threading.Lock()

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            with self._lock:
                return self._reserve(size).view(dtype).reshape(shape)
        except OSError as error:
            raise ResourceError(
                f"cannot take {size / 2**20:,.0f} MiB more of scratch space in "
                f"{tempfile.tempdir or 'TMPDIR'}: {error.strerror}. Point TMPDIR at a larger disk."
            ) from error

    def _reserve(self, size: int) -> Array:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="somrpm-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        descriptor = self._file.fileno()
        pages = (size // mmap.ALLOCATIONGRANULARITY + 1) * mmap.ALLOCATIONGRANULARITY
        if self._used + pages > len(self._arena):
            start = self._arena_start + len(self._arena)
            length = max(pages + -pages % HUGE_PAGE, start, SMALLEST_ARENA)
            check_room_to_map(length)
            if sys.platform != "win32":  # there, only a new mapping may extend a mapped file
                os.ftruncate(descriptor, start + length)
            mapping = mmap.mmap(descriptor, length, offset=start)
            if sys.platform == "linux":
                with suppress(AttributeError, OSError):  # huge pages, if any, fill faster
                    mapping.madvise(mmap.MADV_HUGEPAGE)
            self._arena = np.frombuffer(mapping, np.uint8)
            with _mappings_lock:
                _mappings.add(mapping)
            self._arena_start, self._used = start, 0
        if hasattr(os, "posix_fallocate"):
            # On a full disk, writing to a huge page with a hole in it would kill us with SIGBUS.
            rest = -(self._used + pages) % HUGE_PAGE
            os.posix_fallocate(descriptor, self._arena_start + self._used, pages + rest)
        elif sys.platform != "win32" and shutil.disk_usage(tempfile.gettempdir()).free < pages:
            # macOS cannot reserve the space. Windows has done so in mapping it.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._used += pages
        return self._arena[self._used - pages :][:size]
