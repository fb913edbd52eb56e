"""Fill the few bands that a pixel lacks from those that it has."""

from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import kernel
from somrpm._typing import Array
from somrpm.preprocessing.noise import SpikeRule, without
from somrpm.preprocessing.statistics import chance_variance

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
        whole = bool((filled == np.rint(filled)).all())
        rank = min(RANK, bands // 2, len(sample) // 2)
        filled = sample.astype(np.float64)  # the first guess is interpolated, or else the median
        varies = (np.fmax.reduce(sample) > np.fmin.reduce(sample)).astype(float)
        GapFiller(median.astype(float), varies, np.zeros((bands, 0)), 1.0).fill(filled)
        for _ in range(ROUNDS):
            filled -= median  # so that a constant band keeps its exact value
            shift, spread = filled.mean(axis=0), filled.std(axis=0)
            filled -= shift
            filled /= np.where(spread > 0, spread, 1)
            sizes, directions = np.linalg.svd(filled, full_matrices=False)[1:]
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
        gram = self.loadings.T @ self.loadings + self.noise * np.eye(self.loadings.shape[1])
        limits = self.floor, float(np.finfo(values.dtype).max)
        _fill(values, self.mean, self.spread, self.loadings, gram, limits, self.whole)


@kernel
def _fill(
    values: Array, mean: Array, spread: Array, loadings: Array, gram: Array,
    limits: tuple[float, float], whole: bool,
) -> None:  # fmt: skip
    bands, rank = loadings.shape
    matrix, scores = np.empty((rank, rank)), np.empty(rank)
    fitted, apart = np.empty(bands), np.empty(bands)
    for pixel in range(len(values)):
        spectrum, gaps = values[pixel], 0
        for k in range(bands):
            gaps += np.isnan(spectrum[k])
        if not gaps:
            continue
        for i in range(rank):
            scores[i] = 0
            for j in range(rank):
                matrix[i, j] = gram[i, j]
        for k in range(bands):
            standard = (spectrum[k] - mean[k]) / spread[k] if spread[k] else 0.0
            if np.isnan(spectrum[k]):
                for i in range(rank):
                    for j in range(rank):
                        matrix[i, j] -= loadings[k, i] * loadings[k, j]
            else:
                for i in range(rank):
                    scores[i] += loadings[k, i] * standard
        _solve(matrix, scores)

        # The sample may lack this pixel's material. If its neighboring bands predict each other
        # clearly better than the fit does, as in an optical spectrum, gaps are interpolated.
        misfit = size = rough = last = second_last = 0.0
        present = 0
        for k in range(bands):
            total = 0.0
            for i in range(rank):
                total += loadings[k, i] * scores[i]
            fitted[k], apart[k] = total * spread[k], spectrum[k] - mean[k]
            if not np.isnan(spectrum[k]):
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
            if after < bands and np.isnan(spectrum[after]):
                continue
            for k in range(before + 1, after):
                if smooth and spread[k]:
                    left = apart[before if before >= 0 else after]
                    right = apart[after if after < bands else before]
                    fitted[k] = left + (right - left) * (k - before) / (after - before)
                value = mean[k] + fitted[k]
                if not abs(value) < limits[1]:  # a spike may overflow
                    value = mean[k]
                spectrum[k] = max(np.rint(value) if whole else value, limits[0])
            before = after


@kernel
def _solve(matrix: Array, vector: Array) -> None:
    """Gaussian elimination in place. A positive definite matrix needs no pivoting."""
    size = len(vector)
    for i in range(size):
        for row in range(i + 1, size):
            factor = matrix[row, i] / matrix[i, i]
            for j in range(size):
                matrix[row, j] -= factor * matrix[i, j]
            vector[row] -= factor * vector[i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            vector[i] -= matrix[i, j] * vector[j]
        vector[i] /= matrix[i, i]
