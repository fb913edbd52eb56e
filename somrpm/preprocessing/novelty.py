"""Tell which pixels lie far beyond all that a model was trained on.

The distance to a neuron cannot tell: `auto` and the classifiers see a few directions only, and
little of brightness. So the measured spectrum is judged, with each band in units of its spread.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.io.archive import Archive
from somrpm.preprocessing.matrix_product import standard_scores
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.spikes import without

DIRECTIONS = 5
GROUPS = 16
FITTED_VALUES = 1 << 19
LEAST_SPREAD = 0.75  # of the usual band's, so that one count in a rare band weighs little
# How many times beyond the most extreme training pixel a pixel must be.
BRIGHTER, DARKER, FURTHER = 1.5, 4, 3
LEAST_RESIDUAL = 0.25  # of the largest contrast: clean data leave next to no residual
NOISE_DEVIATIONS = 2


class Measures(NamedTuple):
    """Contrast and residual are of the spectrum dimmed to the usual brightness, if it is above."""

    brightness: Array  # along the mean spectrum; about 1
    contrast: Array  # the distance from the mean spectrum at that brightness
    residual: Array  # the part of that distance that lies along none of the directions
    scores: Array  # (pixels, directions)


class Extent(NamedTuple):
    """The extremes of some pixels."""

    largest: Array  # brightness, contrast and residual
    darkest: Array  # in each group; infinite if it has no pixel
    spikes: bool  # whether there were any; they count in nothing else

    def __or__(self, other: Extent) -> Extent:
        return Extent(
            np.fmax(self.largest, other.largest),
            np.fmin(self.darkest, other.darkest),
            self.spikes or other.spikes,
        )


NO_EXTENT = Extent(np.zeros(3), np.full(GROUPS, np.inf), False)


@dataclass(frozen=True)
class NoveltyRule:
    mean: Array  # of each band
    scale: Array  # 1 / its spread, or 0 if the band is ignored
    axes: Array  # (1 + directions, bands), orthonormal; the first is along the mean spectrum
    shapes: Array  # (GROUPS, directions): pixels are grouped by these, as water is darker than soil
    extent: Extent = NO_EXTENT  # of all training pixels

    @staticmethod
    def fit(sample: Array, ignored: Array) -> NoveltyRule:
        """Choose the measures. The extent then takes a pass over all training pixels."""
        few = thinned(sample, max(FITTED_VALUES // len(ignored), 64))
        mean, spread = few.mean(axis=0, dtype=float), few.std(axis=0, dtype=float)
        usual = np.sqrt(np.mean(spread**2)) or 1.0
        scale = ~ignored / np.maximum(spread, LEAST_SPREAD * usual)
        first = _orthonormal([mean * scale])
        apart = (few - mean) * scale
        apart -= apart @ first.T @ first
        axes = _orthonormal([*first, *thinned(apart, DIRECTIONS)])
        for _ in range(8):  # subspace iteration: rough principal directions will do
            axes = _orthonormal([*first, *(axes[1:] @ apart.T @ apart)])
        rule = NoveltyRule(mean, scale, axes.astype(np.float32), np.empty(0))
        shapes = _shapes(rule.measure(few))
        return replace(rule, shapes=shapes[np.linspace(0, len(few) - 1, GROUPS).astype(int)])

    @cached_property
    def _unit(self) -> float:
        """Return the length of the mean spectrum; in centered data, that of a usual one."""
        return float(max(np.linalg.norm(self.mean * self.scale), np.sqrt(len(self.mean))))

    def measure(self, values: Array) -> Measures:
        scores, squares = standard_scores(values, self.mean, self.scale, self.axes.T)
        along, scores = scores[:, 0], scores[:, 1:]
        with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
            brightness = (along + float(self.axes[0] @ (self.mean * self.scale))) / self._unit
            contrast = squares - along**2
            residual = contrast - np.einsum("pk,pk->p", scores, scores)
            lengths = np.sqrt(np.maximum([contrast, residual], 0)) / np.maximum(brightness, 1)
        return Measures(brightness, lengths[0], lengths[1], scores)

    def extent_of(self, values: Array, spikes: Array) -> Extent:
        found = self.measure(without(values, spikes))
        darkest = np.full(GROUPS, np.inf, np.float32)
        np.minimum.at(darkest, self._groups(found), found.brightness)
        return Extent(np.abs(found[:3]).max(axis=1, initial=0), darkest, bool(spikes.any()))

    def find(self, values: Array, spikes: Array, by_brightness: bool) -> Array:
        """Return which pixels lie far beyond the extent."""
        # As Python's floats: NumPy's would widen each measure to float64.
        found, (brightest, contrast, residual) = self.measure(values), self.extent.largest.tolist()
        residual = max(residual, LEAST_RESIDUAL * contrast)
        # Negated, so that an overflow is far too.
        far: Array = ~(found.contrast <= FURTHER * contrast) | (found.residual > FURTHER * residual)
        if by_brightness:
            far |= np.abs(found.brightness) > BRIGHTER * brightest
            # Less will do for a pixel that is beyond in both ways, as a cloud is.
            far |= (found.brightness > brightest) & (found.residual > FURTHER / 2 * residual)
            far |= self._too_dark(found)
        return far & ~spikes if self.extent.spikes else far

    def _too_dark(self, found: Measures) -> Array:
        """Return which pixels are far darker than any of their group in training.

        No pixel is too dark for a group whose darkest lay within the noise of zero.
        """
        (*_, residual), darkest, _ = self.extent
        noise = NOISE_DEVIATIONS * residual / np.sqrt(len(self.mean)) / self._unit
        darkest = np.where(np.isfinite(darkest), darkest, darkest.min()) - noise
        limits = np.where(darkest > 0, darkest / DARKER, -np.inf)
        dark: Array = found.brightness < float(limits.max())
        if dark.any():
            suspects = Measures(*(part[dark] for part in found))
            dark[dark.copy()] = suspects.brightness < limits[self._groups(suspects)]
        return dark

    def _groups(self, found: Measures) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            nearness = _shapes(found) @ self.shapes.T - (self.shapes**2).sum(axis=1) / 2
        groups: Array = nearness.argmax(axis=1)
        return groups


def _shapes(found: Measures) -> Array:
    shapes: Array = found.scores / np.maximum(found.brightness, 1e-3)[:, None]
    return shapes


def _orthonormal(rows: list[Array]) -> Array:
    columns, triangle = np.linalg.qr(np.transpose(rows))
    return np.ascontiguousarray(columns.T * np.copysign(1, np.diag(triangle))[:, None])


def pack_novelty(rule: NoveltyRule) -> dict[str, Array]:
    arrays = {name: getattr(rule, name) for name in ("mean", "scale", "axes", "shapes")}
    return {
        f"novelty_{name}": np.asarray(a) for name, a in (arrays | rule.extent._asdict()).items()
    }


def unpack_novelty(archive: Archive, bands: int) -> NoveltyRule | None:
    """Older archives have no rule."""
    if "novelty_mean" not in archive:
        return None
    axes = np.ascontiguousarray(archive.array("novelty_axes", (None, bands)), np.float32)
    extent = Extent(
        archive.array("novelty_largest", (3,), finite=False),
        archive.array("novelty_darkest", (GROUPS,), finite=False),
        bool(archive.array("novelty_spikes", (), "b")),
    )
    mean, scale = (archive.array(f"novelty_{name}", (bands,)) for name in ("mean", "scale"))
    shapes = archive.array("novelty_shapes", (GROUPS, len(axes) - 1), finite=False)
    return NoveltyRule(mean, scale, axes, shapes, extent)
