"""Train another SOM library, and print its seconds as JSON. Runs in the peers' Python.

Usage: peer.py NAME PIXELS.npy SIZE EPOCHS ROWS

`seconds` is the time of EPOCHS epochs on ROWS of the pixels, and `first` that of one epoch; the
difference tells set-up from epochs. Imports and loading are not timed. Radii are as published.
"""

import json
import sys
import time

import numpy as np


def fastersom(pixels, size, epochs):
    from fastersom import SOM

    SOM(size, size, epochs, 0.2 * size, 0.05 * size, "sample", random_state=0, device="cpu").fit(
        pixels
    )


def minisom(pixels, size, epochs):
    from minisom import MiniSom

    som = MiniSom(size, size, pixels.shape[1], sigma=0.2 * size, random_seed=0)
    som.random_weights_init(pixels)
    som.train(pixels, epochs * len(pixels), random_order=True)


def product(pixels, size, epochs):
    """The dense limit: nothing but pixels times weights."""
    weights = pixels[: size * size].T.copy()
    for _ in range(epochs):
        for start in range(0, len(pixels), 8192):
            pixels[start : start + 8192] @ weights


def main():
    name, path, size, epochs, rows = *sys.argv[1:3], *map(int, sys.argv[3:])
    train = {peer.__name__: peer for peer in (fastersom, minisom, product)}[name.lower()]
    whole = np.load(path, mmap_mode="r")
    pixels = np.array(whole[:: len(whole) // rows][:rows])
    train(pixels[: size * size + 100], size, 2)  # imports, and warms up
    seconds = []
    for count in (1, epochs):
        started = time.perf_counter()
        train(pixels, size, count)
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"first": seconds[0], "seconds": seconds[1]}))


if __name__ == "__main__":
    main()
