"""What the job was given: threads and memory."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from somrpm.errors import ConfigError

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Resources:
    """Run-time options. None of them changes a result."""

    threads: int
    memory: int
    device: str = "cpu"
    scheduler: str | None = None

    @staticmethod
    def of(threads: Any, memory: Any, device: str, scheduler: Any) -> Resources:
        """Check what the caller asks for. None stands for what the job was given."""
        if not (threads is None or (isinstance(threads, Integral) and 1 <= int(threads) <= 4096)):
            raise ConfigError(f"`threads` must be a whole number from 1 to 4096, not {threads!r}.")
        if device not in ("cpu", "cuda"):
            raise ConfigError(f"`device` must be cpu or cuda, not {device!r}.")
        return Resources(
            int(threads or default_threads()),
            default_memory() if memory is None else parse_size(memory),
            device,
            None if scheduler is None else str(scheduler),
        )


def parse_size(size: Any) -> int:
    """Return the bytes in a number of bytes, or in a text such as 4G."""
    if isinstance(size, Real) and 0 <= float(size) < math.inf:
        return int(float(size))
    match = re.fullmatch(
        r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([KMGT])(?:I?B)?", str(size).strip().upper()
    )
    if match is None:
        raise ConfigError(f"{size!r} is not a size with a unit, such as 800M or 4G.")
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2])))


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


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    quotas = list(_cgroup_values("", "cpu.max"))
    version_1 = (_cgroup_values("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    quotas += [quota + period for quota, period in zip(*version_1, strict=False)]
    limits = [_cores(), *(math.ceil(quota / period) for quota, period in quotas)]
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
