"""Tell the tissue of a mass-spectrometry image from the bare matrix or slide around it.

Pixels are grouped by their normalized spectra. A set of groups is off the tissue if it lacks the
ions that make up much of the other pixels' signal. Regions of one tissue never do: they differ in
a few ions, or by a moderate factor.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.sampling import sample_size
from somrpm.preprocessing.statistics import group_sums

SAMPLED_ROWS, MOST_PIXELS = 64, 4096
GROUPS, STEPS = 10, 6
LEAST_PIXELS, LEAST_SHARE, LEAST_BANDS = 12, 0.005, 8
LACKING = (1 / 6, 1 / 2)  # of a band's level in the other pixels: as measured, and normalized
LACKING_SIGNAL = 0.35  # of the tissue's signal lies in such bands
CLEARLY_POORER = 3  # it lacks this many times as many bands as the tissue lacks of its own
BEYOND_CHANCE = 4  # standard errors
MOST_OUTLINE = 0.6


@dataclass(frozen=True)
class OffTissue:
    """A pixel belongs to the nearest of some typical spectra, by Hellinger distance."""

    centers: Array  # (groups, bands): roots of normalized spectra
    off: Array  # which of them lie off the tissue
    share: float  # of the sampled pixels

    def find(self, spectra: Array) -> Array:
        """Return which of these spectra lie off the tissue. An empty one does."""
        roots = _roots(spectra)
        return self.off[_nearest(roots, self.centers)] | ~roots.any(axis=1)


def sample_rows(rows: Iterable[Array], count: int, bands: int) -> tuple[Array, Array]:
    """Draw spectra from rows, and tell which of them end their row's acquired part.

    The `count` rows come in a random order, each as the spectra of its acquired pixels.
    """
    size = min(sample_size(bands), MOST_PIXELS)
    quota = max(size // min(count, SAMPLED_ROWS), 4)
    parts, ends, held = [], [], 0
    for number, spectra in enumerate(rows, 1):
        drawn = np.linspace(0, len(spectra) - 1, min(quota, len(spectra))).round().astype(int)
        parts.append(spectra[drawn])
        ends.append((drawn == 0) | (drawn == len(spectra) - 1))
        if (held := held + len(drawn)) >= size or (number >= SAMPLED_ROWS and held >= size / 4):
            break
    return np.concatenate(parts), np.concatenate(ends)


def fit_off_tissue(spectra: Array, on_outline: Array) -> OffTissue | None:
    """Find the matrix around a section, or return None if there is none.

    `spectra` sample one image. Some of them lie on the outline of its acquired area.
    """
    lit = spectra.max(axis=1, initial=0) > 0
    spectra, on_outline = np.maximum(spectra[lit], 0), on_outline[lit]
    least = max(LEAST_PIXELS, LEAST_SHARE * len(spectra))
    if len(spectra) < 2 * least or spectra.shape[1] < LEAST_BANDS:
        return None
    labels, centers = _groups(_roots(spectra))
    sizes = np.bincount(labels)
    sums = np.stack([group_sums(part, labels, len(sizes)) for part in (spectra, spectra**2)], 1)
    best, found = 0.0, None
    for off in _branches(centers, sizes):
        share = sizes[off].sum() / len(labels)
        if min(share, 1 - share) * len(labels) < least:
            continue
        gap = np.average(centers[off], 0, sizes[off]) - np.average(centers[~off], 0, sizes[~off])
        if (between := share * (1 - share) * float(gap @ gap)) <= best:
            continue
        outline = off[labels[on_outline]].sum() / max(on_outline.sum(), 1)
        if _is_off_tissue(sums, sizes, off, outline > max(MOST_OUTLINE, share)):
            best, found = between, OffTissue(centers, off, float(share))
    return found


def _is_off_tissue(sums: Array, sizes: Array, off: Array, surrounds: bool) -> bool:
    """Tell whether the `off` groups are matrix: they lack ions that the others have.

    Tissue suppresses the matrix's ions too. Then the poorer side is off, or else the outer.
    """
    counts = np.array([[sizes[off].sum()], [sizes[~off].sum()]])
    means, squares = np.stack([sums[off].sum(axis=0), sums[~off].sum(axis=0)], axis=1) / counts
    errors = np.sqrt((np.maximum(squares - means**2, 0) / counts).sum(axis=0))
    shares = means / means.sum(axis=1, keepdims=True)
    lacking = (means < LACKING[0] * means[::-1]) & (shares < LACKING[1] * shares[::-1])
    lacking &= means[::-1] - means > BEYOND_CHANCE * errors
    if shares[1, lacking[0]].sum() < LACKING_SIGNAL:
        return False
    own, others = lacking.sum(axis=1)
    return bool(own > CLEARLY_POORER * others or (surrounds and CLEARLY_POORER * own > others))


def _roots(spectra: Array) -> Array:
    roots = np.maximum(spectra, 0, dtype=np.float32)
    totals = roots.sum(axis=1, keepdims=True)
    roots /= np.where(totals > 0, totals, np.inf)
    return np.sqrt(roots, out=roots)


def _nearest(points: Array, centers: Array) -> Array:
    return ((centers**2).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)


def _groups(points: Array) -> tuple[Array, Array]:
    """Return the labels and centers of k-means, without scikit-learn's slow import.

    Each start is the point furthest from those before it, so that a small hole gets one.
    """
    starts, nearest = [0], np.full(len(points), np.inf)
    for _ in range(GROUPS - 1):
        nearest = np.minimum(nearest, 1 - points @ points[starts[-1]])
        starts.append(int(nearest.argmax()))
    centers = points[starts]
    for _ in range(STEPS):
        _, labels, sizes = np.unique(_nearest(points, centers), False, True, True)
        centers = (group_sums(points, labels, len(sizes)) / sizes[:, None]).astype(np.float32)
    return labels, centers


def _branches(centers: Array, sizes: Array) -> Iterator[Array]:
    """Join the groups with the nearest means in turn, and yield the two sides of every branch."""
    branches = list(np.eye(len(sizes), dtype=bool))
    yield from (side for branch in branches for side in (branch, ~branch))
    while len(branches) > 2:
        means = [np.average(centers[branch], 0, sizes[branch]) for branch in branches]
        pairs = combinations(range(len(branches)), 2)
        kept, gone = min(pairs, key=lambda pair: np.sum((means[pair[0]] - means[pair[1]]) ** 2))
        branches[kept] = branches[kept] | branches.pop(gone)
        yield from (branches[kept], ~branches[kept])
