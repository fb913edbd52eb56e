"""Train another SOM library, and print its time and error as JSON. Runs in the peers' Python.

Usage: peer.py NAME PIXELS.npy SIZE EPOCHS THREADS ROWS

The time is that of EPOCHS epochs on the first ROWS pixels, and `first` that of one epoch; the
difference tells set-up from epochs. Imports and loading are not timed. Radii are as published.
"""

import json
import sys
import time

import numpy as np


def fastersom(pixels, size, epochs, threads):
    import fastersom
    import torch

    torch.set_num_threads(threads)
    som = fastersom.SOM(
        size, size, epochs, 0.2 * size, 0.05 * size, "sample", random_state=0, device="cpu"
    )
    return np.asarray(som.fit(pixels).weights_)


def xpysom(pixels, size, epochs, threads):
    from xpysom import XPySom

    som = XPySom(
        size, size, pixels.shape[1], sigma=0.2 * size, sigmaN=0.05 * size, xp=np, random_seed=0
    )
    som.random_weights_init(pixels)
    som.train(pixels, epochs)
    return som.get_weights()


def somoclu(pixels, size, epochs, threads):
    from somoclu import Somoclu

    som = Somoclu(
        size,
        size,
        maptype="toroid",
        initialcodebook=pixels[: size * size].copy(),
        compactsupport=False,
    )
    som.train(pixels, epochs, radius0=max(0.4 * size, 1), radiusN=max(0.1 * size, 1))
    return som.codebook


def minisom(pixels, size, epochs, threads):
    from minisom import MiniSom

    som = MiniSom(size, size, pixels.shape[1], sigma=0.2 * size, random_seed=0)
    som.random_weights_init(pixels)
    som.train(pixels, epochs * len(pixels), random_order=True)
    return som.get_weights()


def product(pixels, size, epochs, threads):
    """The dense limit: nothing but pixels times weights."""
    weights = pixels[: size * size].T.copy()
    for _ in range(epochs):
        for start in range(0, len(pixels), 8192):
            pixels[start : start + 8192] @ weights


def quantization_error(pixels, weights):
    mean = pixels.mean(axis=0, dtype=float)
    pixels, weights = pixels - mean, weights.reshape(-1, len(mean)) - mean
    nearest = ((weights**2).sum(axis=1) - 2 * pixels @ weights.T).argmin(axis=1)
    return float(np.linalg.norm(pixels - weights[nearest], axis=1).mean())


def main():
    name, path, size, epochs, threads, rows = *sys.argv[1:3], *map(int, sys.argv[3:])
    train = {peer.__name__: peer for peer in (fastersom, xpysom, somoclu, minisom, product)}[name]
    whole = np.load(path, mmap_mode="r")
    pixels = np.array(whole[:: len(whole) // rows][:rows])
    train(pixels[: size * size + 100], size, 2, threads)  # imports, and warms up
    seconds = []
    for count in (1, epochs):
        started = time.perf_counter()
        weights = train(pixels, size, count, threads)
        seconds.append(time.perf_counter() - started)
    error = (
        None if weights is None else quantization_error(whole[:: len(whole) // 4096 + 1], weights)
    )
    print(json.dumps({"first": seconds[0], "seconds": seconds[1], "error": error}))


if __name__ == "__main__":
    main()
