"""Compare the strategy that the planner chooses with each one forced, over a grid of shapes.

Every forced strategy runs once. The quickest and the planner's choice then run in turns, and
each counts with its least time. Short runs and ratios near the target get more turns.
"""

import argparse
import itertools
import time
from functools import partial

import numpy as np
import scenes
from harness import Target, print_header, print_row, run_tables
from threadpoolctl import threadpool_limits

from somrpm._runtime.threads import use_threads
from somrpm.config.schema import Config
from somrpm.config.text import changed, changes_in
from somrpm.engine.shards import SHARD_BYTES
from somrpm.som.batch import train_batch
from somrpm.som.init import initial_weights
from somrpm.som.search.accumulator import scales_for
from somrpm.som.search.dense import DenseRows
from somrpm.som.search.epochs import LocalPixels
from somrpm.som.search.planner import Planner
from somrpm.som.search.sparse import SparseRows

TARGET = Target("at most", 1.5)
GIVE_UP = 1.3  # times the quickest run so far
NEAR_TARGET, LEAST_SECONDS, MOST_TURNS = 1.15, 0.3, 12
MOST_VALUES = 1e8
FORCED_DIMENSIONS = (16, 0, 32, 8, 64)
# Counts are named with their number in a pixel, which sets the share of zeros.
KINDS = ("airborne", "minerals", "noise", "sims-30", "sims-1000", "poisson-150")
COLS = 250


def published(size, epochs):
    return changed(Config(), changes_in("published") | {"som.size": size, "som.epochs": epochs}).som


def make_pixels(kind, count, bands, seed):
    random, shape = np.random.default_rng(seed), (count // COLS, COLS, bands)
    if kind == "noise":
        return random.standard_normal((count, bands), np.float32)
    if kind == "minerals":  # many materials, so that the neurons need many components
        shares = random.dirichlet(np.full(40, 0.1), count).astype(np.float32)
        noise = 0.02 * random.standard_normal((count, bands), np.float32)
        return shares @ random.random((40, bands), np.float32) + noise
    if kind == "airborne":  # the sample's bands, interpolated to any number, with fresh noise
        pixels = np.vstack(list(scenes.airborne((*shape[:2], 200), random)))
        places = np.linspace(0, 199, bands)
        mixing = np.array([np.interp(places, np.arange(200), row) for row in np.eye(200)])
        noise = 20 * random.standard_normal((count, bands), np.float32)
        return pixels.astype(np.float32) @ mixing.astype(np.float32) + noise
    name, dose = kind.split("-")
    pixels = np.vstack(list(scenes.sims(shape, random, float(dose))), dtype=np.float32)
    return pixels / np.sqrt(pixels.mean(axis=0) + 1e-9) if name == "poisson" else pixels


def seconds_of(pixels, start, config, threads, storage=None, dimensions=None, limit=np.inf):
    scales = scales_for(len(pixels), np.maximum(pixels.max(axis=0), -pixels.min(axis=0)))
    started = time.perf_counter()
    planner = Planner(pixels[:: len(pixels) // 2000], storage, dimensions)
    parts = np.array_split(pixels, pixels.nbytes // SHARD_BYTES + 1)
    shards = [planner.storage.of(part) for part in parts]
    with use_threads(threads):
        for _ in train_batch(LocalPixels(shards, scales, planner, len(start)), start, config):
            if time.perf_counter() - started > limit:
                return np.inf
    return time.perf_counter() - started


def compare(pixels, size, options):
    """Return the time of the planner's choice over that of the quickest forced strategy."""
    config = published(size, options.epochs)
    start = initial_weights(pixels[:: len(pixels) // 2000], config, 0)
    measure = partial(seconds_of, pixels, start, config, options.threads)
    storages = [SparseRows] * bool(density(pixels) < 0.6) + [DenseRows]
    forced, chosen = {}, measure()
    for dimensions, storage in itertools.product(FORCED_DIMENSIONS, storages):
        if dimensions < min(start.shape):
            limit = GIVE_UP * min(chosen, *forced.values(), np.inf)
            forced[storage, dimensions] = measure(storage, dimensions, limit)
    best = min(forced, key=forced.get)
    rival = forced[best]
    if np.isinf(rival):  # all were given up, so each takes longer than this
        return 1 / GIVE_UP
    for turn in range(1, MOST_TURNS + 1):
        if turn * rival > LEAST_SECONDS and chosen / rival < NEAR_TARGET:
            break
        chosen, rival = min(chosen, measure()), min(rival, measure(*best))
    return chosen / rival


def density(pixels):
    return np.count_nonzero(pixels[::97]) / pixels[::97].size


def ratios_by_shape(kind, options):
    ratios = {}
    for count, bands in itertools.product(options.pixels, options.bands):
        sizes = [size for size in options.sizes if count * bands * size**2 <= options.most]
        if sizes and count * bands <= MOST_VALUES:
            pixels = make_pixels(kind, count, bands, options.seed)
            for size in sizes:
                ratios[f"{count:,} x {bands:,}; {size} x {size}"] = compare(pixels, size, options)
    return ratios


def strategies(options):
    threadpool_limits(1)
    small, config = make_pixels("sims-150", 2000, 64, 0), published(4, 6)
    for storage, dimensions in itertools.product((DenseRows, SparseRows), (0, 8)):  # compiles
        seconds_of(small, small[:16].astype(float), config, 1, storage, dimensions)
    print_header("Data", "Shapes", "Median", "Worst", "At pixels x bands; map", "Target")
    for kind in options.kinds:
        ratios = ratios_by_shape(kind, options)
        worst, median = max(ratios, key=ratios.get), np.median(list(ratios.values()))
        target = TARGET.check(f"The choice of strategy on {kind}, {worst}", ratios[worst])
        print_row(kind, len(ratios), f"{median:.2f}x", f"{ratios[worst]:.2f}x", worst, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=KINDS)
    parser.add_argument("--bands", nargs="+", type=int, default=[8, 200, 2000])
    parser.add_argument("--sizes", nargs="+", type=int, default=[4, 16, 64])
    parser.add_argument("--pixels", nargs="+", type=int, default=[5000, 50_000])
    parser.add_argument("--most", type=float, default=1e10, help="pixels x bands x neurons")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    run_tables(parser, strategies)
