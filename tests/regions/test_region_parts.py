"""Shapes and growth on arrays."""

import numpy as np
import pytest
import region_oracle as oracle
from hypothesis import given, settings
from hypothesis import strategies as st

from somrpm.analysis.regions import most_used, shape_of
from somrpm.color import Palette
from somrpm_cli.figures.images import Overlay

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


def test_a_wide_outline_does_not_depend_on_the_strips():
    drawn, palette = np.zeros((9, 700), bool), Palette("", 0, np.zeros((1, 3)), np.zeros((1, 3)))
    drawn[1:5, 10:20] = True
    overlay = Overlay(palette, np.zeros(drawn.shape, np.uint16), drawn, drawn)
    outline = np.zeros_like(drawn)
    outline[:7, 10:20] = outline[1:5, 8:22] = True
    strips = np.concatenate([overlay.rows(row, row + 1) for row in range(9)])
    np.testing.assert_array_equal(strips[..., 0] == 255, outline & ~drawn)
