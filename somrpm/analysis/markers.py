"""The ions, peaks and absorptions that tell each group of pixels from the others.

>>> random = np.random.default_rng(0)
>>> labels = np.repeat([0, 1], 100)
>>> pixels = random.normal(10, 1, (200, 5))
>>> pixels[labels == 1, 3] += 8
>>> best = find_markers(pixels, labels).markers[1][0]
>>> best.band, best.auc
(3, 1.0)
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.cube import SpectralAxis
from somrpm.io.peaks.finding import PROFILE_WINDOW
from somrpm.io.readers.mass_bins import Binning
from somrpm.preprocessing.bands import BandChoice
from somrpm.preprocessing.isotopes import isotope_groups
from somrpm.preprocessing.sampling import thinned

MOST_MARKERS = 20
MOST_CANDIDATES = 400  # among which isotopes are looked for
CHANCE_ERRORS = 2.5  # standard errors of the AUC, beyond which a band counts
LEAST_FOLD = 0.1  # log2: in sparse counts, brighter pixels alone raise the AUC of every ion
WIDEST_GAP = 8  # in usual steps: a feature may reach across a few missing bands
MOST_FOLD = 16  # log2, as for an ion that the other pixels lack
LEAST_SMOOTH_BANDS = 16  # fewer are a multispectral sensor's, each of which stands alone
FEW_VALUES = 1 << 20
USUAL_RESOLUTION = 10_000  # of a table of peaks that gives no widths
WINDOW_POINTS, BEYOND_EDGE = 81, 6  # searched in and around a marker's band, at 64 to its width
BETTER_AUC = 0.04  # a peak that marks a group this much better than another is not its isotope
OFF_CENTER = 0.9  # of its height, which a peak has a fifth of its width from its apex
LEAST_EXCESS, NOISE_EXCESS = 0.1, 4  # times the band's height, and the median band's misfit


class Marker(NamedTuple):
    """Bands count from 0 among the used ones."""

    band: int  # where the group differs most; of an ion, its first peak
    auc: float  # the chance that a pixel of the group is higher there than another pixel
    log2_fold_change: float
    first: int  # the neighboring bands that show the same feature
    last: int
    isotopes: tuple[int, ...] = ()
    position: float | None = None  # the ion's m/z, where that is off the center of its band


@dataclass(frozen=True)
class Comparison:
    """Each group beside all others. Arrays are (groups, bands), with NaN for an empty group."""

    mean: Array
    rest_mean: Array
    auc: Array
    log2_fold_change: Array
    markers: list[list[Marker]]  # for each group, the best first


def find_markers(
    pixels: Array, labels: Array, bands: BandChoice | SpectralAxis | None = None, *,
    sizes: Array | None = None, raised_only: bool = False, ignored: Array | None = None,
) -> Comparison:  # fmt: skip
    """Rank features by the area under the ROC curve (AUC) of each group against the others.

    `pixels` is (pixels, bands) and already normalized, and `labels` are their groups, from 0.
    If they are a sample, `sizes` are the whole groups'. Features that are lower in a group count
    too, unless `raised_only`. Bands that are true in `ignored` are never markers.
    """
    if not isinstance(bands, BandChoice):
        bands = BandChoice(("",) * pixels.shape[1], bands, None)
    counts = np.bincount(labels, minlength=0 if sizes is None else len(sizes))
    sizes = counts if sizes is None else sizes * (counts > 0)
    mean, rest_mean, auc = _statistics(pixels, labels, counts, sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        fold = (np.log2(mean) - np.log2(rest_mean)).clip(-MOST_FOLD, MOST_FOLD)
        others = len(labels) - counts
        error = np.sqrt((len(labels) + 1) / (12 * counts * others))
    found = Comparison(mean, rest_mean, auc, fold, [[] for _ in counts])
    axis = bands.used_axis
    # Where two detectors overlap, a file's bands are out of order.
    order = np.argsort(bands.used if axis is None else axis.values, kind="stable")
    joined, allowed = _joined(bands, order, pixels), True if ignored is None else ~ignored
    for group in np.flatnonzero(counts * others):
        excess = mean[group] - rest_mean[group]
        # Positive where the ranks agree with the means. A lone pixel can only be the extreme.
        strength = (auc[group] - 0.5) * np.sign(excess)
        usable = allowed & (excess > 0 if raised_only else True)
        features = order[_features(np.where(usable, excess, 0)[order], joined)]
        least = min(CHANCE_ERRORS * error[group], 0.49)
        markers = [
            Marker(band, float(auc[group, band]), float(fold[group, band]), first, last)
            for band, first, last in features.tolist()
            if strength[band] >= least and not (raised_only and fold[group, band] < LEAST_FOLD)
        ]
        markers.sort(key=_ranking)
        if axis is not None and axis.unit == "m/z" and markers:
            markers = _folded(markers[:MOST_CANDIDATES], axis, excess, pixels, labels == group)
        found.markers[group] = markers[:MOST_MARKERS]
    return found


def located(
    found: Comparison, axis: SpectralAxis, spectra: Iterable[tuple[Array, Array]], sizes: Array
) -> Comparison:
    """Give markers among picked peaks their own m/z, from each group's aligned mean spectrum.

    Ions under a peak width apart share a band, whose center is that of the tallest. The one that
    marks a group is where its spectrum departs most from the rest's, scaled to fit most bands.
    """
    assert axis.widths is not None
    bands = sorted({marker.band for own in found.markers for marker in own})
    centers, widths = axis.values[bands, None], axis.widths[bands, None]
    mz = centers + widths * np.linspace(-0.625, 0.625, WINDOW_POINTS)
    around = mz[..., None] + widths[..., None] * np.linspace(-0.1, 0.1, 5)  # to average out noise
    inside = Binning(axis.values, axis.widths).bins_of(mz) == np.array(bands, int)[:, None]
    read = [
        (np.interp(axis.values, *each, 0, 0), np.interp(around, *each, 0, 0).mean(axis=-1))
        for each in spectra
    ]
    heights, curves = map(np.array, zip(*read, strict=True))
    markers = [list(own) for own in found.markers]
    for group, own in enumerate(markers):
        others = sizes * (np.arange(len(sizes)) != group) / max(sizes.sum() - sizes[group], 1)
        rest_heights, rest = others @ heights, np.tensordot(others, curves, 1)
        if not (shown := rest_heights > 0).any():
            continue
        scale = np.median(heights[group, shown] / rest_heights[shown])
        excess = curves[group] - scale * rest
        # Less than this may be chance, as the means are those of samples.
        least = np.maximum(
            LEAST_EXCESS * (np.maximum(curves[group], rest) * inside).max(axis=1),
            NOISE_EXCESS * np.median(np.abs(heights[group] - scale * rest_heights)),
        )
        for rank, marker in enumerate(own):
            at = bands.index(marker.band)
            apex = _apex(excess[at] * np.sign(marker.auc - 0.5), inside[at], least[at])
            if apex is not None:
                own[rank] = marker._replace(position=round(float(mz[at, apex]), 6))
    return replace(found, markers=markers)


def _apex(curve: Array, inside: Array, least: float) -> int | None:
    """Return the point in a band nearest to the curve's highest peak, if that is off its center."""
    own, inner = np.flatnonzero(inside), curve[1:-1]
    tops = 1 + np.flatnonzero((inner > least) & (inner > curve[:-2]) & (inner >= curve[2:]))
    tops = tops[np.abs(tops[:, None] - own).min(axis=1, initial=len(curve)) <= BEYOND_EDGE]
    if not len(tops) or curve[len(curve) // 2] > OFF_CENTER * curve[tops].max():
        return None
    return int(tops[curve[tops].argmax()].clip(own[0], own[-1]))


def band_relations(
    spectra: Array, mean: Array, bands: BandChoice, order: Array
) -> tuple[Array, Array]:
    """Tell which bands lie on one curve with the next, and give each its ion's first peak.

    The columns of `spectra` and `mean` are the used bands of `order`, which follows the axis.
    """
    chosen = bands.dropping(np.delete(bands.used, order).tolist(), "not shown")
    places = np.argsort(np.argsort(order))
    joined, parents = _joined(chosen, places, spectra), np.arange(len(order))
    if (axis := bands.used_axis) is not None and axis.unit == "m/z":
        features = _features(mean, joined)[: 5 * MOST_CANDIDATES].tolist()
        peaks = [Marker(band, 1, 0, first, last) for band, first, last in features]
        halves = np.arange(len(spectra)) % 2 == 0
        for ion in _folded(peaks, axis.take(order), mean, spectra, halves) if peaks else ():
            parents[list(ion.isotopes)] = ion.band
    return joined, parents


def _ranking(marker: Marker) -> tuple[float, float]:
    return -round(abs(marker.auc - 0.5), 9), -abs(np.nan_to_num(marker.log2_fold_change))


def _statistics(pixels: Array, labels: Array, counts: Array, sizes: Array) -> Array:
    """Return each group's mean, that of the rest, and its AUC against the rest, in each band.

    The AUC is a half plus the difference of mean ranks, if those run from 0 to 1.
    """
    shares = sizes / max(sizes.sum(), 1)
    weights = (shares / np.maximum(counts, 1))[labels]

    def sums_of(band: int) -> list[Array]:
        values = np.array(pixels[:, band])
        tie = np.unique(values, return_inverse=True)[1]
        tied = np.bincount(tie, weights)
        ranks = (np.cumsum(tied) - tied / 2)[tie]
        return [np.bincount(labels, weights * v, len(counts)) for v in (values, ranks)]

    sums = np.stack(list(map_in_order(sums_of, range(pixels.shape[1]))), axis=-1)
    rest_shares = shares.sum() - shares
    with np.errstate(divide="ignore", invalid="ignore"):
        own = sums / shares[:, None]
        rest = (sums.sum(axis=1, keepdims=True) - sums) / rest_shares[:, None]
    return np.stack([own[0], rest[0], (0.5 + own[1] - rest[1]).clip(0, 1).round(9)])


def _joined(bands: BandChoice, order: Array, pixels: Array) -> Array:
    """Tell whether each band and the next in `order` lie on one curve, or are separate peaks."""
    axis, count = bands.used_axis, pixels.shape[1]
    if count < LEAST_SMOOTH_BANDS or not len(pixels):
        return np.zeros(count - 1, bool)
    if axis is not None and axis.unit == "m/z":
        return profile_steps(axis.take(order))
    steps = np.diff(bands.used if axis is None else axis.values[order].astype(float))
    joined = steps <= WIDEST_GAP * np.median(steps)
    if axis is not None:
        return joined
    few = np.array(thinned(pixels, max(FEW_VALUES // count, 16)), float)
    few -= (mean := few.mean(axis=0))
    few /= np.maximum(np.linalg.norm(few, axis=0), 1e-300)
    # With no axis, the data must show it: neighbors are more alike than distant bands.
    for rows in (few, mean[None]):
        near, far = (
            np.median(((rows - np.roll(rows, step, axis=1)) ** 2).sum(axis=0))
            for step in (1, count // 3)
        )
        if near < far / 4:
            return joined
    return joined & False


def profile_steps(axis: SpectralAxis) -> Array:
    """Tell which steps of a mass axis lie within a profile, or between bins that touch."""
    steps = np.abs(np.diff(axis.values.astype(float)))
    if axis.picking is not None:
        return np.zeros(len(steps), bool)
    if len(steps) > 1 and np.median(np.abs(np.diff(steps))) < 0.05 * np.median(steps):
        before = np.append(steps[0], steps[:-1])
        touching = steps < 1.5 * np.minimum(before, np.append(steps[1:], steps[-1]))
    else:
        touching = np.zeros(len(steps), bool)
    if axis.widths is not None:
        touching |= np.isclose(steps, axis.widths[1:], 1e-3, 0)
    return touching & (steps < 0.45)


def _features(excess: Array, joined: Array) -> Array:
    """Return the apex, first and last band of each hill and each hollow of a difference spectrum.

    One ends where the sign changes, or in a valley beyond which the difference doubles again.
    """
    heights, free = np.abs(excess).tolist(), (excess != 0).tolist()
    linked = [*(joined & (np.sign(excess[1:]) == np.sign(excess[:-1]))).tolist(), False]

    def end(apex: int, step: int) -> int:
        at = valley = apex
        while linked[min(at, at + step)] and free[at + step]:
            at += step
            if heights[at] <= heights[valley]:
                valley = at
            elif heights[at] > 2 * heights[valley]:
                return valley
        return at

    features = []
    for apex in np.argsort(-np.abs(excess), kind="stable").tolist():
        if free[apex]:
            first, last = end(apex, -1), end(apex, 1)
            free[first : last + 1] = [False] * (last + 1 - first)
            features.append((apex, first, last))
    return np.array(features, int).reshape(-1, 3)


def _folded(
    markers: list[Marker], axis: SpectralAxis, excess: Array, pixels: Array, inside: Array
) -> list[Marker]:
    """Fold isotopes by the group's excess, to which an ion that shares a peak adds nothing."""
    peaks, mz = np.array([marker.band for marker in markers]), axis.values.astype(float)
    if axis.widths is not None:
        widths = axis.widths[peaks] / (PROFILE_WINDOW if axis.picking else 1)
    else:
        whole_masses = len(mz) > 1 and np.median(np.abs(np.abs(np.diff(mz)) - 1)) < 0.02
        whole_masses |= bool(np.array_equal(mz, mz.round()))
        widths = np.ones(len(peaks)) if whole_masses else mz[peaks] / USUAL_RESOLUTION
    # In a profile, an apex may be a step or two out.
    steps = [abs(mz[m.last] - mz[m.first]) / max(m.last - m.first, 1) for m in markers]
    rows = np.concatenate([thinned(np.flatnonzero(side), 512) for side in (inside, ~inside)])
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = np.atleast_2d(np.corrcoef(pixels[np.ix_(rows, peaks)].T))
    strengths = np.abs([marker.auc - 0.5 for marker in markers])
    correlation[strengths[:, None] > strengths + BETTER_AUC] = 0
    first, place = isotope_groups(
        mz[peaks], np.maximum(widths, 4 * np.array(steps)), np.abs(excess[peaks]), correlation
    )
    return [
        marker._replace(isotopes=tuple(np.sort(peaks[(first == at) & (place > 0)]).tolist()))
        for at, marker in enumerate(markers)
        if not place[at]
    ]
