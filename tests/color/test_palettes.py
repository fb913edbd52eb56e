from typing import NamedTuple

import color_oracle as oracle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from somrpm._runtime.jit import bare_kernel, method_of_first
from somrpm._runtime.simd import TILE
from somrpm.color import NeuronStatistics
from somrpm.color.fitting import MOST_FITTED_NEURONS
from somrpm.color.lbfgs import minimize
from somrpm.color.palette import fit_palette, fit_palettes
from somrpm.color.solid import TARGETS
from somrpm.color.stress import Stress, brightness
from somrpm.config.schema import ColorConfig, Config, RpmConfig
from somrpm.rpm.layout import Layout

FREE_PALETTES = ["solid", "colorblind"]


def layout_of(places, rigidity=0.0):
    return Layout(rigidity, np.array(places, float), np.empty(0), np.empty(0))


def fit(name, weights, hits=None, config=None):
    hits = np.full(len(weights), 10) if hits is None else hits
    return fit_palette(name, weights, hits, layout_of([[0, 0]]), config or Config())


def cloud(neurons, deviations=(3, 1.5, 0.5), seed=0):
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.normal(size=(12, len(deviations))))[0]
    return random.uniform(-1, 1, (neurons, len(deviations))) * deviations @ axes.T


def test_no_color_of_the_ring_is_clipped():
    places = np.mgrid[0:1:400j, 0:1:400j].reshape(2, -1).T
    palette = fit_palette("torus", None, None, layout_of(places), Config())
    linear = oracle.linear_of(palette.lab)
    assert linear.min() >= 0 and linear.max() <= 1
    assert np.linalg.norm(oracle.lab_of(palette.rgb) - palette.lab, axis=1).max() < 1


def test_ring_colors_follow_their_formulas():
    layout = layout_of([[0, 0.5], [0.25, 0.25]])  # (1/2, 0, 0) and (0, 1/3, 1/6)
    torus, rgb = (fit_palette(name, None, None, layout, Config()) for name in ("torus", "rgb"))
    expected = [
        [57.6 - 103 * 0.3616 / 2, 13.9 + 103 * 0.9323 / 2, 5.7],
        [57.6 + 103 * 0.9323 / 6, 13.9 + 103 * 0.3616 / 6, 5.7 + 103 / 3],
    ]
    np.testing.assert_allclose(torus.lab, expected)
    exact = 255 * (0.5 + np.array([[1 / 2, 0, 0], [0, 1 / 3, 1 / 6]]))
    np.testing.assert_allclose(rgb.rgb, exact, atol=0.5001)
    np.testing.assert_allclose(rgb.lab, oracle.lab_of(exact), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rgb", [("rgb", 1), ("rgb", 0)]),
        ("mended", [("mended", 1), ("mended", 0)]),
        ("solid", [("solid", None), ("torus", 1), ("torus", 0)]),
    ],
)
def test_the_main_palette_comes_first(name, expected):
    layouts = tuple(layout_of(np.zeros((4, 2)), rigidity) for rigidity in (1, 0))
    palettes = fit_palettes(
        cloud(4), np.ones(4), layouts, Config(color=ColorConfig(name)), NeuronStatistics()
    )
    assert [(palette.name, palette.rigidity) for palette in palettes] == expected


evaluate = method_of_first("evaluate")


@bare_kernel
def evaluated(stress, angles, gradient):
    return evaluate(stress, angles, gradient)


@pytest.mark.parametrize("neurons", [9, 16, 35])
@pytest.mark.parametrize("name", FREE_PALETTES)
def test_stress_and_its_gradient_equal_the_oracle(name, neurons):
    random = np.random.default_rng(0)
    wanted, weight, least = random.random((3, neurons * (neurons - 1) // 2)) * [[90], [1], [60]]
    target = TARGETS[name]
    visions = [None] if name == "solid" else [*oracle.DICHROMATS, None]

    def expected(angles):
        linear = brightness(np.sin(angles)).reshape(3, -1).T
        srgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
        deltas = np.array([pdist(oracle.lab_of(255 * srgb, vision)) for vision in visions])
        costs = weight * (deltas - wanted) ** 2 + 2 * np.maximum(least - deltas, 0) ** 2
        lightness = np.array([oracle.lab_of(255 * srgb, vision)[:, 0] for vision in visions])
        return target.shares @ (costs.sum(1) + (lightness - lightness.clip(35, 82)) ** 2 @ glare)

    terms, glare = map(squareform, (wanted, weight, least)), random.random(neurons)
    stress = Stress.of(*terms, 2, target.views, target.shares, glare)
    angles = random.uniform(-8, 8, 3 * neurons)
    point, gradient = np.zeros((2, 3, len(stress.glare)), np.float32)
    point[:, :neurons] = angles.reshape(3, -1)
    value = evaluated(stress, point.ravel(), gradient.ravel())
    assert not gradient[:, neurons:].any()
    gradient = gradient[:, :neurons].ravel()
    slopes = [
        (expected(angles + h) - expected(angles - h)) / 2e-6 for h in 1e-6 * np.eye(len(angles))
    ]
    assert value == pytest.approx(expected(angles), rel=1e-5)
    np.testing.assert_allclose(gradient, slopes, atol=1e-4 * np.abs(slopes).max())


class Rosenbrock(NamedTuple):
    variables: int

    def evaluate(self, x, gradient):
        value = gradient[0] = 0.0
        for i in range(self.variables - 1):
            across, along = x[i + 1] - x[i] * x[i], 1 - x[i]
            value += 100 * across * across + along * along
            gradient[i] -= 400 * x[i] * across + 2 * along
            gradient[i + 1] = 200 * across
        return value


def test_lbfgs_follows_a_curved_valley():
    _, point = minimize(Rosenbrock(10), np.zeros(2 * TILE), np.full(2 * TILE, 1e-3), 150)
    np.testing.assert_allclose(point[:10], 1, atol=1e-5)


@pytest.mark.parametrize("neurons", [81, MOST_FITTED_NEURONS + 100])
def test_solid_keeps_distances_that_fit_the_gamut(neurons):
    weights = cloud(neurons)
    palette = fit("solid", weights)
    wanted = pdist(weights) * 60 / squareform(pdist(weights)).mean()
    assert np.abs(pdist(oracle.lab_of(palette.rgb)) - wanted).mean() < 1.5
    linear = oracle.linear_of(palette.lab)
    assert linear.min() > -1e-6 and linear.max() < 1 + 1e-6


@pytest.mark.parametrize("vision", oracle.DICHROMATS)
def test_colorblind_keeps_a_plane_for_dichromats(vision):
    weights = cloud(100, (3, 1.2))
    correlation, contrast = oracle.scores(
        weights, oracle.lab_of(fit("colorblind", weights).rgb, vision)
    )
    assert correlation > 0.99 and contrast > 45


@pytest.mark.parametrize("neurons", [256, MOST_FITTED_NEURONS + 100])
@pytest.mark.parametrize("remoteness", [5, 100, 10_000])
def test_rare_neurons_keep_colors_of_their_own(remoteness, neurons):
    random = np.random.default_rng(remoteness)
    weights, hits = random.normal(size=(neurons, 30)), np.full(neurons, 50)
    weights[:5] *= remoteness
    hits[:5] = 25
    assert pdist(oracle.lab_of(fit("solid", weights, hits).rgb[:5])).min() >= 10


def test_a_low_exponent_widens_fine_differences():
    weights = np.array([[0.0], [1], [100], [101]])
    plain, root = (
        pdist(fit("solid", weights, config=Config(color=ColorConfig(exponent=exponent))).lab)
        for exponent in (1, 0.5)
    )
    assert plain[0] / plain[1] == pytest.approx(0.01, rel=0.1)
    assert root[0] / root[1] == pytest.approx(0.1, rel=0.1)


def test_solid_follows_the_metric():
    weights = np.array([[1.0, 0], [9, 0], [0, 1], [0, 9]])
    deltas = pdist(fit("solid", weights, config=Config(rpm=RpmConfig(metric="cosine"))).lab)
    assert deltas[0] < 1 and deltas[1] > 100


@pytest.mark.parametrize("name", FREE_PALETTES)
def test_the_weights_scale_changes_no_color(name):
    weights = cloud(36)
    for scale in (2.0**-67, 2.0**67):
        np.testing.assert_array_equal(fit(name, weights * scale).rgb, fit(name, weights).rgb)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    name=st.sampled_from(FREE_PALETTES),
    neurons=st.sampled_from([4, 9, 16, MOST_FITTED_NEURONS + 49]),
    kinds=st.integers(1, 3),
    occupied=st.integers(1, 4),
    exponent=st.floats(0.01, 4),
)
def test_few_kinds_of_neuron_get_a_color_each(name, neurons, kinds, occupied, exponent):
    kind = np.arange(neurons) % kinds
    hits = 1000 * (np.arange(neurons) < occupied)
    config = Config(color=ColorConfig(exponent=exponent))
    lab = fit(name, 1e9 + np.eye(3)[kind], hits, config).lab
    assert np.abs(lab - lab[kind]).max() < 3
    assert (pdist(lab[:kinds]) > 20).all()
