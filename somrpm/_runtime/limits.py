"""What the job was given: threads and memory."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from somrpm._runtime.address_space import check_room_to_start, threads_that_fit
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
        check_room_to_start(computing=True)
        return Resources(
            threads_that_fit(int(threads or default_threads())),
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
    """Return the first number of a list such as 4,2 or 72(x2),36, or else 0."""
    match = re.match(r"\s*(\d{1,15})\s*(?:[,(]|$)", os.environ.get(name, ""))
    return int(match[1]) if match else 0


def _slurm_bytes(name: str) -> int:
    """Slurm sets a bare number of megabytes. A script may have put in a size with a unit."""
    with suppress(ConfigError):
        return _environment_number(name) << 20 or parse_size(os.environ.get(name))
    return 0


def _slurm_share(name: str) -> int:
    """Return this process's part of a count for the node: the tasks of an `srun` divide it."""
    return math.ceil(_environment_number(name) / max(1, _step_tasks()))


def _step_tasks() -> int:
    """Return how many tasks `srun` has started on this node. Outside of it, that is 0."""
    listed = re.findall(
        r"(\d{1,6})(?:\(x(\d{1,6})\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    )
    by_node = [int(tasks) for tasks, nodes in listed for _ in range(int(nodes or 1))]
    return by_node[min(_environment_number("SLURM_NODEID"), len(by_node) - 1)] if by_node else 0


def _slurm_cpus() -> int:
    """Return the CPUs granted to this process, or 0. The first is set only if it was asked for."""
    return (
        _environment_number("SLURM_CPUS_PER_TASK")
        or _slurm_share("SLURM_CPUS_ON_NODE")
        or _slurm_share("SLURM_JOB_CPUS_PER_NODE")
    )


def _cores() -> int:
    return os.process_cpu_count() or 1


def default_threads() -> int:
    quotas = list(_cgroup_values("", "cpu.max"))
    version_1 = (_cgroup_values("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    quotas += [quota + period for quota, period in zip(*version_1, strict=False)]
    limits = [_cores(), *(math.ceil(quota / period) for quota, period in quotas)]
    limits += _slurm_cpus(), _environment_number("OMP_NUM_THREADS")
    return min(limit for limit in limits if limit > 0)


def default_memory() -> int:
    import psutil

    limits = [
        psutil.virtual_memory().available,
        _slurm_bytes("SLURM_MEM_PER_NODE"),
        _slurm_bytes("SLURM_MEM_PER_CPU") * (_slurm_cpus() or _cores()),
        _slurm_bytes("SLURM_MEM_PER_GPU") * _slurm_share("SLURM_GPUS_ON_NODE"),
    ]
    for controller, name in (("", "memory.max"), ("memory", "memory.limit_in_bytes")):
        limits += [values[0] for values in _cgroup_values(controller, name)]
    return min(limit for limit in limits if limit > 0)


def own_memory() -> int:
    """Return the bytes that count towards the limit now: all but mapped pages of files."""
    import psutil

    memory = psutil.Process().memory_info()
    if sys.platform == "win32":  # its private bytes include those that were never touched
        return int(min(memory.rss, memory.private))
    return int(memory.rss - getattr(memory, "shared", 0))
