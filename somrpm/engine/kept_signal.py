"""How much of the raw mass spectra lies in the bands, so that no peak is lost in silence."""

import logging
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np

from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.engine.dataset import Dataset
from somrpm.engine.scene import Block, Scene
from somrpm.errors import InputError

log = logging.getLogger(__name__)

LOW_SHARE, NO_SHARE = 0.7, 0.02
TALL = 0.25  # of the usual base peak; a lower one may be the noise of an empty pixel


@dataclass(frozen=True)
class KeptSignal:
    share: float  # of the signal above the baseline
    lost: Array  # the m/z of each spectrum's tall base peak that lies in no band

    @staticmethod
    def of(signal: Array) -> KeptSignal:
        total, kept, heights, masses = signal[np.isfinite(signal).all(axis=1)].T
        usual = np.median(heights[heights > 0]) if (heights > 0).any() else 0
        share = np.clip(kept.sum() / total.sum(), 0, 1) if total.sum() > 0 else 0
        return KeptSignal(float(share), np.sort(masses[(masses > 0) & (heights > TALL * usual)]))

    def report(self, cube: Cube) -> None:
        path, bands, picked = cube.path, cube.bands, cube.axis and cube.axis.picking
        # A user's own list, or a short one, may rightly hold little.
        chosen = picked and (picked.config.list or bands == picked.config.limit)
        if picked and self.share <= (0 if chosen else NO_SHARE):
            raise InputError(
                f"{path} has next to no peak in common with the list of peaks, which holds "
                f"{self.share:.1%} of its signal. Check its polarity and its calibration, or "
                "train on it."
            )
        kind = "peaks" if picked else "mass bins"
        text = f"{path}: {bands:,} {kind} keep {self.share:.1%} of the signal"
        if count := len(self.lost):
            text += (
                f", and leave out the base peak of {count:,} spectr{'a' if count > 1 else 'um'}"
                f" (such as m/z {self.lost[count // 2]:.4f})"
            )
        if self.share < LOW_SHARE or count:
            more = "peaks.list, peaks.limit and peaks.min_snr" if picked else "input.mass_bins"
            log.warning("%s. They depend on the training files, and on %s.", text, more)
        else:
            log.info("%s", text)


def _signal(scene: Scene, block: Block) -> Array:
    read = scene.cube.read_signal
    return read(*scene.lines(block.z, block.rows)) if read else np.empty((0, 4))


_measured: WeakKeyDictionary[object, KeptSignal] = WeakKeyDictionary()  # by `Cube.read_signal`


def kept_signals(dataset: Dataset) -> list[KeptSignal | None]:
    """Measure each scene whose bands are sums over raw spectra, and report it the first time."""
    cubes = [scene.cube for scene in dataset.scenes]
    if any(cube.read_signal and cube.read_signal not in _measured for cube in cubes):
        for scene, parts in groupby(dataset.map(_signal, "Summing peaks"), lambda p: p[0].scene):
            if (cube := cubes[scene]).read_signal:
                kept = KeptSignal.of(np.concatenate([part for _, part in parts]))
                kept.report(cube)
                _measured[cube.read_signal] = kept
    return [_measured[cube.read_signal] if cube.read_signal else None for cube in cubes]
