"""Time what Dask adds to an epoch, on real workers on loopback.

Each worker holds only a few pixels, so nearly all the difference from one process is messages.
The processor time of the job and of the scheduler is what grows with the number of workers.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness import Target, from_tests, print_header, print_row, run_tables

from somrpm._runtime.limits import Resources
from somrpm.cleaning import clean_dataset
from somrpm.config.schema import Config
from somrpm.config.text import changed, changes_in
from somrpm.engine import open_backend
from somrpm.engine.scene import open_scenes
from somrpm.som.search.planner import Planner

Cluster = from_tests("scale/dask_cluster").Cluster

SHAPES = [(16, 200), (20, 963)]  # neurons a side, and bands
WORKERS = (1, 4)
EPOCHS = 40
TARGET = Target("at most", 100, " ms")


def epoch_seconds(cluster, size, bands, scheduler):
    """Return the time on the clock, and the processor time of this process and the scheduler."""

    def clocks():
        served = sum(psutil.Process(cluster.scheduler.pid).cpu_times()[:2])
        return np.array([time.perf_counter(), time.process_time(), served])

    folder = cluster.folder
    random, cubes = np.random.default_rng(0), [folder / f"{n}.npy" for n in range(max(WORKERS))]
    for cube in cubes:
        np.save(cube, random.random((2, 4, bands), np.float32))
    config = changed(Config(), changes_in("published") | {"som.size": size})
    with (
        open_backend(Resources(1, 4 << 30, scheduler=scheduler)) as backend,
        backend.dataset(open_scenes(cubes, config.input), config) as dataset,
    ):
        cleaned, weights = clean_dataset(dataset), random.random((size**2, bands))
        planner = Planner(cleaned.sample)
        with backend.training_pixels(dataset, cleaned.reader, planner) as (pixels, _):
            for _ in range(6):  # the first epochs load the kernels
                pixels.sums(weights)
            started = clocks()
            for _ in range(EPOCHS):
                pixels.sums(weights)
            return (clocks() - started) / EPOCHS


def overhead(options):
    print_header(
        "Workers", "Map, bands", "Added to an epoch (ms)", "Target", "The job's CPU (ms)",
        "The scheduler's CPU (ms)",
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        alone = {shape: epoch_seconds(cluster, *shape, None)[0] for shape in SHAPES}
        for workers, more in zip(WORKERS, np.diff([0, *WORKERS]), strict=True):
            cluster.add_workers(*[1] * more)
            for size, bands in SHAPES:
                wall, *cpu = 1e3 * epoch_seconds(cluster, size, bands, cluster.address)
                added, name = wall - 1e3 * alone[size, bands], f"{size} x {size}, {bands}"
                target = TARGET.check(f"An epoch of {name} on {workers} workers", added)
                print_row(workers, name, f"{added:.1f}", target, *(f"{each:.1f}" for each in cpu))


if __name__ == "__main__":
    run_tables(argparse.ArgumentParser(description=__doc__), overhead)
