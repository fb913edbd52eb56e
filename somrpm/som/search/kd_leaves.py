"""Split pixels into the leaves of a k-d tree, quickly rather than evenly."""

import numpy as np

from somrpm._runtime.jit import compact_kernel, kernel_part
from somrpm._typing import Array

SPLIT_SAMPLE = 16  # pixels, which show the widest band


def kd_leaves(pixels: Array, largest: int) -> tuple[Array, Array]:
    """Return an order of the pixels, and where each leaf of up to `largest` ends in it."""
    order, (spare, ends) = np.arange(len(pixels), dtype=np.uint32), np.empty((2, len(pixels)), "u4")
    count = _split(pixels, largest, order, spare, np.empty((2, pixels.shape[1]), np.float32), ends)
    return order, ends[:count]


@compact_kernel
def _split(
    pixels: Array, largest: int, order: Array, spare: Array, moments: Array, ends: Array
) -> int:
    """Split depth first. The ends of the nodes that wait are stacked at the back of `ends`."""
    start, stop, leaves, top = 0, len(order), 0, len(ends)
    while start < len(order):
        node = order[start:stop]
        if len(node) <= largest:
            ends[leaves], start, leaves = stop, stop, leaves + 1
            if top < len(ends):
                stop, top = int(ends[top]), top + 1
            continue
        band, mean = _widest(pixels, node, moments)
        low = high = np.uint64(0)
        for at in range(len(node)):  # with no branch, which would be mispredicted
            node[low] = spare[high] = pixel = node[at]
            above = pixels[pixel, band] > mean
            low, high = low + np.uint64(not above), high + np.uint64(above)
        for at in range(high):
            node[low + np.uint64(at)] = spare[at]
        top -= 1
        ends[top], stop = stop, start + (int(np.int64(low)) if low and high else len(node) // 2)
    return leaves


@kernel_part
def _widest(pixels: Array, node: Array, moments: Array) -> tuple[np.uint64, np.float32]:
    """Return the band that varies most among a few of a node's pixels, and their mean in it."""
    moments[:], first = 0, pixels[node[0]]
    for at in range(SPLIT_SAMPLE):
        spectrum = pixels[node[at * len(node) // SPLIT_SAMPLE]]
        for k in range(len(first)):
            apart = spectrum[k] - first[k]
            moments[0, k] += apart
            moments[1, k] += apart * apart
    band, most = 0, 0.0
    for k in range(len(first)):
        spread = moments[1, k] - moments[0, k] * moments[0, k] / SPLIT_SAMPLE
        if spread > most:
            band, most = k, spread
    return np.uint64(band), np.float32(first[band] + moments[0, band] / SPLIT_SAMPLE)
