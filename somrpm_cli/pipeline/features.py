"""Pass over a scene and give its pixels' features, smoothed or not, a block at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.prepare.gate import Tally
from somrpm_cli.reduction.classifier import Extractor
from somrpm_cli.reduction.projection import Projection
from somrpm_cli.reduction.smoothing import RADIUS, mirrored, smooth
from somrpm_cli.shards.corpus import Block, Corpus, Feed
from somrpm_cli.shards.scene import Scene
from somrpm_cli.threads import map_in_order

Planes = Iterator[tuple[Block, Array]]


def places_in(places: Array, scene: Scene, block: Block, margin: int = 0) -> Array:
    """Pick those of some rising flat indices that lie in a block, and count them from its start."""
    _, rows, cols = scene.shape
    start, stop = ((block.z * rows + row) * cols for row in (block.rows.start, block.rows.stop))
    first, last = np.searchsorted(places, [start - margin * cols, stop + margin * cols])
    return places[first:last] - start


def scan_features(
    corpus: Corpus, feed: Feed, extractor: Extractor, finish: Callable[[Array], Array] = np.asarray,
    wanted: Array | None = None, tally: Tally | None = None,
) -> Iterator[tuple[Block, Array, Array]]:  # fmt: skip
    """Yield each block, the places of its valid pixels, and `finish` of their features.

    With `wanted`, only those pixels are given, and blocks far from all of them are not read.
    """
    (scene,), bandwidth = corpus.scenes, extractor.bandwidth

    def planes() -> Planes:
        project = partial(_project, feed, extractor.projection, wanted)
        for block, (plane, found) in corpus.map(project, "Mapping"):
            if tally is not None:
                tally.add(found)
            yield block, plane

    def finish_block(item: tuple[Block, Array]) -> tuple[Block, Array, Array]:
        block, window = item
        own = (window[RADIUS:-RADIUS] if bandwidth else window).reshape(-1, window.shape[2])
        if wanted is None:
            places = np.flatnonzero(~np.isnan(own[:, 0]))
        else:
            places = places_in(wanted, scene, block)
        features = smooth(window, places, bandwidth) if bandwidth else own[places]
        return block, places, finish(features)

    windows = _with_margins(planes(), scene.shape[1]) if bandwidth else planes()
    return map_in_order(finish_block, windows, corpus.threads)


def _project(
    feed: Feed, projection: Projection, wanted: Array | None, scene: Scene, block: Block
) -> tuple[Array, Tally]:
    """Return (rows, cols, features), NaN where a pixel is invalid."""
    shape = (block.rows.stop - block.rows.start, scene.shape[2], len(projection.weights))
    plane = np.full(shape, np.nan, np.float32)
    if wanted is not None and not len(places_in(wanted, scene, block, RADIUS)):
        return plane, Tally.empty(scene.cube.bands)
    found, _ = feed.read(scene, block)
    plane[found.valid] = projection(feed.preparation.pixels(found.values))
    return plane, found.tally


def _with_margins(planes: Iterable[tuple[Block, Array]], rows: int) -> Planes:
    """Hold each block back until the rows below it have come, and add those and the rows above."""
    lines: dict[int, Array] = {}
    waiting: deque[Block] = deque()
    for block, plane in planes:
        lines.update(enumerate(plane, block.rows.start))
        waiting.append(block)
        while waiting and min(waiting[0].rows.stop + RADIUS, rows) <= block.rows.stop:
            own = waiting[0].rows
            window = np.stack([lines[row] for row in mirrored(own.start, own.stop, rows)])
            yield waiting.popleft(), window
            lines = {row: line for row, line in lines.items() if row >= own.stop - RADIUS}
