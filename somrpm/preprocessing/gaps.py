"""Fill the few bands that a pixel lacks from those that it has."""

from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.preprocessing.spikes import SpikeRule, without
from somrpm.preprocessing.statistics import are_whole, chance_variance

RANK = 24
ROUNDS = 2
CLEARLY = 2
LEAST_SMOOTH = 8  # fewer bands may look smooth by chance
LEAST_NOISE = 1e-6  # of a band's variance; it keeps the equations solvable without any noise


def gap_sample_size(bands: int) -> int:
    return min(max((1 << 19) // bands, 32), 8192)


@dataclass(frozen=True)
class GapFiller:
    """Probabilistic PCA of the standardized bands. A gap gets its mean, given the other bands."""

    mean: Array
    spread: Array
    loadings: Array  # (bands, rank)
    noise: float  # the variance that they leave
    floor: float = -np.inf
    whole: bool = False  # counts must stay counts

    @staticmethod
    def fit(sample: Array) -> GapFiller:
        """Fit to pixels that have NaN for their gaps. None of them needs to be complete."""
        bands = sample.shape[1]
        if not len(sample):
            return GapFiller(np.zeros(bands), np.zeros(bands), np.zeros((bands, 0)), 1.0)
        gaps = np.isnan(sample)
        middle = np.maximum(len(sample) - gaps.sum(axis=0) - 1, 0) // 2
        median = np.nan_to_num(np.sort(sample, axis=0)[middle, np.arange(bands)])
        filled = np.where(gaps, median, sample).astype(np.float64)
        spikes = SpikeRule.fit(filled).find(filled)
        sample, gaps, filled = (without(part, spikes) for part in (sample, gaps, filled))
        floor = 0.0 if filled.min() >= 0 else -np.inf
        whole = are_whole(filled)
        rank = min(RANK, bands // 2, len(sample) // 2)
        filled = sample.astype(np.float64)  # the first guess is interpolated, or else the median
        varies = (np.fmax.reduce(sample) > np.fmin.reduce(sample)).astype(float)
        GapFiller(median.astype(float), varies, np.zeros((bands, 0)), 1.0).fill(filled)
        for _ in range(ROUNDS):
            filled -= median  # so that a constant band keeps its exact value
            shift, spread = filled.mean(axis=0), filled.std(axis=0)
            filled -= shift
            filled /= np.where(spread > 0, spread, 1)
            sizes, directions = np.linalg.svd(np.linalg.qr(filled, "r"), full_matrices=False)[1:]
            variances = sizes**2 / len(filled)
            noise = max(variances[rank:].sum() / (bands - rank), LEAST_NOISE)
            chance = noise * chance_variance(len(filled), bands)
            loadings = directions[:rank].T * np.sqrt(np.maximum(variances[:rank] - chance, 0))
            parts = median + shift, spread, np.ascontiguousarray(loadings), float(noise)
            filled = sample.astype(np.float64)
            GapFiller(*parts).fill(filled)
        return GapFiller(*parts, floor, whole)

    def fill(self, values: Array) -> None:
        """Replace each NaN in (pixels, bands). A pixel's result depends on no other pixel."""
        (bands, rank), spread = self.loadings.shape, self.spread.astype(float)
        gram = self.loadings.T @ self.loadings + self.noise * np.eye(rank)
        axes = np.linalg.solve(np.linalg.cholesky(gram), self.loadings.T)
        scale = np.divide(1, spread, out=np.zeros(bands), where=spread > 0)
        _fill(
            values, self.mean.astype(float), spread, scale, np.ascontiguousarray(axes), self.floor,
            float(np.finfo(values.dtype).max), self.whole, np.zeros(bands, bool),
            np.empty((rank, rank)), *np.empty((2, rank)), *np.empty((2, bands)),
        )  # fmt: skip


@summing_kernel
def _fill(
    values: Array, mean: Array, spread: Array, scale: Array, axes: Array, floor: float,
    largest: float, whole: bool, gaps: Array, inverse: Array, scores: Array, step: Array,
    fitted: Array, apart: Array,
) -> None:  # fmt: skip
    """Fill each pixel's gaps from its other bands.

    `axes` are the loadings, turned so that a pixel without gaps has no equations to solve.

    The last six arrays are room to work in.
    """
    rank, bands = axes.shape
    for pixel in range(len(values)):
        spectrum, count, changed = values[pixel], 0, pixel == 0
        for k in range(bands):
            gap = spectrum[k] != spectrum[k]
            count, changed, gaps[k] = count + gap, changed | (gap != gaps[k]), gap
            apart[k], fitted[k] = 0.0 if gap else spectrum[k] - mean[k], 0.0
        if changed:  # each gap changes the inverse by one term (Sherman and Morrison)
            for i in range(rank):
                for j in range(rank):
                    inverse[i, j] = i == j
            for k in range(bands):
                if gaps[k]:
                    rest = 1.0
                    for i in range(rank):
                        scores[i] = axes[i, k]
                    for i in range(rank):
                        total = 0.0
                        for j in range(rank):
                            total += inverse[i, j] * scores[j]
                        step[i], rest = total, rest - total * scores[i]
                    for i in range(rank):
                        factor = step[i] / rest
                        for j in range(rank):
                            inverse[i, j] += factor * step[j]
        if not count:
            continue
        for i in range(rank):
            total = 0.0
            for k in range(bands):
                total += axes[i, k] * (apart[k] * scale[k])
            scores[i] = total
        for i in range(rank):
            total = 0.0
            for j in range(rank):
                total += inverse[i, j] * scores[j]
            for k in range(bands):
                fitted[k] += axes[i, k] * total

        # The sample may lack this pixel's material. If its neighboring bands predict each other
        # clearly better than the fit does, as in an optical spectrum, gaps are interpolated.
        misfit = size = rough = last = second_last = 0.0
        present = 0
        for k in range(bands):
            fitted[k] *= spread[k]
            if not gaps[k]:
                misfit += (apart[k] - fitted[k]) ** 2
                size += apart[k] ** 2
                if present:  # a band at either end has one neighbor
                    guess = (second_last + apart[k]) / 2 if present > 1 else apart[k]
                    rough += (last - guess) ** 2
                last, second_last, present = apart[k], last, present + 1
        rough += (last - second_last) ** 2
        smooth = present >= LEAST_SMOOTH and CLEARLY * rough < min(misfit, size)
        before = -1
        for after in range(bands + 1):
            if after < bands and gaps[after]:
                continue
            for k in range(before + 1, after):
                if smooth and spread[k]:
                    left = apart[before if before >= 0 else after]
                    right = apart[after if after < bands else before]
                    fitted[k] = left + (right - left) * (k - before) / (after - before)
                value = mean[k] + fitted[k]
                if not abs(value) < largest:  # a spike may overflow
                    value = mean[k]
                spectrum[k] = max(np.rint(value) if whole else value, floor)
            before = after
