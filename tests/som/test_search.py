"""Every strategy finds the oracle's neurons, on data built to break its bounds."""

import os
import platform
import subprocess
import sys

import cubes
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from somrpm._runtime.threads import PART_VALUES, use_threads
from somrpm.config.schema import SomConfig
from somrpm.som.batch import train_batch
from somrpm.som.search.accumulator import scales_for
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.dense import DenseRows
from somrpm.som.search.epochs import LocalPixels
from somrpm.som.search.group_epochs import sort_alike
from somrpm.som.search.kd_leaves import kd_leaves
from somrpm.som.search.lower_bounds import order_neurons
from somrpm.som.search.planner import Planner
from somrpm.som.search.sparse import SparseRows
from somrpm.som.search.tile_epochs import FIRST_SORT

SIGMA_MIN = cubes.PUBLISHED["som.sigma_min"]
STRATEGIES = [
    pytest.param(storage, dimensions, id=f"{storage.__name__}-{dimensions}")
    for storage in (DenseRows, SparseRows)
    for dimensions in (0, 2, 12)
] + [pytest.param(DenseRows, "groups", id="groups")]


def planner_for(pixels, storage, dimensions):
    """Force a strategy. The search by groups then takes any number of bands."""
    planner = Planner(pixels, storage, None if dimensions == "groups" else dimensions)
    planner.by_groups |= dimensions == "groups"
    return planner


def held(pixels, neurons, storage, dimensions):
    planner = planner_for(pixels, storage, dimensions)
    shards = [planner.storage.of(part) for part in np.array_split(pixels, 3) if len(part)]
    return LocalPixels(
        shards, scales_for(len(pixels), np.abs(pixels).max(axis=0)), planner, neurons
    )


def trained(pixels, start, config, storage, dimensions, threads):
    with use_threads(threads):
        return list(train_batch(held(pixels, len(start), storage, dimensions), start, config))


def assert_exact(pixels, weights, storage, dimensions):
    """Check one search with details, and one as training does it."""
    distances = oracle.squared_distances(pixels, weights)
    order = oracle.ranking(pixels, weights)
    found = BmuSearch(weights, planner_for(pixels, storage, dimensions), len(pixels)).find(pixels)
    rows = np.arange(len(pixels))
    for rank, neurons in enumerate((found.bmu, found.second)):
        ours, theirs = distances[rows, neurons], distances[rows, order[:, rank]]
        np.testing.assert_allclose(ours, theirs, rtol=1e-14)  # float64's own rounding
    assert (found.bmu != found.second).all()
    np.testing.assert_allclose(found.distance**2, distances.min(axis=1), rtol=1e-13)
    sums = held(pixels, len(weights), storage, dimensions).sums(weights)[:, :]
    np.testing.assert_array_equal(sums[:, -1], np.bincount(found.bmu, minlength=len(weights)))
    expected = np.array(
        [pixels[found.bmu == j].sum(axis=0, dtype=float) for j in range(len(weights))]
    )
    assert (np.abs(sums[:, :-1] - expected) <= 1e-12 * np.abs(pixels).max(axis=0)).all()
    return found, order


@st.composite
def near_ties(draw):
    """Pixels all but on the border between two neurons, at any scale and offset."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    bands, neurons = draw(st.integers(1, 140)), draw(st.integers(4, 70))
    decay = draw(st.sampled_from([1.0, 0.7, 0.1]))
    weights = random.normal(size=(neurons, bands)) * decay ** np.arange(bands)
    weights = weights @ np.linalg.qr(random.normal(size=(bands, bands)))[0]
    weights[0] *= draw(st.sampled_from([1, 1e3]))  # a rare material far from the rest
    twins = weights[1::2][: neurons // 4]
    weights[-len(twins) :] = twins + draw(st.sampled_from([0, 1e-9, 1e-4])) * random.normal(
        size=twins.shape
    )
    first = random.integers(neurons, size=100)
    second = oracle.ranking(weights[first], weights)[:, 1]
    step = weights[first] - weights[second]
    # Move along the border: away from the basis, where a projection is blind.
    aside = random.normal(size=step.shape) * draw(st.sampled_from([0, 0.01, 1, 100]))
    aside -= step * ((aside * step).sum(axis=1) / ((step**2).sum(axis=1) + 1e-300))[:, None]
    nudge = random.normal(size=(100, 1)) * 10.0 ** random.integers(-9, -1, (100, 1))
    pixels = weights[second] + step * (0.5 + nudge) + aside
    offset, scale = draw(st.sampled_from([0, 3, 1e4])), draw(st.sampled_from([1, 1e-22, 1e25]))
    return ((pixels + offset) * scale).astype(np.float32), (weights + offset) * scale


@pytest.mark.parametrize(("storage", "dimensions"), STRATEGIES)
@settings(max_examples=120, derandomize=True, deadline=None)
@given(near_ties())
def test_near_ties(storage, dimensions, case):
    assert_exact(*case, storage, dimensions)


@pytest.mark.parametrize(("storage", "dimensions"), STRATEGIES)
def test_lowest_index_wins_exact_ties_and_duplicates(storage, dimensions):
    random = np.random.default_rng(1)
    weights = random.integers(0, 2, (20, 37)).astype(float)[random.integers(20, size=50)] * 2
    pixels = random.integers(0, 3, (300, 37)).astype(np.float32)
    found, order = assert_exact(pixels, weights, storage, dimensions)
    np.testing.assert_array_equal(found.bmu, order[:, 0])
    np.testing.assert_array_equal(found.second, order[:, 1])
    shards, hits = held(pixels, 50, storage, dimensions), np.bincount(order[:, 0], minlength=50)
    for _ in range(FIRST_SORT + 2):  # by then the neurons are searched in another order
        np.testing.assert_array_equal(shards.sums(weights)[:, :][:, -1], hits)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e3, 1e6]))
def test_ties_that_only_the_deciding_distance_sees_as_ties(seed, offset):
    """Neurons mirrored about a pixel are equally far, though their expanded scores round apart."""
    random = np.random.default_rng(seed)
    pixels = ((random.random((8, 60)) + offset) * (random.random((8, 60)) < 0.3)).astype(np.float32)
    step = random.integers(-(2**20), 2**20, pixels.shape) * 2.0**-28
    weights = np.vstack([pixels + step, pixels - step])
    hits = held(pixels, 16, SparseRows, 0).sums(weights)[:, :][:, -1]
    np.testing.assert_array_equal(hits, [1] * 8 + [0] * 8)


@pytest.mark.parametrize("storage", [DenseRows, SparseRows])
@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_projections_that_round_to_the_wrong_side_of_a_border(storage, seed):
    """Two bands leave no residual, so nearly all the rounding is that to 16 bits."""
    random = np.random.default_rng(seed)
    weights = random.normal(size=(4, 2))
    step = weights[0] - weights[1]
    along = random.normal(size=(500, 1)) * 30 * step[::-1] * [1, -1]
    pixels = weights[1] + step * (0.5 + 1e-4 * random.normal(size=(500, 1))) + along
    assert_exact(pixels.astype(np.float32), weights, storage, dimensions=2)


def assert_exact_once_widened(pixels, weights, dimensions):
    """In training, a subspace at most doubles from plan to plan."""
    found, _ = assert_exact(pixels, weights, DenseRows, dimensions)
    shards, hits = held(pixels, len(weights), DenseRows, dimensions), np.bincount(found.bmu)
    for _ in range(FIRST_SORT + 1):
        np.testing.assert_array_equal(shards.sums(weights)[:, :][: len(hits), -1], hits)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(near_ties(), st.sampled_from([33, 128]))
def test_near_ties_in_a_product_of_integers(case, dimensions):
    assert_exact_once_widened(*case, dimensions)


@pytest.mark.parametrize("bands", [32, 35])
def test_neurons_that_round_to_the_wrong_side_of_a_border(bands):
    """One far neuron makes the steps of all coarse, and a whole basis leaves no residual."""
    random = np.random.default_rng(9)
    weights = random.normal(size=(300, bands))
    weights[1:3] = weights[1] * [[300], [-300]]
    first = random.integers(3, 300, 400)
    second = oracle.ranking(weights[first], weights)[:, 1]
    share = 0.5 + 1e-4 * random.normal(size=(400, 1))
    pixels = share * weights[first] + (1 - share) * weights[second]
    assert_exact_once_widened(pixels.astype(np.float32), weights, bands)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.sampled_from([6, 16]), st.sampled_from([1, 1e-30, 1e30]))
def test_like_neurons_share_a_panel(panels, width, scale):
    random = np.random.default_rng(panels)
    kinds = random.permutation(np.arange(panels * width) // width)
    weights = kinds[:, None] * np.ones(20) + random.normal(size=(len(kinds), 20)) * 0.01
    order = order_neurons(weights * scale, width)
    assert sorted(order) == list(range(len(kinds)))
    assert not np.ptp(kinds[order].reshape(panels, width), axis=1).any()


@pytest.mark.parametrize(("storage", "dimensions"), STRATEGIES)
@pytest.mark.parametrize(
    "residuals", [1, 0.003]
)  # short ones need pixels that are nearly all residual
def test_residuals_that_point_straight_at_the_winner(storage, dimensions, residuals):
    """The projections favor one neuron, and the residuals just overturn that."""
    random = np.random.default_rng(2)
    weights = random.normal(size=(40, 60)) * np.r_[30, 30, np.full(58, residuals)]
    weights[20:, :2] = weights[:20, :2] + random.normal(size=(20, 2))
    pair = random.integers(20, size=400)
    step = weights[pair + 20] - weights[pair]
    residual = step * np.r_[0, 0, np.ones(58)]
    pixels = weights[pair] * np.r_[1, 1, np.zeros(58)] - (step - residual)
    behind = ((pixels - weights[pair + 20]) ** 2 - (pixels - weights[pair]) ** 2).sum(axis=1)
    pixels += (
        residual
        * (behind / (2 * (residual**2).sum(axis=1)) * random.uniform(0.99, 1.01, 400))[:, None]
    )
    assert_exact(pixels.astype(np.float32), weights, storage, dimensions)


@pytest.mark.parametrize(("storage", "dimensions"), STRATEGIES)
def test_pixels_that_overflow_float32_and_identical_neurons(storage, dimensions):
    random = np.random.default_rng(3)
    pixels = random.normal(size=(70, 20)).astype(np.float32)
    pixels[::9] *= np.float32(1e12)
    pixels[5], pixels[6] = np.finfo(np.float32).max, 0
    assert_exact(pixels, random.normal(size=(16, 20)), storage, dimensions)
    found, _ = assert_exact(pixels, np.ones((16, 20)), storage, dimensions)
    assert not found.bmu.any()


@pytest.mark.parametrize("topology", ["hexagonal", "square"])
@pytest.mark.parametrize("offset", [0, 1e5])
def test_every_strategy_trains_to_the_same_bytes_as_the_oracle_foretells(topology, offset):
    random = np.random.default_rng(4)
    means = random.gamma(0.3, 2, (5, 50))[random.integers(5, size=900)]
    pixels = (random.poisson(means) * random.uniform(1, 2, 50) + offset).astype(np.float32)
    start = pixels[random.integers(30, size=36)].astype(float)  # with duplicates
    config = SomConfig(size=6, epochs=15, topology=topology, sigma_min=SIGMA_MIN)
    results = [
        trained(pixels, start, config, *strategy.values, threads)
        for strategy in STRATEGIES
        for threads in (1, 3)
    ]
    assert len({np.array(result).tobytes() for result in results}) == 1
    expected = oracle.train(pixels, start, 6, 15, topology)
    np.testing.assert_allclose(results[0], expected, rtol=1e-13, atol=1e-10)


@pytest.mark.parametrize("density", [0, 0.2, 0.6, 1])
@pytest.mark.parametrize("bands", [1, 64, 75])
def test_sparse_rows_give_back_their_pixels(density, bands):
    random = np.random.default_rng(5)
    pixels = random.normal(size=(90, bands)).astype(np.float32)
    pixels *= random.random(pixels.shape) < density
    pixels[7] *= density == 1
    rows = SparseRows.of(pixels)
    order = random.permutation(90)
    np.testing.assert_array_equal(rows.take(order), pixels[order])
    np.testing.assert_array_equal(rows.value_range(), [pixels.min(axis=0), pixels.max(axis=0)])
    np.testing.assert_allclose(rows.norms, np.linalg.norm(pixels.astype(float), axis=1))


@pytest.mark.stress
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", "+sse2"])
def test_narrower_vector_units(features):
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-m", "pytest", "-q", __file__], env=environment, check=True)


@pytest.mark.parametrize(("storage", "dimensions"), STRATEGIES)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e-22, 1e25]), st.sampled_from([1, 3, 40]))
def test_a_skipped_neuron_is_seen_the_moment_it_catches_up(storage, dimensions, seed, scale, bands):
    """Tight groups of pixels, so that bounds are all but exact, and neurons that come head on."""
    random = np.random.default_rng(seed)
    places = random.normal(size=(6, bands)) * 30
    pixels = np.repeat(places, 96, axis=0) + random.normal(size=(576, bands)) * 1e-3
    pixels = (pixels * scale).astype(np.float32)
    weights = random.normal(size=(100, bands)) * 30 + 300
    owners, rivals = np.arange(6), 40 + 10 * np.arange(6)
    direction = np.linalg.qr(random.normal(size=(bands, 1)))[0].T
    shards = held(pixels, 100, storage, dimensions)
    winners = set()
    for epoch in range(30):  # the owner backs away as its rival nears, so both moves count
        step = 0.1 * max(epoch - 6, 0) * random.uniform(0.999, 1.001)
        weights[owners], weights[rivals] = (
            places + direction * (1 + step),
            places - direction * (4 - step),
        )
        best = cdist(pixels, weights * scale, "sqeuclidean").argmin(axis=1)
        np.testing.assert_array_equal(
            shards.sums(weights * scale)[:, :][:, -1], np.bincount(best, minlength=100)
        )
        winners |= set(best)
    assert winners & set(rivals)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e-22, 1e25]), st.sampled_from([0, 1e3]))
def test_a_neuron_that_wins_only_a_corner_of_a_bounding_box(seed, scale, offset):
    """The bound by the box is all but exact there, at first and as the neurons then come near."""
    random = np.random.default_rng(seed)
    corners = random.choice([-1, 1], (70, 3)) * random.uniform(0.1, 1, 3)
    pixels = ((corners + offset) * scale).astype(np.float32)
    # Each rival mirrors the neuron in the middle, nearly, in a plane through one corner.
    normals = corners * random.uniform(0.2, 1, corners.shape)
    rivals = 2 * normals * ((corners * normals).sum(axis=1) / (normals**2).sum(axis=1))[:, None]
    start = random.choice([1 + 1e-7, 1 + 1e-5, 1.3])
    shards, far = held(pixels, 72, DenseRows, "groups"), np.full(3, random.choice([9, 1e4]))
    for reach in (start, 1 + 1e-7, 1 - 1e-7, 1 - 1e-3, 5, 1 - 1e-7):
        weights = (np.vstack([np.zeros(3), rivals * reach, far]) + offset) * scale
        hits = np.bincount(cdist(pixels, weights, "sqeuclidean").argmin(axis=1), minlength=72)
        np.testing.assert_array_equal(shards.sums(weights)[:, :][:, -1], hits)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e-22, 1e25]), st.sampled_from([0, 1e3]))
def test_a_neuron_that_is_second_only_in_a_corner_of_a_leaf(seed, scale, offset):
    """Two neurons lie in the middle, and each rival all but ties with one of them at a corner."""
    random = np.random.default_rng(seed)
    corners = random.choice([-1, 1], (70, 3)) * random.uniform(0.1, 1, 3)
    middle = random.normal(size=(2, 3)) * 0.03
    normals, mirrored = corners * random.uniform(0.2, 1, corners.shape), middle[seed % 2]
    depths = ((corners - mirrored) * normals).sum(axis=1) / (normals**2).sum(axis=1)
    reach = 1 + random.normal(size=70) * 10.0 ** random.integers(-8, -2)
    weights = np.vstack([middle, mirrored + 2 * normals * (depths * reach)[:, None], [[9] * 3]])
    pixels = ((corners + offset) * scale).astype(np.float32)
    assert_exact(pixels, (weights + offset) * scale, DenseRows, "groups")


@pytest.mark.parametrize("neurons", [4, 64, 513, 5000])
@pytest.mark.parametrize("noise", [0, 1e-3, 1])
def test_many_leaves_and_many_neurons(neurons, noise):
    """The more neurons there are, the more of a rough distance's bits their numbers take."""
    random = np.random.default_rng(neurons)
    sheet = random.normal(size=(2, 7))
    weights, pixels = (random.random((count, 2)) @ sheet for count in (neurons, 700))
    pixels = (pixels + noise * random.normal(size=pixels.shape)).astype(np.float32)
    found = BmuSearch(weights, Planner(pixels), len(pixels)).find(pixels)
    best = cdist(pixels, weights, "sqeuclidean").argsort(axis=1)[:, :2]
    np.testing.assert_array_equal(np.column_stack(found[:2]), best)


@pytest.mark.parametrize("size", np.geomspace(1e18, 1e20, 15))
def test_a_pixel_whose_length_barely_overflows_misleads_no_other(size):
    random = np.random.default_rng(9)
    weights, pixels = random.uniform(-0.9, 0.9, (2, 60, 20))
    pixels = np.vstack([pixels, np.full(20, size)]).astype(np.float32)
    best = cdist(pixels, weights, "sqeuclidean").argmin(axis=1)
    found = BmuSearch(weights, Planner(pixels), len(pixels)).find(pixels)
    np.testing.assert_array_equal(found.bmu, best)
    hits = held(pixels, 60, DenseRows, "groups").sums(weights)[:, :][:, -1]
    np.testing.assert_array_equal(hits, np.bincount(best, minlength=60))


@pytest.mark.parametrize("offset", [0, 50])
@pytest.mark.parametrize("empty", [0, 0.5])
def test_training_on_features_that_are_mostly_zero(offset, empty):
    """The last features mark rare pixels, and the search skips them where a group has none."""
    random = np.random.default_rng(4)
    pixels = random.normal(offset, 1, (1500, 7)).astype(np.float32)
    pixels[:, 3:] *= 3 * (random.random((1500, 4)) < (0.02, 0.01, 0.02, 0))
    pixels[random.random(1500) < empty] = 0
    start, som = random.normal(size=(64, 7)), {"size": 8, "epochs": 12, "sigma_min": SIGMA_MIN}
    found = trained(pixels, start, SomConfig(**som), DenseRows, "groups", 1)
    np.testing.assert_allclose(found, oracle.train(pixels, start, **som), rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("largest", [1, 50])
@pytest.mark.parametrize("count", [0, 1, 51, 1000])
def test_leaves_hold_each_pixel_once_and_do_not_overlap(count, largest):
    values = np.random.default_rng(8).permutation(count)
    pixels = np.column_stack([np.ones(count), values]).astype(np.float32)
    for points, expected in ((pixels, values), (pixels * 0, np.arange(count))):
        order, ends = kd_leaves(points, largest)
        sizes = np.diff(ends, prepend=0)
        assert sizes.sum() == count and ((sizes > 0) & (sizes <= largest)).all()
        leaves = [sorted(part) for part in np.split(expected[order], ends)]
        assert [value for leaf in leaves for value in leaf] == list(range(count))


@pytest.mark.parametrize("count", [1, 64, 65, 1000, 1024])
def test_sorting_keeps_the_pixels_and_puts_like_ones_in_a_group(count):
    values = np.random.default_rng(8).permutation(count)
    pixels = np.column_stack([values % 2, values]).astype(np.float32)
    sort_alike(pixels[None])
    assert sorted(pixels[:, 1]) == list(range(count))
    np.testing.assert_array_equal(pixels[:, 0], pixels[:, 1] % 2)
    np.testing.assert_array_equal(pixels[:, 1] // 64, np.arange(count) // 64)


@pytest.mark.parametrize("neighborhood", ["gaussian", "triangle"])
@pytest.mark.stress
def test_a_map_whose_update_is_shared_among_threads(neighborhood):
    random = np.random.default_rng(6)
    pixels = (random.normal(size=(4000, 5)) @ random.normal(size=(5, 920))).astype(np.float32)
    start, som = pixels[:144].astype(float), {"size": 12, "epochs": 2, "neighborhood": neighborhood}
    som["sigma_min"] = SIGMA_MIN
    assert start.size > 2 * PART_VALUES
    one, three = (trained(pixels, start, SomConfig(**som), None, None, count) for count in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(one, oracle.train(pixels, start, **som), rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize(("storage", "dimensions"), [*STRATEGIES, (None, None)])
@pytest.mark.parametrize(("threads", "shards"), [(4, 1), (2, 5)])
def test_threads_search_each_pixel_once(storage, dimensions, threads, shards):
    random = np.random.default_rng(7)
    pixels = random.poisson(random.gamma(1, 3, (20_011, 14))).astype(np.float32)
    weights, scales = random.gamma(2, 2, (64, 14)), scales_for(len(pixels), pixels.max(axis=0))
    planner = planner_for(pixels, storage, dimensions)
    rows = [planner.storage.of(part) for part in np.array_split(pixels, shards)]
    with use_threads(threads):
        shared = LocalPixels(rows, scales, planner, 64)
        for _ in range(FIRST_SORT + 3):
            weights = weights + random.normal(0, 0.2, weights.shape)
            members = cdist(pixels, weights).argmin(axis=1) == np.arange(64)[:, None]
            expected = members @ np.column_stack([pixels, np.ones(len(pixels))])
            np.testing.assert_array_equal(shared.sums(weights)[:, :], expected)
