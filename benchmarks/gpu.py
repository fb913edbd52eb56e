"""Time training on a CUDA GPU beside fastersom: PYTHONPATH=. python benchmarks/gpu.py

Seconds from float32 pixels in host memory to weights in host memory: warm, medians of three.
It needs only NumPy, numba, SciPy, CuPy and fastersom.
"""

import argparse
import shutil
import statistics
import timeit
from functools import partial
from types import SimpleNamespace

import numpy as np
import scenes
from harness import Target, attempt, print_header, print_row, run_tables

from somrpm._runtime.limits import default_threads
from somrpm._runtime.threads import map_in_order, use_threads
from somrpm.preprocessing.statistics import value_range
from somrpm.som.batch import train_batch
from somrpm.som.search.accumulator import scales_for
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.planner import Planner

AVERAGED = 6  # the first rows, over which the geometric mean goes
MEAN_LEAD, EACH_LEAD = Target("at least", 3), Target("at least", 1)


def cases():
    def pixels(rows):
        return np.concatenate(list(rows)).astype(np.float32)

    random = np.random.default_rng(0)
    airborne = pixels(scenes.airborne(scenes.SHAPES["airborne"], random))
    sims = pixels(scenes.sims(scenes.SHAPES["sims"], random))
    poisson = sims / np.sqrt(np.maximum(sims.mean(axis=0), 1e-9))
    for name, scene in {"airborne": airborne, "sims": sims, "sims, poisson": poisson}.items():
        yield from ((name, scene, size, 100) for size in (6, 20))
    yield "airborne", airborne, 50, 100
    yield "480,000 x 34", random.random((480_000, 34), np.float32), 30, 10
    centered = airborne - airborne.mean(axis=0)
    components = centered @ np.linalg.svd(centered[::100], full_matrices=False)[2][:32].T
    for count in (4, 12, 32):
        yield f"airborne, {count} components", components[:, :count].copy(), 24, 100


def train(pixels, size, epochs):
    """Start from pixels, as fastersom does. Return the weights, and the pixels on the GPU."""
    from somrpm.som.cuda.pixels import GpuPixels, Store

    threads, neurons = default_threads(), size**2
    config = SimpleNamespace(
        size=size, epochs=epochs, topology="hexagonal", neighborhood="gaussian",
        sigma_max=0.2, sigma_min=0.05, sigma_decay="cosine",
    )  # fmt: skip
    store = Store(*pixels.shape, neurons, np.empty)

    def load(block):
        store.add(block)
        return value_range(block)

    with use_threads(threads):
        ranges = list(map_in_order(load, np.array_split(pixels, threads)))
    scales = scales_for(len(pixels), np.abs(ranges).max(axis=(0, 1)))
    held = GpuPixels(store, scales, neurons)
    start = pixels[np.random.default_rng(0).integers(len(pixels), size=neurons)].astype(float)
    *_, weights = train_batch(held, start, config)
    return weights.get(), held


def train_peer(pixels, size, epochs):
    from fastersom import SOM

    return SOM(size, size, epochs, random_state=0, device="cuda").fit(pixels).weights_


def check(pixels, weights, held):
    bmu = BmuSearch(weights, Planner(pixels), len(pixels)).find(pixels).bmu
    hits = held.totals(weights).get()[:-1, -1]
    np.testing.assert_array_equal(hits, np.bincount(bmu, minlength=len(weights)))


def seconds(run):
    return statistics.median(timeit.repeat(run, number=1, repeat=4)[1:])


def judge(leads):
    least, mean = np.min(leads), np.exp(np.log(leads[:AVERAGED]).mean())
    for name, lead, target in (
        (f"Geometric mean of the first {AVERAGED}", mean, MEAN_LEAD),
        ("Least lead", least, EACH_LEAD),
    ):
        print_row(name, "", "", "", "", f"**{lead:.1f}x** ({target.check(name, lead)})")


def gpu(options):
    if not shutil.which("nvidia-smi"):  # it comes with the driver
        print("\nSkipped: training on a GPU, as this machine has none.")
        return
    import cupy

    device = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print_header(f"Scene, on {device}", "Map", "Epochs", "somrpm (s)", "fastersom (s)", "Lead")
    leads = []
    for name, pixels, size, epochs in cases():
        check(pixels, *train(pixels, size, epochs))
        ours, peer = seconds(partial(train, pixels, size, epochs)), np.nan
        with attempt(f"fastersom on {name}"):
            peer = seconds(partial(train_peer, pixels, size, epochs))
        leads.append(peer / ours)
        print_row(
            name, f"{size} x {size}", epochs, f"{ours:.3f}", f"{peer:.3f}", f"{leads[-1]:.1f}x"
        )
    judge(leads)


if __name__ == "__main__":
    run_tables(argparse.ArgumentParser(description=__doc__), gpu)
