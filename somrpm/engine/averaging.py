"""Average blocks with their neighbors, so that no result shows where a block ends.

A round of a block needs the round before it of the blocks around. Each is computed once, by the
first thread that needs it, so threads that go down a scene together share the work.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.threads import sibling_count
from somrpm._typing import Allocate, Array
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.smoothing import Estimate, Smoother

# Takes a slice of a scene and some rows. Gives `valid`, those pixels' values, and which are spikes.
type Read = Callable[[Scene, int, slice], tuple[Array, Array, Array]]


class AveragedBlock(NamedTuple):
    spikes: Array  # of the valid pixels; they are not averaged
    table: Array  # a row for each valid pixel, with the columns of `Averaged`


class _Measured(NamedTuple):
    estimate: Estimate
    valid: Array
    spikes: Array
    spike_channels: Array


class _Key(NamedTuple):
    scene: int
    z: int
    start: int
    step: int  # see `Block`
    round: int  # 0 is the measured channels


class Averager:
    """Averages the pixels of blocks with their neighbors, also across the blocks' edges.

    With `allocate`, it keeps its results for later passes. Pickling it drops all that it has.
    """

    def __init__(self, read: Read, smoother: Smoother, allocate: Allocate | None = None) -> None:
        self._read, self._smoother, self._allocate = read, smoother, allocate
        self._recent = OrderedDict[_Key, Future[Any]]()
        self._kept: dict[_Key, AveragedBlock] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Averager, (self._read, self._smoother)

    def block(self, scene: Scene, block: Block) -> AveragedBlock:
        window = self._smoother.window
        key = _Key(block.scene, block.z, block.rows.start, block.step, len(window.radii))
        if key in self._kept:
            return self._kept[key]
        rounds = [key, key._replace(round=window.brightness_round)]
        last, shown = (self._estimates(scene, [each])[0] for each in rounds)
        _, valid, spikes, own = self._results(scene, [key._replace(round=0)])[0]
        planes = np.concatenate([last.channels, shown.channels[-1:], last.variance[None]])
        table = planes.reshape(len(planes), -1).T[valid.ravel()]
        table[spikes] = np.column_stack([own, own[:, -1], np.zeros(len(own))])  # as measured
        if self._allocate is None:
            return AveragedBlock(spikes, table)
        with self._lock:
            kept = AveragedBlock(*(self._allocate(a.shape, a.dtype) for a in (spikes, table)))
        kept.spikes[...], kept.table[...] = spikes, table
        return self._kept.setdefault(key, kept)

    def _estimates(self, scene: Scene, keys: Sequence[_Key]) -> list[Estimate]:
        results = self._results(scene, keys)
        return results if keys[0].round else [result.estimate for result in results]

    def _results(self, scene: Scene, keys: Sequence[_Key]) -> list[Any]:
        """Compute what no other thread has begun, and only then wait for the rest."""
        futures = []
        most = held_results(self._smoother.window.radii, keys[0].step, sibling_count())
        for key in keys:
            with self._lock:
                future = self._recent.setdefault(key, new := Future[Any]())
                self._recent.move_to_end(key)
                while len(self._recent) > most:
                    self._recent.popitem(last=False)
            if future is new:
                try:
                    future.set_result((self._round if key.round else self._measure)(scene, key))
                except BaseException as error:  # others may be waiting
                    future.set_exception(error)
                    raise
            futures.append(future)
        return [future.result() for future in futures]

    def _measure(self, scene: Scene, key: _Key) -> _Measured:
        rows = slice(key.start, min(key.start + key.step, scene.shape[1]))
        valid, values, spikes = self._read(scene, key.z, rows)
        channels = self._smoother.channels(values)
        planes = np.vstack([channels.T, self._smoother.variance(channels[:, -1], values)])
        if spikes.any() or not valid.all():
            own, planes = planes[:, ~spikes], np.zeros((len(planes), valid.size), np.float32)
            planes[:, np.flatnonzero(valid)[~spikes]] = own
        planes = np.ascontiguousarray(planes, np.float32).reshape(-1, *valid.shape)
        estimate = Estimate(planes[:-1], planes[-1])
        return _Measured(estimate, valid, spikes, channels[spikes])

    def _round(self, scene: Scene, key: _Key) -> Estimate:
        radius = self._smoother.window.radii[key.round - 1]
        step, rows = key.step, scene.shape[1]
        top, bottom = key.start - radius, min(key.start + step, rows) + radius
        starts = range(max(top, 0) // step * step, min(bottom, rows), step)

        def with_margin(number: int) -> Estimate:
            parts = self._estimates(scene, [key._replace(start=s, round=number) for s in starts])
            shape = len(parts[0].channels) + 1, bottom - top, scene.shape[2] + 2 * radius
            planes = np.zeros(shape, np.float32)
            for start, (channels, variance) in zip(starts, parts, strict=True):
                first, last = max(start, top), min(start + len(variance), bottom)
                target = planes[:, first - top : last - top, radius:-radius]
                target[:-1] = channels[:, first - start : last - start]
                target[-1] = variance[first - start : last - start]
            return Estimate(planes[:-1], planes[-1])

        last = with_margin(key.round - 1)
        return self._smoother.average(with_margin(0) if key.round > 1 else last, last, radius)


def held_results(radii: Sequence[int], block_rows: int, threads: int) -> int:
    """Return how many results must be held, so that none is computed twice."""
    reach = sum(-(-radius // block_rows) for radius in radii)
    return (len(radii) + 1) * (2 * reach + 1 + 2 * threads)
