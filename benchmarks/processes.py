"""Time whole processes: somrpm's commands, and the peers in their own environment."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil
from harness import ROOT, WORK

from somrpm._runtime.limits import default_threads

OUT = WORK / "out"
SOMRPM = Path(sys.executable).with_name("somrpm")
PEERS = ROOT / ".venv-peers" / "bin" / "python"
PEER_PICTURE = Path(__file__).with_name("peer_picture.py")
PUBLISHED = ("-c", "published")  # raw pixels, which is what the other libraries train on
OUTPUTS = ("png", "similarity", "bmu", "distance", "neurons", "figures", "report", "model")


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float  # not counting mapped file pages
    stdout: str


def timed(*command, watched=False, limit=None, **variables):
    """Run a process with more environment variables, and stop it after `limit` seconds.

    Only a `watched` process has its peak measured, which blurs its time by up to 20 ms.
    """
    command = list(map(str, command))
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=log, env=os.environ | variables)
        try:
            peak = peak_bytes(process) if watched else 0
            process.wait(limit)
        finally:
            process.kill()
            process.wait()
        seconds = time.perf_counter() - started
        out.seek(0)
        log.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{log.read()}")
        return Finished(seconds, peak / 1e6, out.read())


def peak_bytes(process):
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = psutil.Process(process.pid).memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.02)
    return peak


def timed_peer(*arguments, threads=None, **options):
    """Run the peers' Python, on as many threads as somrpm takes."""
    count = str(threads or default_threads())
    limits = {f"{name}_NUM_THREADS": count for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
    return timed(PEERS, *arguments, **options, **limits)


def in_turns(repeats, *runs):
    """Return each run's median seconds, after one round to warm up.

    The runs take turns, so that a slow minute hits all alike.
    """
    rounds = [[run().seconds for run in runs] for _ in range(repeats + 1)][1:]
    return [median(column) for column in zip(*rounds, strict=True)]


def sets(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def only(*outputs):
    return sets({f"output.{name}": name in outputs for name in OUTPUTS})


def metrics(folder=OUT):
    return json.loads((folder / "metrics.json").read_text())
