"""What the benchmarks share: scenes, a fair environment, and timed processes."""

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

import numpy as np
import psutil

HERE = Path(__file__).parent
SAMPLE = HERE.parent / "sample_data" / "indian_pines.hdr"
WORK = Path(tempfile.gettempdir()) / "somrpm-bench"
SOMRPM = Path(sys.executable).with_name("somrpm")
PEERS = HERE.parent / ".venv-peers" / "bin" / "python"
PUBLISHED = ("-c", "published")  # raw pixels, which is what the other libraries train on
SLOWING = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float  # not counting mapped file pages
    stdout: str


def timed(*command, threads=None, watched=True, **variables):
    """Only a `watched` process has its peak measured, which takes time from one of its cores."""
    environment = {
        key: value for key, value in os.environ.items() if key not in SLOWING
    } | variables
    if threads:
        environment |= {
            f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")
        }
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=log, env=environment)
        while watched and process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(min(0.02, (time.perf_counter() - started) / 50))
        process.wait()
        seconds = time.perf_counter() - started
        out.seek(0), log.seek(0)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command, stderr=log.read())
        return Finished(seconds, peak / 1e6, out.read())


def in_turns(repeats, *measures):
    """Return the median of each measure, after one round to warm up."""
    rounds = [[measure() for measure in measures] for _ in range(repeats + 1)][1:]
    return [median(column) for column in zip(*rounds, strict=True)]


def sets(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def only(*outputs):
    names = ("png", "similarity", "bmu", "distance", "neurons", "figures", "report", "model")
    return sets({f"output.{name}": name in outputs for name in names})


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def scene(kind, shape=None, seed=0):
    """Return the path of a generated scene, or of the sample as .npy; make it if need be."""
    WORK.mkdir(exist_ok=True)
    source = WORK / "sample.npy"
    if not source.exists():
        np.save(source, np.fromfile(SAMPLE.with_suffix(".img"), "<u2").reshape(145, 145, 200))
    path = source if kind == "sample" else WORK / f"{kind}-{shape or 'usual'}-{seed}.npy"
    if not path.exists():
        options = ["--seed", seed, "--source", source, *(["--shape", shape] if shape else [])]
        timed(sys.executable, HERE / "scenes.py", kind, WORK / "new.npy", *options)
        (WORK / "new.npy").rename(path)
    return path


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
