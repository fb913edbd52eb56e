from itertools import pairwise

import numpy as np
import pytest
import reduction_oracle as oracle
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.svm import SVC

from somrpm.config.schema import ReductionConfig
from somrpm.reduction.linear_svm import svm_normal
from somrpm.reduction.methods import fit_projection
from somrpm.reduction.neighbors import Neighbors
from somrpm.reduction.scatter import Scatter
from somrpm.reduction.scoring import confusion, scores
from somrpm.reduction.splits import block_split, random_split
from somrpm.reduction.svm_dica import Objective, ascend, svm_dica

pytestmark = pytest.mark.filterwarnings("ignore:FastICA did not converge")

METHODS = ("pca", "ica", "mnf", "lda", "dica", "svm-dica")
quick = settings(derandomize=True, deadline=None, max_examples=25)


def clouds(seed=0, pixels=400, bands=12, classes=6):
    random = np.random.default_rng(seed)
    members = np.arange(pixels) % classes
    sources = random.normal(size=(classes, bands))[members] + random.laplace(size=(pixels, bands))
    return (sources @ random.normal(size=(bands, bands))).astype(np.float32), members


def features_by(method, pixels, members, differences=None, **changes):
    differences = np.diff(pixels, axis=0) if differences is None else differences
    projection = fit_projection(method, pixels, members, differences, ReductionConfig(**changes), 0)
    return projection(pixels).astype(float), projection


def assert_equal_but_for_signs(found, expected):
    signs = np.sign((found * expected).sum(axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=1e-4 * np.abs(expected).max())


def dica_problem(seed, weight):
    pixels, members = clouds(seed)
    centered = pixels - pixels.mean(axis=0, dtype=float)
    whitened = np.linalg.svd(centered, full_matrices=False)[0] * np.sqrt(len(pixels))
    between, within = oracle.covariances(whitened, members)
    start = np.linalg.qr(np.random.default_rng(seed).normal(size=(12, 3)))[0]
    return (whitened, between, within + 0.03 * np.eye(12), weight), start


@pytest.mark.parametrize("weight", [0, 0.1, 10])
def test_dica_gradient_agrees_with_finite_differences(weight):
    problem, start = dica_problem(1, weight)
    value, gradient = Objective(*problem)(start)
    steps = 1e-5 * np.eye(start.size).reshape(-1, *start.shape)
    ends = [[oracle.dica_objective(*problem, start + s * step) for step in steps] for s in (1, -1)]
    expected = np.subtract(*ends).reshape(start.shape) / 2e-5
    assert value == pytest.approx(oracle.dica_objective(*problem, start), rel=1e-12)
    assert np.linalg.norm(gradient() - expected) < 1e-7 * np.linalg.norm(expected)


@quick
@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 10, 1e6]))
def test_dica_objective_never_falls(seed, weight):
    problem, start = dica_problem(seed, weight)
    path = list(ascend(Objective(*problem), start))
    values = [oracle.dica_objective(*problem, directions) for directions in path]
    assert len(path) > 1 and all(after > before for before, after in pairwise(values))
    np.testing.assert_allclose(path[-1].T @ path[-1], np.eye(3), atol=1e-12)


@pytest.mark.parametrize(("classes", "from_svms"), [(2, 1), (3, 3), (8, 8)])
def test_hybrid_subspaces_are_orthogonal(classes, from_svms):
    pixels, members = clouds(classes=classes)
    data = (pixels - pixels.mean(axis=0, dtype=float)) / pixels.std(axis=0)
    margins, independent = svm_dica(
        data, members, Scatter.of(data, members), 0.1, ReductionConfig()
    )
    root = scipy.linalg.sqrtm(oracle.covariances(data, members)[1] + 0.1 * np.eye(12))
    assert (margins.shape[1], independent.shape[1]) == (from_svms, 10 - from_svms)
    np.testing.assert_allclose((root @ margins).T @ (root @ independent), 0, atol=1e-9)
    np.testing.assert_allclose(
        np.cov((data @ independent).T, bias=True), np.eye(10 - from_svms), atol=1e-9
    )
    if classes == 2:
        normal = SVC(C=0.03, kernel="linear").fit(data @ np.linalg.inv(root), members).coef_[0]
        cosine = normal @ root @ margins[:, 0] / np.linalg.norm(normal)
        assert abs(cosine) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("sizes", "apart", "cost"),
    [((1, 1), 1, 0.03), ((3, 200), 1, 0.03), ((90, 60), 0.3, 1), ((40, 40), 30, 1000)],
)
def test_the_linear_svm_equals_scikit_learns(sizes, apart, cost):
    members = np.repeat([1, 0], sizes)
    pixels = np.random.default_rng(0).normal(500 + apart * members[:, None], 1, (len(members), 9))
    pixels[-1] = pixels[-2] if len(pixels) > 2 else pixels[-1]
    expected = SVC(C=cost, kernel="linear", tol=1e-6).fit(pixels - 500, members).coef_[0]
    found = svm_normal(pixels[members == 1], pixels[members == 0], cost)
    assert np.linalg.norm(found - expected) < 5e-3 * np.linalg.norm(expected)


def test_pca_is_the_singular_value_decomposition():
    pixels, members = clouds()
    left, strengths, _ = np.linalg.svd(pixels - pixels.mean(axis=0, dtype=float), False)
    assert_equal_but_for_signs(features_by("pca", pixels, members)[0], (left * strengths)[:, :10])


def test_ica_finds_the_sources():
    random = np.random.default_rng(0)
    sources = random.laplace(size=(3000, 3))
    pixels = (sources @ random.normal(size=(3, 8))).astype(np.float32)
    found, _ = features_by("ica", pixels, None, features=3)
    assert np.abs(np.corrcoef(found.T, sources.T)[:3, 3:]).max(axis=0).min() > 0.99


def test_mnf_solves_signal_against_noise():
    (pixels, members), (differences, _) = clouds(), clouds(seed=1, classes=1)
    noise = differences.T.astype(float) @ differences / (2 * len(differences))
    vectors = scipy.linalg.eigh(np.cov(pixels.T), noise)[1][:, ::-1]
    expected = (pixels - pixels.mean(axis=0, dtype=float)) @ vectors[:, :4]
    assert_equal_but_for_signs(
        features_by("mnf", pixels, members, differences, features=4)[0], expected
    )


@pytest.mark.parametrize("shape", [(400, 12), (30, 80)])
def test_lda_equals_the_oracle_even_with_more_bands_than_pixels(shape):
    pixels, members = clouds(0, *shape)
    expected = oracle.shrinkage_lda(pixels.astype(float), members, 5, 0.03, 0.1)
    assert_equal_but_for_signs(features_by("lda", pixels, members, features=5)[0], expected)


def test_the_sheets_components_are_dicas_own():
    features, projection = features_by("dica", *clouds(), features=4)
    components = features @ np.transpose(list(projection.components.values()))
    np.testing.assert_allclose(np.cov(components.T, bias=True), np.eye(4), atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(2, 12, 2), (5, 1, 2), (9, 40, 3), (200, 3, 2), (200, 12, 2)])
def test_few_pixels_few_bands_and_copied_bands(method, shape):
    pixels, members = clouds(3, *shape)
    pixels = np.column_stack([pixels, pixels[:, 0], np.ones(len(pixels))]).astype(np.float32)
    features, _ = features_by(method, pixels, members)
    assert features.shape[1] == min(10, shape[0] - 1, shape[1])
    assert np.isfinite(features).all() and features.std(axis=0).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("method", METHODS)
@quick
@given(st.integers(0, 10**6))
def test_sparse_counts_of_any_scale_give_finite_features(method, seed):
    random = np.random.default_rng(seed)
    count, bands = random.integers([2, 1], [14, 30])
    scales = 10.0 ** random.integers(-9, 9, (2, 1, bands)) * random.integers(2) + 1e-9
    pixels, differences = (scales * random.poisson(0.3, (2, count, bands))).astype(np.float32)
    pixels[0] += scales[0, 0]
    pixels[1] = 0
    if random.integers(2):  # each spectrum in both classes: nothing tells them apart
        pixels = pixels.repeat(2, axis=0)
    features, _ = features_by(method, pixels, np.arange(len(pixels)) % 2, differences[:3])
    assert np.isfinite(features).all() and features.any()


@quick
@given(
    st.integers(1, 3000), st.integers(1, 12), st.integers(1, 9), st.sampled_from([1e-30, 1, 1e30])
)
def test_neighbors_equal_a_full_search(pixels, width, count, scale):
    random = np.random.default_rng(pixels)
    features, queries = (
        (scale * random.normal(size=(n, width))).astype("f4") for n in (pixels, 60)
    )
    queries[:5] = features[random.integers(pixels, size=5)]
    members = random.integers(250, 255, pixels)
    found = Neighbors.fit(features, members, count)(queries)
    np.testing.assert_array_equal(found, oracle.nearest_vote(features, members, queries, count))


@pytest.mark.parametrize("count", [1, 3, 80])
def test_neighbors_equal_a_full_search_where_classes_lie_apart(count):
    """Here the search passes over nodes of one class, and near a border has to go back to them."""
    random = np.random.default_rng(count)
    features, queries = (random.normal(size=(n, 3)).astype("f4") for n in (5001, 400))
    members = np.digitize(features[:, 0], [-0.4, 0.7])
    members[::97] = 3
    found = Neighbors.fit(features, members, count)(queries)
    np.testing.assert_array_equal(found, oracle.nearest_vote(features, members, queries, count))


def test_a_training_pixel_is_certain_unless_another_class_has_its_copy():
    features = np.random.default_rng(0).normal(size=(500, 4)).astype("f4")
    features[1] = features[0]
    members = np.arange(500) % 3
    winners, confidence = Neighbors.fit(features, members, 3).with_confidence(features)
    assert (winners == members)[2:].all() and (confidence[2:] == 1).all()
    assert confidence[:2].tolist() == [0.5, 0.5]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_scores_equal_scikit_learns():
    random = np.random.default_rng(0)
    truth = random.choice([0, 1, 3], 500, p=[0.7, 0.2, 0.1])
    predicted = np.where(random.random(500) < 0.6, truth, random.integers(4, size=500))
    judges = metrics.accuracy_score, metrics.balanced_accuracy_score, metrics.cohen_kappa_score
    matrix = confusion(truth, predicted, 4)
    assert scores(matrix) == pytest.approx([judge(truth, predicted) for judge in judges])
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(truth, predicted))


def test_random_splits_serve_small_classes():
    members = np.repeat(np.arange(5), [1, 2, 3, 12, 200])
    train, test = random_split(members, 0.1, np.random.default_rng(0))
    assert np.bincount(members[train]).tolist() == [0, 1, 2, 3, 20]
    assert sorted([*train, *test]) == list(range(len(members)))


@quick
@given(st.integers(0, 1000))
def test_block_splits_keep_filter_windows_apart(seed):
    random = np.random.default_rng(seed)
    rows, cols = np.nonzero(random.random((110, 90)) < 0.2)
    members = (rows // 20 + cols // 20) % 4
    train, test = block_split(rows, cols, members, 0.1, None, random)
    apart = np.maximum(*(np.abs(axis[train, None] - axis[test]) for axis in (rows, cols)))
    assert apart.min() > 8
    assert len(set(members[train])) == 4 and len(train) == pytest.approx(0.1 * len(rows), rel=0.05)
