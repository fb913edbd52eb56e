"""Images of single bands and ions, as measured, and the range of values that shows them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from somrpm._runtime.limits import Resources
from somrpm._typing import Array
from somrpm.analysis.band_lookup import BandLookup, Window, with_windows
from somrpm.cleaning import CubeStatistics, inspect_dataset, name_of
from somrpm.config.schema import Config
from somrpm.engine.dataset import Dataset
from somrpm.engine.scene import Block, Scene, open_scenes
from somrpm.errors import InputError
from somrpm.io.readers import CubeLike
from somrpm.preprocessing.bands import CONSTANT
from somrpm.preprocessing.masking import FILLED

log = logging.getLogger(__name__)

PERCENTILES = (1, 99)
SPARSE = 0.05  # the share of pixels with any signal, below which there is no background
PATCH_HEADROOM = 3  # times the upper percentile


def open_for_images(
    cube: CubeLike, config: Config, resources: Resources, names: Sequence[str], width: str | None
) -> Scene:
    """Open a cube for its band or ion images.

    With a `width`, raw mass spectra are summed over each window, with a peak or without.
    """
    opened = partial(open_scenes, [cube], config.input, config.peaks, resources)
    (scene,) = opened()
    if width is not None and scene.cube.read_signal and scene.cube.axis:
        (scene,) = opened(mass_axis=with_windows(scene.cube.axis, names, width))
    return scene


@dataclass(frozen=True)
class BandImages:
    """Some bands or ions of one cube, which have been found but not yet read."""

    dataset: Dataset
    statistics: CubeStatistics
    windows: list[Window]

    @staticmethod
    def find(dataset: Dataset, names: Sequence[str], width: str | None = None) -> BandImages:
        """Look up each name as `BandLookup.window` does. This takes a pass over the cube."""
        bands = dataset.scene.bands
        for name in names:  # so that a slip is told before the pass
            BandLookup(bands).window(name, width)
        found = inspect_dataset(dataset)
        mean = np.zeros(found.bands.total)
        mean[found.bands.used] = found.moments.mean
        windows = [BandLookup(bands, mean).window(name, width) for name in names]
        for window in windows:
            if all(reasons := [found.bands.reasons[band] for band in window.bands]):
                problem = "the same in every pixel" if reasons[0] == CONSTANT else reasons[0]
                log.warning("%s is %s", window.label, problem)
        return BandImages(dataset, found, windows)

    def read(self, normalize: bool = False) -> Array:
        """Return (images, depth, rows, cols) float32, with NaN for no data. It may be on disk.

        `normalize` divides each pixel by its total over the usable bands.
        """
        dataset, found = self.dataset, self.statistics
        images = dataset.allocator()((len(self.windows), *dataset.scene.shape), np.float32)
        rules = found.bands.used, found.zero_is_fill, found.negative_is_fill
        has_data = np.zeros(len(images), bool)
        for block, part in dataset.map(partial(_sums, self.windows, rules, normalize), "Reading"):
            images[:, block.z, block.rows] = part
            has_data |= ~np.isnan(part).all(axis=(1, 2))
        if not has_data.all():
            raise InputError(
                f"{name_of(dataset)} has no data at {self.windows[has_data.argmin()].label}"
                f"{' in any pixel whose total is above 0' * normalize}. Choose another band."
            )
        return images


def _sums(
    windows: list[Window], rules: tuple[Array, bool, bool], normalize: bool, scene: Scene,
    block: Block,
) -> Array:  # fmt: skip
    used, found = rules[0], scene.read(block.z, block.rows, *rules)
    images = np.full((len(windows), *found.valid.shape), np.nan, np.float32)
    divisor = np.full(found.valid.shape, np.nan)
    with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
        divisor[found.valid] = found.values.sum(axis=1, dtype=float) if normalize else 1
        divisor[divisor <= 0] = np.nan
        for image, window in zip(images, windows, strict=True):
            own, columns = found, np.flatnonzero(np.isin(used, window.bands))
            bands = used[columns] if len(columns) else window.bands
            if not len(columns) or found.counts.pixels[FILLED]:  # a filled gap was not measured
                own = scene.read(block.z, block.rows, bands, False, False, fill=False)
                columns = np.arange(len(bands))
            image[own.valid] = own.values[:, columns].sum(axis=1, dtype=float) / divisor[own.valid]
    images[np.isinf(images)] = np.nan
    return images


def projections(volume: Array) -> tuple[Array, Array]:
    """Return the sum over the slices and, as a side view, the mean over the rows."""
    depth, rows, cols = volume.shape
    top, side, counts = np.empty((rows, cols), np.float32), *np.zeros((2, depth, cols))
    for row in range(rows):
        known = ~np.isnan(cut := volume[:, row])
        top[row] = np.where(known.any(axis=0), np.nansum(cut, axis=0, dtype=float), np.nan)
        side += np.where(known, cut, 0)
        counts += known
    return top, side / np.where(counts, counts, np.nan)


def display_range(image: Array, ion: bool) -> tuple[float, float]:
    """Return the values for the ends of a color scale.

    Hot pixels lie beyond it. An ion's scale starts at 0, and a bright patch of 2 x 2 or more widens
    it, so that a rare ion stands out from the noise, but only so far that the rest still shows.
    """
    if not len(values := image[~np.isnan(image)]):
        return 0, 1
    low, high = np.percentile(values, PERCENTILES, method="nearest").tolist()
    low = 0 if ion else low
    above = values[values > low]
    pairs = np.minimum(image[1:], image[:-1])
    patch = float(np.fmax.reduce(np.minimum(pairs[:, 1:], pairs[:, :-1]), None, initial=-np.inf))
    if len(above) > SPARSE * len(values) and high > low:
        return low, float(np.clip(patch, high, PATCH_HEADROOM * high)) if ion else high
    if len(above):  # nearly all pixels have one value
        return low, max(patch, high, float(np.median(above)))
    return (float(values.min()), low) if values.min() < low else (low, low + (abs(low) or 1))
