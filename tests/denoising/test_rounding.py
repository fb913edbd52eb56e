"""Spectra without noise, where rounding could give an infinity or a NaN."""

import numpy as np
import pytest

from somrpm.preprocessing.noise_kinds import are_peak_areas
from somrpm.preprocessing.noise_model import NoiseModel, Unpredictable
from somrpm.preprocessing.rare import OpticalOutliers

pytestmark = pytest.mark.filterwarnings("error")


def test_a_pair_with_next_to_nothing_in_one_pixel_does_not_decide_the_kind_of_noise():
    random = np.random.default_rng(0)
    first, second = random.lognormal(0, 1.5, 60) * random.lognormal(0, 0.3, (2, 500, 60))
    second[::2] *= 1e-30
    assert are_peak_areas((first, second))


def test_an_outlier_that_is_the_mean_spectrum_gets_an_empty_filter():
    noise = NoiseModel("optical", np.ones(4), np.ones(4), np.full(4, 0.25))
    detector = OpticalOutliers(noise, np.eye(4)[:, :1], np.array([9.0]))
    filters = detector.filters(np.array([[2.0, 2, 2, 2], [1, 3, 1, -1]]))
    np.testing.assert_allclose(filters, [[0, 0, 0, 0], [0, 0.5**0.5, 0, -(0.5**0.5)]])


def test_a_very_faint_band_changes_the_errors_of_no_other():
    sample = np.random.default_rng(0).standard_normal((2000, 6)).astype(np.float32)
    units = np.array([1e6] * 5 + [1e-37], np.float32)
    scaled, plain = Unpredictable(sample * units), Unpredictable(sample)
    np.testing.assert_allclose(scaled.extremes, plain.extremes * units, rtol=1e-4)
