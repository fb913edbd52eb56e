"""Limits on address space (`ulimit -v` and `ulimit -d`), which some clusters set for every job.

OpenBLAS and LLVM end the process when they find no room, so a limit is checked beforehand.
"""

import sys
from typing import NamedTuple

from somrpm.errors import ResourceError

RESERVE = 128 << 20  # kept from large arrays, for libraries that are still to load or to allocate


class Kind(NamedTuple):
    """One kind of limit, and what counts towards it, in bytes as measured on Linux."""

    resource: str
    flag: str
    usage: str  # psutil's name for it
    to_open: int  # Python and a reader's libraries
    to_compute: int  # all libraries, and one thread
    per_thread: int  # a stack, BLAS buffers, and an arena of malloc


ADDRESSES = Kind("RLIMIT_AS", "-v", "vms", 200 << 20, 750 << 20, 128 << 20)
DATA = Kind("RLIMIT_DATA", "-d", "data", 100 << 20, 450 << 20, 64 << 20)


def _limits() -> dict[Kind, int]:
    if sys.platform != "linux":  # others have no such limits, or do not enforce them
        return {}
    import resource

    limits = {k: resource.getrlimit(getattr(resource, k.resource))[0] for k in (ADDRESSES, DATA)}
    return {kind: limit for kind, limit in limits.items() if limit != resource.RLIM_INFINITY}


def _too_low(kind: Kind, limit: int, need: str) -> ResourceError:
    return ResourceError(
        f"`ulimit {kind.flag} {limit >> 10}` leaves too little memory: {need}. "
        "Raise that limit, or ask for a job with more memory."
    )


def check_room_to_start(computing: bool) -> None:
    for kind, limit in _limits().items():
        if limit < (kind.to_compute if computing else kind.to_open):
            raise _too_low(kind, limit, f"the libraries alone take {kind.to_compute >> 10}")


def threads_that_fit(wanted: int) -> int:
    """Return how many threads fit under `ulimit`.

    Threads may take a third of the room that the libraries leave.
    """
    more = [(limit - k.to_compute) // (3 * k.per_thread) for k, limit in _limits().items()]
    return max(1, min([wanted, *(1 + count for count in more)]))


def _room(kind: Kind, limit: int) -> int:
    import psutil

    return limit - RESERVE - int(getattr(psutil.Process().memory_info(), kind.usage))


def bytes_that_fit(wanted: int) -> int:
    """Return how many of these bytes fit under `ulimit`.

    One user of memory may take half of the room that is left now.
    """
    return min([wanted, *(max(0, _room(*each) // 2) for each in _limits().items())])


def check_room_to_map(size: int) -> None:
    """Refuse to map a file that would not fit under `ulimit`.

    A mapped file takes address space, though it is no part of the data.
    """
    if (limit := _limits().get(ADDRESSES)) and size > _room(ADDRESSES, limit):
        raise _too_low(ADDRESSES, limit, "it must hold the pixels, even those in a scratch file")


def shortage_behind(error: Exception) -> ResourceError | None:
    """Return a ResourceError if a limit caused this error, as when a library cannot load."""
    signs = ("failed to map", "cannot allocate", "start new thread", "load shared object")
    text = f"{error} {error.__cause__} {error.__context__}".lower()
    if isinstance(error, MemoryError | SystemError) or any(sign in text for sign in signs):
        for kind, limit in _limits().items():
            return _too_low(kind, limit, "this job takes more")
        if "start new thread" in text:
            return ResourceError(
                "cannot start a thread. Lower `threads`, or raise the job's limit (ulimit -u)."
            )
    if isinstance(error, MemoryError):
        return ResourceError("out of memory. Give `memory` a limit that this job really has.")
    return None
