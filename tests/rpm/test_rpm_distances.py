import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from somrpm.errors import ConfigError
from somrpm.rpm import distances as module
from somrpm.rpm.distances import check_metric, pair_distances

METRICS = [
    "braycurtis",
    "canberra",
    "chebyshev",
    "cityblock",
    "correlation",
    "cosine",
    "euclidean",
    "jensenshannon",
    "mahalanobis",
    "minkowski",
    "seuclidean",
    "sqeuclidean",
]


def matrix(weights, metric):
    distances, neurons = pair_distances(weights, metric), np.arange(len(weights))
    return distances.between(neurons[:, None], neurons).astype(float) * distances.unit


@pytest.mark.parametrize("neurons", [25, 36])
@pytest.mark.parametrize("metric", METRICS)
def test_distances_equal_pdist(metric, neurons):
    check_metric(metric)
    weights = np.random.default_rng(0).random((neurons, 5))
    expected = pdist(weights, metric)
    np.testing.assert_allclose(matrix(weights, metric), squareform(expected), rtol=1e-10)
    once = pair_distances(weights, metric)
    assert once.table.sum() * once.unit == pytest.approx(expected.sum())


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_the_float32_table_of_a_large_map_holds_any_scale(monkeypatch, metric, scale):
    monkeypatch.setattr(module, "MOST_FLOAT64_NEURONS", 4)
    weights = np.random.default_rng(0).random((16, 5)) * scale
    assert pair_distances(weights, metric).table.dtype == np.float32
    np.testing.assert_allclose(matrix(weights, metric), squareform(pdist(weights, metric)), 1e-6)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_constant_bands_add_nothing(metric):
    weights = np.random.default_rng(0).random((9, 3))
    padded = np.hstack([weights, np.full((9, 20), 0.1)])
    np.testing.assert_allclose(matrix(padded, metric), squareform(pdist(weights, metric)), 1e-9)


def test_a_spectrum_of_zeros_is_furthest_by_angle(caplog):
    weights = np.random.default_rng(0).random((9, 3))
    weights[:2] = 0
    distances = matrix(weights, "cosine")
    assert distances[0, 1] == 0
    np.testing.assert_allclose(distances[0, 2:], pdist(weights[2:], "cosine").max())
    assert "undefined for 14 pairs" in caplog.text


def test_a_metric_undefined_for_the_data_is_refused():
    with pytest.raises(ConfigError, match="undefined for most"):
        pair_distances(np.arange(9.0)[:, None], "correlation")


@pytest.mark.parametrize("name", ["euclid ean", "", "dice", "hamming", "jaccard", "yule"])
def test_unusable_metrics_are_refused(name):
    with pytest.raises(ConfigError, match="such as euclidean"):
        check_metric(name)
