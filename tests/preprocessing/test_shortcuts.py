"""Work that is left out to save time must change no result."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from somrpm import cleaning
from somrpm._runtime.limits import Resources
from somrpm.cleaning import choose_bands
from somrpm.config.schema import Config
from somrpm.engine.dataset import Backend, Dataset
from somrpm.engine.scene import open_scenes
from somrpm.preprocessing import sampling
from somrpm.preprocessing.gaps import GapFiller
from somrpm.preprocessing.noise_model import NoiseModel
from somrpm.preprocessing.rare import OpticalOutliers
from somrpm.preprocessing.sampling import Reservoir


def lit(place=np.s_[:0], value=0):
    cube = np.random.default_rng(0).normal(500, 20, (20, 30, 12)).astype(np.float32)
    cube[place] = value
    return cube


ONE_PASS = {
    "clean": (lit(), 600, 12),
    "a column of fill": (lit(np.s_[:, 7], -9999), 580, 12),
    "a column of gaps": (lit(np.s_[:, 7, 3], np.nan), 600, 12),
    "dead bands": (lit(np.s_[..., 3:5], 0), 600, 10),
    "empty pixels": (np.random.default_rng(0).poisson(0.2, (20, 30, 12)), 600, 12),
}


@pytest.mark.parametrize(("cube", "pixels", "bands"), ONE_PASS.values(), ids=ONE_PASS)
def test_one_pass_is_enough_to_check_a_usual_cube(monkeypatch, cube, pixels, bands):
    passes, plain_map, config = [], Dataset.map, Config()
    monkeypatch.setattr(Dataset, "map", lambda *given: passes.append(1) or plain_map(*given))
    backend = Backend(Resources(threads=1, memory=1 << 31))
    with backend.dataset(open_scenes([cube], config.input), config) as dataset:
        chosen = choose_bands(dataset)
        careful = replace(chosen.reader, flawless=False, has_spikes=True)
        quick, slow = (r.read(dataset.scene, dataset.blocks[0]) for r in (chosen.reader, careful))
    assert (len(passes), chosen.valid_pixels, chosen.sample.shape[1]) == (1, pixels, bands)
    assert np.array_equal(quick[0].values, slow[0].values) and np.array_equal(quick[1], slow[1])


def checked(cube):
    config, backend = Config(), Backend(Resources(threads=1, memory=1 << 31))
    with backend.dataset(open_scenes([cube], config.input), config) as dataset:
        chosen = choose_bands(dataset)
        found, _ = chosen.reader.read(dataset.scene, dataset.blocks[0])
    return chosen.valid_pixels, chosen.sample, found.valid, found.values


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_dropping_dead_bands_without_another_pass_changes_no_pixel(monkeypatch, dtype):
    for dead, fill, place, sparse in product(
        (0, 7), (0, 7, -1, -9999, 32767, 65535), (np.s_[:, :4], np.s_[5, 9]), (False, True)
    ):
        cube = np.random.default_rng(0).poisson(0.5 if sparse else 500, (20, 30, 12))
        cube[place] = fill
        cube[..., 3:5] = dead
        quick = checked(cube := cube.astype(dtype))
        with monkeypatch.context() as patch:
            patch.setattr(cleaning, "_may_hide_fill", lambda *_: True)
            np.testing.assert_equal(quick, checked(cube), err_msg=f"{dead, fill, place, sparse}")


@pytest.mark.parametrize("border", [0, 15, 25])
def test_expecting_most_pixels_to_be_valid_changes_no_sample(monkeypatch, border):
    monkeypatch.setattr(sampling, "SAMPLE_PIXELS", (40, 40))
    config, cube = Config(), lit(np.s_[:, :border], np.nan)
    backend = Backend(Resources(threads=1, memory=1 << 31))
    with backend.dataset(open_scenes([cube], config.input), config) as dataset:
        quick = choose_bands(dataset)
        monkeypatch.setattr(cleaning, "EXPECTED_VALID", 0)
        slow = choose_bands(dataset)
    assert len(slow.sample) == 40 and np.array_equal(quick.sample, slow.sample)
    assert len(slow.pairs[0]) == 20 and np.array_equal(quick.pairs, slow.pairs)


@pytest.mark.parametrize("size", [1, 40, 5000])
def test_a_reservoir_holds_the_lowest_keys_in_their_order(size):
    random, reservoir = np.random.default_rng(size), Reservoir(size, 0)
    keys = random.random(2000)
    for part in np.split(np.arange(len(keys)), np.sort(random.integers(len(keys), size=30))):
        reservoir.add(keys[part], part)
    assert np.array_equal(reservoir.columns()[0], np.sort(np.argsort(keys)[:size]))


@pytest.mark.parametrize("has_brightness", [True, False])
@pytest.mark.parametrize("strength", [3, 3000])
def test_no_optical_outlier_is_lost_to_the_bound(strength, has_brightness):
    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.normal(size=(40, 9)))[0]
    mean, variances = 30 * strength * axes[:, 0], np.geomspace(strength**2, 1.1, 8)
    noise = NoiseModel("optical", np.ones(40), mean, has_brightness * mean / (mean @ mean))
    values = random.normal(size=(2000, 8)) * variances**0.5 @ axes[:, 1:].T
    values += random.normal(1, 0.2 * has_brightness, (2000, 1)) * mean
    values += random.normal(size=values.shape) * random.uniform(0.5, 2.5, (2000, 1))
    detector = OpticalOutliers(noise, axes[:, 1:], variances, least=100)
    far, found = (f(values.astype(np.float32)) > 100 for f in (detector.distances, detector.scores))
    assert far.sum() > 100 and np.array_equal(found, far)


def test_gaps_get_their_mean_given_the_other_bands():
    random = np.random.default_rng(0)
    mean, spread, loadings = random.random(7), 1 + random.random(7), random.normal(size=(7, 3))
    covariance = (loadings @ loadings.T + 0.1 * np.eye(7)) * np.outer(spread, spread)
    values = random.multivariate_normal(mean, covariance, 60)
    gaps = np.repeat(random.random((30, 7)) < 0.25, 2, axis=0)
    GapFiller(mean, spread, loadings, 0.1).fill(filled := np.where(gaps, np.nan, values))
    for own, gap, result in zip(values, gaps, filled, strict=True):
        weights = np.linalg.solve(covariance[~gap][:, ~gap], (own - mean)[~gap])
        np.testing.assert_allclose(result, mean + covariance[:, ~gap] @ weights, atol=1e-9)
