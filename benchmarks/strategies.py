"""Compare the strategy that the planner chooses with each one forced, over a grid of shapes."""

import argparse
import itertools
import sys
import time

import numpy as np
from harness import print_header, print_row, scene
from threadpoolctl import threadpool_limits

from somrpm_cli.config.schema import SomConfig
from somrpm_cli.shards.local import LocalPixels, Room
from somrpm_cli.som.batch import train_batch
from somrpm_cli.som.fixed_point import scales_for
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.sparse import SparseRows
from somrpm_cli.som.search.strategy import Planner
from somrpm_cli.som.start import start_weights

TARGET = 1.3
GIVE_UP = 1.5  # times the chosen strategy's seconds
KINDS = ("airborne", "noise", "sims", "poisson")


def make_pixels(kind, count, bands):
    if kind == "airborne":  # the sample's bands, interpolated to any number, with fresh noise
        pixels = np.load(scene(kind, f"{count // 500},500,0")).reshape(count, -1).astype(np.float32)
        mixing = np.array(
            [np.interp(np.linspace(0, 199, bands), np.arange(200), row) for row in np.eye(200)],
            np.float32,
        )
        return pixels @ mixing + 20 * np.random.default_rng(0).standard_normal(
            (count, bands), np.float32
        )
    path = scene("noise" if kind == "noise" else "sims", f"{count // 500},500,{bands}")
    pixels = np.load(path).reshape(count, bands).astype(np.float32)
    return pixels / np.sqrt(pixels.mean(axis=0) + 1e-9) if kind == "poisson" else pixels


def seconds_of(pixels, start, config, threads, storage=None, head=None, limit=np.inf):
    scales, started = scales_for(len(pixels), np.abs(pixels).max(axis=0)), time.perf_counter()
    planner = Planner(pixels[:: len(pixels) // 2000], storage, head)
    parts = [planner.storage.of(part) for part in np.array_split(pixels, pixels.size // 2**23 + 1)]
    held = LocalPixels(parts, scales, planner, len(start), Room(threads, np.empty))
    for _ in train_batch(held, start, config):
        if time.perf_counter() - started > limit:
            return np.inf
    return time.perf_counter() - started


def compare(pixels, size, options):
    config = SomConfig(size=size, epochs=options.epochs)
    start = start_weights(pixels[:: len(pixels) // 2000], config, 0, 1)
    chosen = seconds_of(pixels, start, config, options.threads)
    storages = [DenseRows] + [SparseRows] * bool(
        np.count_nonzero(pixels[::97]) < 0.6 * pixels[::97].size
    )
    heads = [head for head in (0, 8, 16, 32, 64) if head < min(start.shape)]
    forced = {
        (storage, head): seconds_of(
            pixels, start, config, options.threads, storage, head, GIVE_UP * chosen
        )
        for storage, head in itertools.product(storages, heads)
    }
    best = min(forced, key=forced.get)
    chosen = min(chosen, seconds_of(pixels, start, config, options.threads))
    rival = min(
        forced[best], seconds_of(pixels, start, config, options.threads, *best, GIVE_UP * chosen)
    )
    return chosen, rival, f"{best[0].__name__[:-4].lower()}, {best[1] or 'whole'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--bands", nargs="+", type=int, default=[8, 200, 2000])
    parser.add_argument("--sizes", nargs="+", type=int, default=[4, 16, 64])
    parser.add_argument("--pixels", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--most", type=float, default=1e11, help="pixels x bands x neurons")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    threadpool_limits(1)
    small, config = make_pixels("sims", 2000, 64), SomConfig(size=4, epochs=2)
    for storage, head in itertools.product((DenseRows, SparseRows), (0, 8)):  # compiles
        seconds_of(small, small[:16].astype(float), config, 1, storage, head)
    print_header("Kind", "Pixels", "Bands", "Neurons", "Chosen (s)", "Best forced", "Ratio")
    ratios = []
    for kind, count, bands in itertools.product(options.kinds, options.pixels, options.bands):
        pixels = make_pixels(kind, count, bands)
        for size in (size for size in options.sizes if pixels.size * size**2 <= options.most):
            chosen, rival, name = compare(pixels, size, options)
            ratios.append(max(chosen / rival, 0 if np.isfinite(rival) else 1 / GIVE_UP))
            shown = (
                (name, f"{ratios[-1]:.2f}") if np.isfinite(rival) else ("", f"< {ratios[-1]:.2f}")
            )
            print_row(kind, count, bands, size**2, f"{chosen:.3f}", *shown)
    print(f"\n{len(ratios)} shapes: median {np.median(ratios):.2f}, worst {max(ratios):.2f}")
    sys.exit(f"The target of {TARGET} was missed." if max(ratios) > TARGET else 0)


if __name__ == "__main__":
    main()
