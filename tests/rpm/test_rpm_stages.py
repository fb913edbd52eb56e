import numpy as np
import pytest
import rpm_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from somrpm._runtime.simd import vector_exp, vector_log
from somrpm.config.schema import RpmConfig
from somrpm.rpm import layout as stage_module
from somrpm.rpm.distances import pair_distances
from somrpm.rpm.layout import Stage, lay_out, orient, relax, ring_points
from somrpm.som.grid import Grid

quick = settings(derandomize=True, deadline=None, max_examples=60)


def smooth_weights(size, seed=0):
    """Like a trained map's: a bent, noisy torus."""
    random = np.random.default_rng(seed)
    points = oracle.points(oracle.start(size, False))
    return np.exp(points @ random.normal(size=(3, 7))) + random.normal(0, 0.02, (size**2, 7))


def assert_same_places(actual, expected):
    assert np.abs((actual - expected + 0.5) % 1 - 0.5).max() < 1e-9


@pytest.mark.parametrize("on_ring", [False, True])
@pytest.mark.parametrize("rigidity", [-1, -0.5, 0, 0.3, 1, 10])
@pytest.mark.parametrize(("size", "hexagonal"), [(2, True), (3, False), (6, True), (16, True)])
def test_steps_equal_the_oracle(size, hexagonal, rigidity, on_ring):
    weights = smooth_weights(size) + 1e6
    weights[1] = weights[0]
    start, rate = oracle.start(size, hexagonal), 0.01 if on_ring else 0.5
    expected = oracle.stage(start, cdist(weights, weights), rigidity, on_ring, rate, 50, 8)
    stage = Stage(on_ring, rate, 50, 0.9999, 8)
    places, energy = relax(start, pair_distances(weights, "euclidean"), rigidity, stage)
    np.testing.assert_allclose(energy, expected[1], rtol=1e-9)
    assert_same_places(places, expected[0])


@pytest.mark.parametrize("pairs_per_call", [1, 1 << 25])
def test_a_stage_ends_by_patience_with_its_best_layout(monkeypatch, pairs_per_call):
    monkeypatch.setattr(stage_module, "PAIRS_PER_CALL", pairs_per_call)
    weights, start = smooth_weights(6), oracle.start(6, True)
    expected = oracle.stage(start, cdist(weights, weights), 0, False, 0.5, 4, 10_000, 0.99)
    stage = Stage(False, 0.5, 4, 0.99, 10_000)
    places, energy = relax(start, pair_distances(weights, "euclidean"), 0, stage)
    assert energy.argmin() == len(energy) - 5 > 0
    np.testing.assert_allclose(energy, expected[1], rtol=1e-9)
    assert_same_places(places, expected[0])


@pytest.mark.parametrize("flat_stage", [True, False])
def test_the_whole_layout_equals_the_oracle(flat_stage):
    weights, hits = smooth_weights(6, 1), np.arange(36) ** 2
    distances = cdist(weights, weights)
    config = RpmConfig(flat_stage=flat_stage, max_iterations=15, rotations=7)
    layout = lay_out(weights, hits, Grid(6, True), config, 0.5, 3)

    places, flat_energy = oracle.start(6, True), []
    if flat_stage:
        places, flat_energy = oracle.stage(places, distances, 0.5, False, 0.5, 10, 15)
    pairs = tuple(np.random.default_rng(3).choice(36, (2, 20_000), p=hits / hits.sum()))
    candidates = oracle.orientations(places, 7)
    scores = [
        spearmanr(distances[pairs], cdist(*[oracle.points(each)] * 2)[pairs]).statistic
        for each in candidates
    ]
    places, ring_energy = oracle.stage(
        candidates[np.argmax(scores)], distances, 0.5, True, 0.01, 50, 15
    )
    np.testing.assert_allclose(layout.flat_energy, flat_energy, rtol=1e-9)
    np.testing.assert_allclose(layout.ring_energy, ring_energy, rtol=1e-9)
    assert_same_places(layout.places, places)
    np.testing.assert_allclose(ring_points(layout.places), oracle.points(places), atol=1e-8)


def test_orientation_recovers_a_swapped_and_shifted_ring():
    true = np.random.default_rng(0).random((49, 2))
    distances = pair_distances(oracle.points(true), "euclidean")
    turned = ((true - [0, 0.3]) % 1)[:, ::-1]
    assert_same_places(orient(turned, distances, np.ones(49), 10, 0), true)


@pytest.mark.parametrize("scale", [2.0**-67, 2.0**67])
def test_the_weights_scale_changes_only_the_energy(scale):
    weights, arguments = smooth_weights(6), (np.ones(36), Grid(6, True), RpmConfig(), 0, 0)
    plain, scaled = lay_out(weights, *arguments), lay_out(weights * scale, *arguments)
    np.testing.assert_array_equal(scaled.places, plain.places)
    np.testing.assert_array_equal(scaled.ring_energy, plain.ring_energy * scale)


def test_a_rigidity_that_is_zero_but_for_rounding_acts_as_zero():
    arguments = smooth_weights(6), np.ones(36), Grid(6, True), RpmConfig()
    nearly = np.arange(-0.5, 1, 0.1)[5]
    assert nearly != 0
    np.testing.assert_array_equal(
        lay_out(*arguments, nearly, 0).places, lay_out(*arguments, 0, 0).places
    )


def test_equal_neurons_stay_put():
    layout = lay_out(np.full((16, 3), 7.0), np.zeros(16), Grid(4, True), RpmConfig(), 0, 0)
    np.testing.assert_array_equal(layout.places, oracle.start(4, True))


@quick
@given(
    size=st.integers(2, 5),
    kinds=st.integers(1, 6),
    rigidity=st.floats(-1, 10),
    rate=st.floats(1e-3, 10),
    power=st.integers(-20, 20),
)
def test_layouts_stay_on_the_torus(size, kinds, rigidity, rate, power):
    random = np.random.default_rng(kinds)
    weights = random.integers(kinds, size=(size**2, 1)) * 10.0**power
    config = RpmConfig(flat_rate=rate, ring_rate=rate, max_iterations=200)
    layout = lay_out(
        weights, random.integers(3, size=size**2), Grid(size, False), config, rigidity, 0
    )
    assert ((layout.places >= 0) & (layout.places < 1)).all()
    assert np.isfinite(layout.flat_energy).all() and np.isfinite(layout.ring_energy).all()


@quick
@given(st.floats(-230, 230))
def test_vector_log_and_exp(exponent):
    value = np.exp(exponent)
    assert vector_exp(exponent) == pytest.approx(value, rel=1e-13, abs=0)
    assert vector_log(value) == pytest.approx(np.log(value), rel=1e-14, abs=1e-16)
