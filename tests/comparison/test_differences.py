import numpy as np
import pytest
from scipy import stats

from somrpm.analysis.differences import compare_spectra


def discoveries(
    random, sizes=(5, 5), spreads=(0.2, 0.2), counts=(500, 500), fold=1, bands=300, unevenness=0
):
    spread, level = (np.repeat(each, sizes)[:, None] for each in (spreads, counts))
    spread = spread * random.lognormal(0, unevenness, bands)
    means = random.lognormal(0, 1, bands) * np.exp(spread * random.normal(size=(len(level), bands)))
    means[: sizes[0], :3] *= fold
    sums, ones = random.poisson(means * level).astype(float), np.ones(len(level))
    p = compare_spectra(sums, ones, sizes[0], np.zeros(bands, bool), ones)[1]
    return stats.false_discovery_control(p) < 0.05


@pytest.mark.parametrize(
    "case",
    [{"unevenness": 0.5}, {"counts": (0.3, 3)}, {"sizes": (3, 8), "spreads": (0.4, 0.1)}],
    ids=str,
)
def test_q_keeps_its_promise(case):
    random = np.random.default_rng(0)
    assert np.mean([discoveries(random, **case).any() for _ in range(100)]) <= 0.1


def test_three_ions_are_found_among_thousands():
    random = np.random.default_rng(0)
    found = np.array([discoveries(random, fold=2.5, bands=3000) for _ in range(10)])
    assert found[:, :3].mean() > 0.9 and found[:, 3:].sum() <= 4
