"""Which bands differ between groups of samples, class by class. The sample is the replicate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # it loads `stats`, which is slow, only once that is used

from somrpm._typing import Allocate, Array
from somrpm.analysis.moderated import moderated_p
from somrpm.analysis.spectra import Groups
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.spikes import without
from somrpm.preprocessing.statistics import group_sums, sums_of_present

LEAST_REPLICATES = 3
LEAST_PIXELS, LEAST_SHARE = 4, 0.02  # of a class in a sample; the second, of its usual share
HOLDING = 1 / 3  # a sample holds a class if it has so much of the usual share
SCALING_BANDS, SCALING_COUNTS = 24, 10  # the strong bands, which give the overall intensity
ROUNDING = 1e-10  # a variance of logarithms


class Sample(NamedTuple):
    pixels: Array  # of each neuron
    sums: Array  # (neurons, bands)
    detection_limit: float  # the smallest positive value, which for counts is one


class Differences(NamedTuple):
    """Of (classes, groups but the reference, bands); NaN where there are too few samples."""

    log2_fold_change: Array
    p: Array
    q: Array
    replicates: Array  # (classes, groups): the samples that have each class
    stand_ins: list[list[int]]  # for each class: those whose pixels were measured with it


def measure_sample(neurons: Groups, allocate: Allocate) -> Sample:
    """Add up each neuron's spectra, without spikes."""

    def measure(scene: Scene, block: Block) -> tuple[Array, tuple[Array, Array], float]:
        found, spikes = neurons.reader.read(scene, block)
        labels = neurons.labels(block)[found.valid]
        left_out = spikes | (labels == neurons.count)
        values = neurons.normalization.linear(without(found.values, left_out))
        labels, least = without(labels, left_out), values.min(where=values > 0, initial=np.inf)
        return labels, sums_of_present(values, labels), float(least)

    sums = allocate((neurons.count, len(neurons.reader.preparation.bands.used)), float)
    pixels, sums[...], detection_limit = np.zeros(neurons.count, np.int64), 0, np.inf
    for _, (labels, (present, part), least) in neurons.dataset.map(measure, "Measuring spectra"):
        pixels += np.bincount(labels, minlength=neurons.count)
        sums[present] += part
        detection_limit = min(detection_limit, least)
    return Sample(pixels, sums, detection_limit)


def find_differences(
    samples: Sequence[Sample], groups: Sequence[Sequence[int]], of_neuron: Array, ignored: Array,
    allocate: Allocate,
) -> Differences:  # fmt: skip
    """Compare each group with the first. `ignored` bands do not count for the overall intensity."""
    count, bands = of_neuron.max() + 1, len(ignored)
    effects, p, q = allocate((3, count, len(groups) - 1, bands), float)
    effects[...] = p[...] = q[...] = np.nan
    replicates, stand_ins = np.zeros((count, len(groups)), int), []
    shares = np.array([each.pixels / max(each.pixels.sum(), 1) for each in samples])
    for at in range(count):
        own = _with_counterparts(at, samples, shares, of_neuron)
        stand_ins.append(sorted(set(of_neuron[own].tolist()) - {at}))
        pixels = np.array([each.pixels[own].sum() for each in samples])
        sums = np.array([each.sums.sum(axis=0, where=own[:, None]) for each in samples])
        share = shares[:, own].sum(axis=1)
        usable = (pixels >= LEAST_PIXELS) & (share >= LEAST_SHARE * _usual(share))
        usable &= sums.max(axis=1, where=~ignored, initial=0) > 0
        members = [[sample for sample in group if usable[sample]] for group in groups]
        replicates[at] = list(map(len, members))
        for other, group in enumerate(members[1:]):
            if group and members[0]:
                both = [*group, *members[0]]
                limits = np.array([samples[sample].detection_limit for sample in both])
                found = compare_spectra(sums[both], limits, len(group), ignored, pixels[both])
                effects[at, other], p[at, other] = found
    if (tested := ~np.isnan(p)).any():
        q[tested] = scipy.stats.false_discovery_control(p[tested])
    return Differences(effects, p, q, replicates, stand_ins)


def _usual(shares: Array) -> Array:
    """Return a class's share in the samples where most of it lies. Samples come first."""
    return (shares**2).sum(axis=0) / np.maximum(shares.sum(axis=0), np.finfo(float).tiny)


def _with_counterparts(
    at: int, samples: Sequence[Sample], shares: Array, of_neuron: Array
) -> Array:
    """Return which neurons are measured for a class: its own, and those that stand in for it.

    A region that differs between samples may fall into one class here and another there. So the
    samples that lack a class add what is nearer to it than to any class that goes with it in the
    others. Groups play no part in this, or it would make up differences between them.
    """
    own, count = of_neuron == at, of_neuron.max() + 1
    by_class = group_sums(np.ascontiguousarray(shares.T), of_neuron, count).T
    holds = by_class > HOLDING * _usual(by_class)
    holders = holds[:, at]
    if holders.all() or not holders.any():
        return own
    sums, other_sums = np.zeros((2, *samples[0].sums.shape))
    for sample, held in zip(samples, holders, strict=True):
        (sums if held else other_sums)[...] += sample.sums
    rivals = np.flatnonzero(2 * holds[holders].sum(axis=0) > holders.sum())
    centers = group_sums(sums, of_neuron, count)[rivals].clip(0)
    centers /= centers.sum(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    floor = 0.1 / centers.shape[1]  # of the mean band, so that empty ones weigh little
    candidates = np.flatnonzero(shares[~holders].mean(axis=0) > shares[holders].mean(axis=0))
    centers = np.log(centers + floor)
    for neuron in candidates:
        spectrum = other_sums[neuron].clip(0)
        shape = np.log(spectrum / (spectrum.sum() or 1) + floor)
        own[neuron] |= rivals[(centers - shape).var(axis=1).argmin()] == at
    return own


def compare_spectra(
    sums: Array, limits: Array, first: int, ignored: Array, pixels: Array
) -> tuple[Array, Array]:
    """Return log2 of the `first` samples over the rest, and p. `sums` is (samples, bands)."""
    sums = sums.clip(0)
    scales = _intensities(sums[:, ~ignored], limits) if (~ignored).sum() > 2 else pixels
    values, limits = sums / scales[:, None], limits / scales
    # One offset for all, or the zeros of a dim group would differ from those of a bright one.
    offset, mean = np.quantile(limits, 0.75), values.mean(axis=0)
    logs = np.split(np.log(values + offset), [first])
    effects = (logs[0].mean(axis=0) - logs[1].mean(axis=0)) / np.log(2)
    p, seen = np.full(len(mean), np.nan), mean > 0
    if min(map(len, logs)) >= LEAST_REPLICATES and seen.any():
        # Where counts are few, equal values are chance, and no sign of a small variance.
        counting = offset / (mean + offset) * mean / (mean + offset) ** 2
        least = [own.mean() * counting[seen] + ROUNDING for own in np.split(limits, [first])]
        p[seen] = moderated_p([own[:, seen] for own in logs], least, np.log(mean + offset)[seen])
        p[~seen] = 1
    return effects, p


def _intensities(sums: Array, limits: Array) -> Array:
    """Return each sample's overall intensity: the middle half of its strong bands' ratios."""
    totals = sums.sum(axis=1)
    usual = (sums / totals[:, None]).mean(axis=0)
    strong = np.argsort(-usual, kind="stable")[: max(len(usual) // 2, SCALING_BANDS)]
    strong = strong[usual[strong] * (totals / limits).min() >= SCALING_COUNTS]
    if len(strong) < min(len(usual), 8):  # too few counts for ratios
        return totals
    scales = scipy.stats.trim_mean(sums[:, strong] / usual[strong], 0.25, axis=1)
    return np.where(scales > 0, scales, totals)
