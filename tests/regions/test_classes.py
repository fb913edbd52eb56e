"""Classes of neurons and their colors, on arrays."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from somrpm.analysis.classes import group_neurons, model_classes, most_classes
from somrpm.color.distinct import distinct_colors
from somrpm.model import read_model

NOISE = 0.15


def blobs(*materials, dimensions=6):
    """Each material is its place, its neurons and their hits. Return means, hits and materials."""
    places, neurons, hits = zip(*materials, strict=True)
    truth = np.repeat(np.arange(len(places)), neurons)
    centers = np.array([np.pad(place, (0, dimensions - len(place))) for place in places])
    scatter = np.random.default_rng(0).normal(
        0, NOISE / np.sqrt(2 * dimensions), centers[truth].shape
    )
    return centers[truth] + scatter, np.array(hits)[truth], truth


@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize(("neurons", "dimensions"), [(100, 6), (700, 6), (100, 200)])
def test_a_small_material_comes_before_the_halves_of_a_large_one(count, neurons, dimensions):
    large = 20_000 // neurons
    means, hits, truth = blobs(
        ([0, 0], neurons, large + 5), ([0, 2], neurons, large), ([0, 0, 2], 1, 20),
        dimensions=dimensions,
    )  # fmt: skip
    means[:neurons, 3] += np.linspace(-0.15, 0.15, neurons)  # k-means would cut along this
    assert group_neurons(means, hits, NOISE, count).of_neuron.tolist() == truth.tolist()


@pytest.mark.parametrize("size", [1, 1000])
def test_strays_and_mixed_edges_get_no_class_in_a_scene_of_any_size(size):
    means, hits, truth = blobs(
        ([0, 0], 100, 110 * size), ([0, 2], 100, 100 * size), ([0, 0, 6], 1, 2),
        *(([0, place], 1, 100 * size) for place in np.linspace(0.2, 1.8, 9)),
    )  # fmt: skip
    found = group_neurons(means, hits, NOISE, None).of_neuron
    assert (found.max(), found[:200].tolist()) == (1, truth[:200].tolist())


def test_shade_does_not_split_a_material():
    means, hits, truth = blobs(([0, 0], 100, 100), ([0, 0.5], 100, 60), ([0, 0, 2], 100, 30))
    means[:, 0] = np.tile(np.linspace(-1, 1, 100), 3)
    assert group_neurons(means, hits, NOISE, 3, True).of_neuron.tolist() == truth.tolist()


def test_noise_alone_is_one_class():
    means, hits, _ = blobs(([0], 200, 100))
    classes = group_neurons(means, hits, NOISE, None)
    assert (classes.of_neuron.max(), classes.explained) == (0, 0)
    assert group_neurons(np.ones((4, 3)), np.array([9, 0, 0, 0]), 0, None).typical.tolist() == [0]


@pytest.mark.parametrize("count", [2, 7, 40])
def test_a_given_count_is_met_and_described(count):
    random = np.random.default_rng(count)
    means, hits = 1e6 + random.normal(size=(40, 3)), random.integers(1, 60, 40)
    classes = group_neurons(means, hits, 0.1, count)

    def squares(own):
        return hits[own] @ ((means[own] - np.average(means[own], 0, hits[own])) ** 2).sum(axis=1)

    left = sum(squares(classes.of_neuron == label) for label in range(count))
    assert classes.explained == pytest.approx(1 - left / squares(hits > 0))
    assert (np.diff(np.bincount(classes.of_neuron, hits)) <= 0).all()
    assert classes.of_neuron[classes.typical].tolist() == list(range(count))


def test_empty_and_equal_neurons_make_no_class_of_their_own():
    means, hits = np.array([[0.0], [0], [1], [5], [1000]]), np.array([4, 4, 2, 1, 0])
    assert most_classes(means, hits) == 3
    assert group_neurons(means, hits, 0, 3).of_neuron.tolist() == [0, 0, 1, 2, 2]


def test_a_model_of_format_version_1_has_classes():
    model = read_model(Path(__file__).parents[1] / "archives" / "model-v1.npz")
    chosen = model_classes(model, None)
    assert 1 < len(chosen.typical) < most_classes(model.som.means, model.som.hits)
    assert (model_classes(model, len(chosen.typical)).of_neuron == chosen.of_neuron).all()


@pytest.mark.parametrize(("count", "gap"), [(1, 25), (12, 25), (30, 25), (255, 12)])
def test_equal_colors_are_moved_apart(count, gap):
    colors = distinct_colors(np.full((count, 3), 120, np.uint8))
    assert (colors.shape, colors[0].tolist()) == ((count, 3), [120] * 3)
    assert (pdist(rgb2lab(colors)) >= gap).all()


def test_a_color_moves_only_as_far_as_it_must():
    wanted = np.array([[200, 30, 30], [20, 40, 190], [201, 40, 30]], np.uint8)
    colors = distinct_colors(wanted)
    assert (colors[:2] == wanted[:2]).all()
    assert 20 < np.linalg.norm(rgb2lab(colors)[2] - rgb2lab(wanted)[2]) < 26
