"""Shapes, growth and classes on arrays."""

from itertools import product

import numpy as np
import pytest
import region_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st

from somrpm.analysis.classes import group_neurons, most_classes
from somrpm.analysis.regions import most_used, shape_of
from somrpm.color import Palette
from somrpm_cli.report.images import Overlay

HALVES = st.integers(-8, 30).map(lambda number: number / 2)
CORNERS = st.lists(st.tuples(HALVES, HALVES), min_size=3, max_size=7)
SHAPES = st.one_of(
    CORNERS.map(lambda corners: ("polygon", np.ravel(corners).tolist())),
    CORNERS.map(lambda corners: ("rect", np.sort(corners[:2], axis=0).ravel().tolist())),
    st.tuples(st.just("circle"), st.tuples(HALVES, HALVES, HALVES.map(abs))),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(SHAPES)
def test_shapes_hold_what_exact_arithmetic_says(shape):
    found = shape_of(*shape).covers(np.arange(9), 12)
    np.testing.assert_array_equal(found, oracle.covered(*shape, 9, 12))


@pytest.mark.parametrize(
    ("share", "neurons"), [(0.01, [3]), (0.4, [3]), (0.41, [3, 1]), (0.7, [3, 1]), (1, [3, 1, 4])]
)
def test_most_used_stops_once_covered_and_breaks_ties_by_index(share, neurons):
    assert most_used(np.array([0, 3, 0, 4, 3]), share).tolist() == neurons


def variance_left(weights, hits, labels):
    return sum(
        hits[own] @ ((weights[own] - np.average(weights[own], 0, hits[own])) ** 2).sum(axis=1)
        for own in (labels == label for label in set(labels))
    )


@pytest.mark.parametrize("seed", range(3))
def test_classes_are_the_best_of_all_groupings(seed):
    random = np.random.default_rng(seed)
    weights, hits = 1e6 + random.normal(size=(7, 3)), random.integers(1, 60, 7)
    classes = group_neurons(weights, hits, 3, 0)
    best = min(variance_left(weights, hits, np.array(each)) for each in product(range(3), repeat=7))
    assert variance_left(weights, hits, classes.of_neuron) == pytest.approx(best)
    assert classes.explained == pytest.approx(1 - best / variance_left(weights, hits, np.zeros(7)))
    assert (np.diff(np.bincount(classes.of_neuron, hits)) <= 0).all()
    assert classes.of_neuron[classes.typical].tolist() == [0, 1, 2]


def test_empty_and_equal_neurons_make_no_class_of_their_own():
    weights, hits = np.array([[0.0], [0], [1], [5], [1000]]), np.array([4, 4, 2, 1, 0])
    assert most_classes(weights, hits) == 3
    assert group_neurons(weights, hits, 3, 0).of_neuron.tolist() == [0, 0, 1, 2, 2]


def test_a_wide_outline_does_not_depend_on_the_strips():
    drawn, palette = np.zeros((9, 700), bool), Palette("", 0, np.zeros((1, 3)), np.zeros((1, 3)))
    drawn[1:5, 10:20] = True
    overlay = Overlay(palette, np.zeros(drawn.shape, np.uint16), drawn, drawn)
    outline = np.zeros_like(drawn)
    outline[:7, 10:20] = outline[1:5, 8:22] = True
    strips = np.concatenate([overlay.rows(row, row + 1) for row in range(9)])
    np.testing.assert_array_equal(strips[..., 0] == 255, outline & ~drawn)
