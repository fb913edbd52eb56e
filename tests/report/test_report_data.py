import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from report.handmade import make_model, make_scene, write_report

from somrpm.preprocessing.bands import BandChoice
from somrpm_cli.figures import neuron_maps as hidden
from somrpm_cli.figures.chart import Box, Figure, Panel, span_of, ticks
from somrpm_cli.figures.neuron_maps import informative_bands, u_matrix
from somrpm_cli.figures.run_figures import draw_figures
from somrpm_cli.report.page import dropped_bands


@pytest.mark.parametrize(("size", "hexagonal"), [(2, True), (2, False), (5, False), (6, True)])
def test_u_matrix_against_all_pairs(size, hexagonal):
    model = make_model(size, hexagonal=hexagonal)
    grid, weights = model.som.grid, model.som.weights
    everyone = np.arange(size**2)
    for neuron, value in enumerate(u_matrix(model)):
        around = (grid.distance(np.array(neuron), everyone) < 1.5) & (everyone != neuron)
        assert value == pytest.approx(
            np.linalg.norm(weights[around] - weights[neuron], axis=1).mean()
        )


def test_informative_bands_skip_copies_of_one_plane():
    model = make_model()
    weights = model.som.weights
    weights[:] = np.outer(weights[:, 0], np.arange(12))
    weights[:, 3] = np.arange(36) % 2
    assert informative_bands(model, 6) == [11, 3]


def test_look_alikes_against_all_pairs():
    model = make_model(20)
    model.som.weights[::7] += np.random.default_rng(0).normal(0, 30, (58, 12))
    weights, lab, hits = model.som.weights, model.palettes[0].lab, make_scene(model).hits
    gaps = np.linalg.norm(weights[:, None] - weights, axis=2)
    shares = model.som.hits / model.som.hits.sum()
    different = gaps > np.sqrt(shares @ gaps**2 @ shares)
    alike = np.linalg.norm(lab[:, None] - lab, axis=2) < 10
    expected = np.flatnonzero((different & alike & np.outer(hits > 0, hits > 0)).any(1))
    assert 20 < len(expected) < 380
    assert hidden.look_alikes(model, model.palettes[0], hits)["neurons"] == expected.tolist()


def test_dropped_bands_are_grouped_by_reason():
    bands = BandChoice(("bad", "bad", "bad", "noisy", "", "bad"), None, None)
    assert dropped_bands(bands) == [
        ("1-3", "band 1 to band 3", "bad"),
        ("4", "band 4", "noisy"),
        ("6", "band 6", "bad"),
    ]


def test_figures_of_the_model_are_drawn_once():
    model = make_model()
    first, second = (draw_figures(model, make_scene(model, (1, 9, n))) for n in (9, 20))
    assert first["figures/u_matrix.png"] is second["figures/u_matrix.png"]
    assert first["figures/hits.png"] != second["figures/hits.png"]
    other = make_model(hexagonal=False)
    assert (
        draw_figures(other, make_scene(other))["figures/u_matrix.png"]
        != first["figures/u_matrix.png"]
    )


def opened(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def test_the_color_som_shows_each_neuron_in_its_place():
    model = make_model(4, hexagonal=False)
    picture = opened(draw_figures(model, make_scene(model))["figures/color_som.png"])
    for neuron, rgb in enumerate(model.palettes[0].rgb):
        row, col = divmod(neuron, 4)
        assert picture[95 + 110 * row, 105 + 110 * col].tolist() == rgb.tolist()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32), max_size=4), st.booleans())
def test_ticks_tell_the_truth_about_any_values(values, whole):
    low, high = span = span_of(values)
    assert all(low < value < high for value in values if np.isfinite(value))
    marks = ticks(span, 5, whole)
    assert (0 if whole else 2) <= len(marks) <= 6
    for value, label in marks.items():
        assert float(label) == pytest.approx(value, rel=1e-14, abs=0)
        assert low - (high - low) / 100 < value < high + (high - low) / 100
        assert not whole or value == round(value)


def test_a_curve_goes_through_its_points_and_not_through_its_gaps():
    figure = Figure(100, 100)
    panel = Panel(figure, Box(0, 0, 100, 100), (0, 10), (0, 5))
    panel.curve(np.array([1, 4, 5, 6, 7, 9]), np.array([4, 4, np.nan, 1, np.inf, 2]), "black", 2)
    dark = opened(figure.png()).max(axis=2) < 128
    assert dark[20, 11:39].all() and dark[80, 60] and dark[60, 90]
    assert not dark[:, 43:55].any() and not dark[:, 65:85].any()


@pytest.mark.stress
@pytest.mark.parametrize(("size", "bands", "side"), [(64, 8399, 4000), (128, 100, 2048)])
def test_pure_noise_stays_under_25_megabytes(tmp_path, size, bands, side):
    model = make_model(size, bands, unit="m/z")
    scene = make_scene(model, (1, side, side), shaded=True, previews=True)
    assert write_report(tmp_path, model, scene).stat().st_size < 25e6
