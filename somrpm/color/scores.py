"""How well a finished picture's color differences follow its spectra's."""

from dataclasses import dataclass

import numpy as np

from somrpm._typing import Array
from somrpm.color.space import to_lab
from somrpm.preprocessing.ranks import SCORED_PAIRS, rank_correlation, unit_ranks

VALUES_PER_BLOCK = 1 << 16


@dataclass(frozen=True)
class Scores:
    rank_correlation: float | None  # Spearman's, of spectral distance with CIE76 deltaE
    mean_delta_e: float | None


def score_picture(pixels: Array, rgb: Array, seed: int) -> Scores:
    """Score preprocessed pixels (n, bands) and their uint8 colors, on pairs of two pixels."""
    count = len(pixels)
    if count < 2:
        return Scores(None, None)
    random = np.random.default_rng(seed)
    first = random.integers(count, size=SCORED_PAIRS)
    second = (first + random.integers(1, count, size=SCORED_PAIRS)) % count
    delta_e = np.linalg.norm(to_lab(rgb[first]) - to_lab(rgb[second]), axis=1)
    squares = np.empty(SCORED_PAIRS)
    step = max(1, VALUES_PER_BLOCK // pixels.shape[1])
    for start in range(0, SCORED_PAIRS, step):
        block = slice(start, start + step)
        difference = np.subtract(pixels[first[block]], pixels[second[block]], dtype=np.float64)
        squares[block] = np.einsum("ij,ij->i", difference, difference)
    correlation = rank_correlation(unit_ranks(squares), unit_ranks(delta_e))
    return Scores(correlation, float(delta_e.mean()))
