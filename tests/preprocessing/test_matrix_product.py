"""The products with a few axes, against NumPy in float64."""

import numpy as np
import pytest

from somrpm.preprocessing.matrix_product import scores_along, standard_scores


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_any_shape(dtype):
    random = np.random.default_rng(0)
    for pixels, bands, count in random.integers([0, 1, 1], [70, 70, 40], (60, 3)):
        values = random.normal(5, 1, (2 * pixels, bands)).astype(dtype)[::2]
        axes, (mean, scale) = random.normal(size=(bands, count)), random.random((2, bands))
        scores = scores_along(values, axes)
        assert scores.dtype == dtype
        np.testing.assert_allclose(scores, values @ axes, atol=500 * np.finfo(dtype).eps)

        standard = (values - mean) * scale
        scores, squares = standard_scores(values, mean, scale, axes)
        np.testing.assert_allclose(scores, standard @ axes, atol=1e-4)
        np.testing.assert_allclose(squares, (standard**2).sum(axis=1), rtol=1e-5)


def test_values_on_a_large_offset_keep_their_digits():
    standard = np.random.default_rng(0).normal(size=(9, 20))
    scores, _ = standard_scores(standard + 1e9, np.full(20, 1e9), np.ones(20), np.eye(20))
    np.testing.assert_allclose(scores, standard, atol=1e-6)
