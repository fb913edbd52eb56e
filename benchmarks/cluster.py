"""What Dask adds to an epoch, on real workers on loopback: python benchmarks/cluster.py

Each worker holds only a few pixels, so nearly all the difference from one process is messages.
The processor time of the client and of the scheduler is what grows with the number of workers.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from somrpm._runtime.limits import Resources
from somrpm.cleaning import clean_dataset
from somrpm.config.schema import Config
from somrpm.config.text import changed, changes_in
from somrpm.engine import open_backend
from somrpm.engine.scene import open_scenes
from somrpm.som.search.planner import Planner

sys.path.append(str(Path(__file__).parents[1] / "tests" / "scale"))
from dask_cluster import Cluster

SHAPES = [(6, 200), (16, 200), (20, 963)]  # neurons a side, and bands
WORKERS = (1, 2, 4)
EPOCHS = 40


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


def main():
    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        alone = np.array([epoch_seconds(cluster, *shape, None) for shape in SHAPES])
        names = [f"{n} x {n}, {bands} bands ({8e-6 * n * n * bands:.2f} MB)" for n, bands in SHAPES]
        print("Milliseconds an epoch, beyond one process / client's processor / scheduler's\n")
        print("| Workers |", " | ".join(names), "|\n" + "|---" * (len(SHAPES) + 1) + "|")
        for workers, more in zip(WORKERS, np.diff([0, *WORKERS]), strict=True):
            cluster.add_workers(*[1] * more)
            spread = [epoch_seconds(cluster, *shape, cluster.address) for shape in SHAPES]
            extra = 1e3 * (spread - alone * [1, 0, 0])
            cells = [" / ".join(f"{each:.1f}" for each in case) for case in extra]
            print(f"| {workers} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
