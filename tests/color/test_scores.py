import color_oracle as oracle
import numpy as np
import pytest
from scipy.stats import spearmanr

from somrpm.color.scores import Scores, score_picture
from somrpm.preprocessing.ranks import rank_correlation, unit_ranks


@pytest.mark.parametrize("levels", [3, 10**9])
def test_rank_correlation_is_spearmans(levels):
    first, noise = np.random.default_rng(0).integers(levels, size=(2, 500))
    correlation = rank_correlation(unit_ranks(first), unit_ranks(noise - first))
    assert correlation == pytest.approx(spearmanr(first, noise - first).statistic, rel=1e-12)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_scores_agree_with_the_oracle_on_other_pairs(scale):
    random = np.random.default_rng(0)
    rgb = random.integers(256, size=(3000, 3), dtype=np.uint8)
    pixels = (rgb @ random.normal(size=(3, 40)) * scale).astype(np.float32)
    correlation, contrast = oracle.scores(pixels, oracle.lab_of(rgb))
    scores = score_picture(pixels, rgb, 5)
    assert scores.rank_correlation == pytest.approx(correlation, abs=0.015)
    assert scores.mean_delta_e == pytest.approx(contrast, abs=1)
    assert scores == score_picture(pixels, rgb, 5) != score_picture(pixels, rgb, 6)


def test_undefined_scores_are_none():
    pixels, black = np.arange(9, dtype=np.float32)[:, None], np.zeros((9, 3), np.uint8)
    assert score_picture(pixels[:0], black[:0], 0) == Scores(None, None)
    assert score_picture(pixels[:1], black[:1], 0) == Scores(None, None)
    assert score_picture(pixels, black, 0) == Scores(None, 0)
