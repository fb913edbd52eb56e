"""Markers, isotopes and materials on arrays, against known answers."""

import numpy as np
import pytest

from somrpm.analysis.markers import find_markers
from somrpm.analysis.region_growing import STEPS, Neighborhoods, material
from somrpm.cube import SpectralAxis
from somrpm.preprocessing.isotopes import isotope_groups

LABELS = np.repeat([0, 1, 2], [120, 60, 20])
SHIFTS, HEIGHTS = np.array([0, 1.00335, 2.0067]), np.array([1, 0.45, 0.11])


def test_auc_is_the_share_of_pairs_that_the_group_wins():
    pixels = np.random.default_rng(0).poisson(1 + LABELS[:, None] * np.arange(4) / 3)
    found = find_markers(pixels, LABELS)
    for group in range(3):
        own, rest = pixels[group == LABELS], pixels[group != LABELS]
        wins = (np.sign(own[:, None] - rest) + 1).mean(axis=(0, 1)) / 2
        np.testing.assert_allclose(found.auc[group], wins, atol=1e-8)
        np.testing.assert_allclose(
            found.log2_fold_change[group], np.log2(own.mean(0) / rest.mean(0))
        )
    twice = np.concatenate([np.flatnonzero(LABELS == 1), np.arange(200)])
    np.testing.assert_allclose(
        find_markers(pixels, LABELS, sizes=np.array([120, 120, 20])).auc,
        find_markers(pixels[twice], LABELS[twice]).auc,
    )


@pytest.mark.parametrize("profile", [False, True])
def test_an_ion_is_one_row(profile):
    random, ions = np.random.default_rng(1), np.array([700.2, 701.5, 704.8, 707.3, 709.6])
    heights = 100 * random.lognormal(0, 0.15, (200, 5))
    heights[LABELS == 1] *= [4, 2, 1, 1, 0.3]
    mz = np.add.outer(ions, SHIFTS).ravel()
    pixels = (heights[..., None] * HEIGHTS).reshape(200, -1)
    if profile:
        grid = np.arange(699, 713, 0.015)
        pixels, mz = pixels @ np.exp(-(((grid - mz[:, None]) / 0.025) ** 2) / 2), grid
    pixels = pixels + random.normal(0, 0.5, pixels.shape)
    markers = find_markers(pixels, LABELS, SpectralAxis(mz, "m/z"), raised_only=True).markers[1]
    assert mz[[marker.band for marker in markers[:2]]] == pytest.approx(ions[:2], abs=0.015)
    assert mz[list(markers[0].isotopes)] == pytest.approx(700.2 + SHIFTS[1:], abs=0.015)
    assert all(0.5 < marker.auc < 0.7 for marker in markers[2:])


@pytest.mark.parametrize("with_axis", [False, True])
def test_an_absorption_is_one_row(with_axis):
    nm, random = np.arange(2000.0, 2400, 5), np.random.default_rng(2)
    dips = sum(depth * np.exp(-(((nm - at) / 20) ** 2)) for at, depth in ((2200, 2), (2300, 1)))
    pixels = nm / 100 - np.outer(LABELS == 2, dips) + random.normal(0, 0.1, (200, 80))
    markers = find_markers(pixels, LABELS, SpectralAxis(nm, "nm") if with_axis else None).markers[2]
    assert [(nm[marker.band], marker.auc) for marker in markers[:2]] == [(2200, 0), (2300, 0)]
    assert all(abs(marker.auc - 0.5) < 0.3 for marker in markers[2:])


def test_unrelated_bands_stay_apart_without_an_axis():
    random = np.random.default_rng(3)
    means = np.tile(random.lognormal(3, 1, 40), (200, 1))
    means[LABELS == 1, 10:13] *= 4
    markers = find_markers(random.poisson(means), LABELS).markers[1]
    assert {marker.band for marker in markers[:3]} == {10, 11, 12}


def test_isotopes_of_a_crowded_spectrum():
    random = np.random.default_rng(4)
    mz = np.add.outer(random.uniform(600, 660, 180), SHIFTS).ravel()
    ions = random.lognormal(4, 1, 180) * random.lognormal(0, 0.3, (300, 180))
    pixels = random.poisson((ions[..., None] * HEIGHTS).reshape(300, -1))
    first, place = isotope_groups(mz, mz / 12_000, pixels.mean(0), np.corrcoef(pixels.T))
    peaks = np.arange(540)
    assert (first == peaks // 3 * 3).mean() > 0.95 and (place[::3] == 0).mean() > 0.99


@pytest.mark.parametrize(
    ("heights", "alike", "places"),
    [
        ([100, 12.7, 13.9], 0.9, [0, 1, 2]),  # magnesium
        ([100, 12.7, 13.9], 0.1, [0, 0, 0]),
        ([100, 12.7, 13.9], None, [0, 0, 0]),
        ([100, 60, 40], 0.9, [0, 0, 0]),
    ],
)
def test_whole_masses_need_both_heights_and_images(heights, alike, places):
    correlation = alike and np.full((3, 3), alike)
    found = isotope_groups(np.array([24.0, 25, 26]), np.ones(3), np.array(heights), correlation)
    assert found.place.tolist() == places


@pytest.mark.parametrize(
    ("usual", "drawn", "neurons"),
    [
        ([0.2, 0.2, 0.4, 0.4], [80, 0, 10, 10], [0, 1]),  # strays stay out, a neighbor comes in
        ([0.9, 0.9, 0.05, 0.05], [50, 10, 40, 0], [0, 1, 2]),  # a material that fills the scene
        ([0.25, 0.25, 0.25, 0.5], [1, 0, 1, 2], [0, 1, 2, 3]),  # all of the scene
    ],
)
def test_material(usual, drawn, neurons):
    around = Neighborhoods(STEPS * np.array([[0.0], [1], [5], [9]]), np.array(usual))
    assert material(around, np.array(drawn)).tolist() == neurons


def test_a_marker_is_no_isotope_of_a_peak_that_marks_less():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 100)
    pixels = np.outer(labels > 0, [600, 100]) * random.lognormal(0, 0.05, (300, 2)) + 1
    pixels[labels == 2, 1] *= 1.5
    found = find_markers(pixels, labels, SpectralAxis(np.array([700, 701.00335]), "m/z"))
    assert [marker.band for marker in found.markers[2]] == [1, 0]
