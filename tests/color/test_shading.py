import color_oracle as oracle
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from skimage.color import lab2rgb

from somrpm.color import Palette
from somrpm.color.shading import fit_shading
from somrpm.color.space import lab_to_bytes


def scene(neurons=81, bands=37):
    random = np.random.default_rng(0)
    weights = random.normal(size=(neurons, bands))
    rgb = random.integers(110, 170, (neurons, 3), np.uint8)
    bmu = random.integers(neurons, size=500).astype(np.uint16)
    pixels = (weights[bmu] + random.normal(0, 0.3, (500, bands))).astype(np.float32)
    return weights, Palette("solid", None, rgb, oracle.lab_of(rgb)), pixels, bmu


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-20, 0), (1e20, 0), (1, 1e9)])
@pytest.mark.parametrize(("neurons", "bands"), [(81, 37), (4, 1)])
def test_shading_equals_ridge_regression(neurons, bands, scale, offset):
    weights, palette, pixels, bmu = scene(neurons, bands)
    expected = palette.lab[bmu]
    for neuron, near in enumerate(np.argsort(cdist(weights, weights))[:, 1:19]):
        x, y = weights[near] - weights[neuron], palette.lab[near] - palette.lab[neuron]
        ridge = 0.1 * np.mean(np.sum(x**2, 1))
        linear_map = np.linalg.solve(x.T @ x + ridge * np.eye(bands), x.T @ y)
        expected[bmu == neuron] += (pixels[bmu == neuron] - weights[neuron]) @ linear_map
    shading = fit_shading(weights * scale + offset, palette)
    rgb = shading.colors(pixels * np.float32(scale), bmu, weights * scale)
    assert np.linalg.norm(oracle.lab_of(rgb) - expected, axis=1).max() < 0.7


def test_a_pixel_does_not_depend_on_its_block():
    weights, palette, pixels, bmu = scene()
    shading = fit_shading(weights, palette)
    pieces = [shading.colors(pixels[i : i + 7], bmu[i : i + 7], weights) for i in range(0, 500, 7)]
    np.testing.assert_array_equal(np.vstack(pieces), shading.colors(pixels, bmu, weights))


def test_equal_neurons_give_their_plain_colors():
    weights, palette, pixels, bmu = scene()
    weights[:] = 0.1
    rgb = fit_shading(weights, palette).colors(pixels, bmu, weights)
    np.testing.assert_array_equal(rgb, palette.rgb[bmu])


def test_a_spike_goes_only_so_far():
    weights, palette, pixels, bmu = scene()
    shading = fit_shading(weights * 1e-6, palette)
    far, further, overflowing = (
        shading.colors(np.sign(pixels) * np.float32(size), bmu, weights * 1e-6)
        for size in (2.0**10, 2.0**70, 3e38)
    )
    assert np.abs(far.astype(int) - further).max() <= 1
    np.testing.assert_array_equal(overflowing, palette.rgb[bmu])


def test_colors_of_the_gamut_come_back_exactly():
    grays = np.repeat(np.arange(256)[:, None], 3, 1)
    rgb = np.vstack([grays, np.random.default_rng(0).integers(256, size=(200_000, 3))])
    np.testing.assert_array_equal(lab_to_bytes(oracle.lab_of(rgb).T.copy()), rgb)


@pytest.mark.filterwarnings("ignore:Conversion from CIE-LAB")
@pytest.mark.parametrize("spread", [5, 15])
def test_strays_land_nearer_to_the_closest_color_than_by_clipping(spread):
    random = np.random.default_rng(0)
    cube = np.mgrid[0:255:52j, 0:255:52j, 0:255:52j].reshape(3, -1).T
    gamut = oracle.lab_of(cube)
    lab = random.choice(gamut, 5000) + random.normal(0, spread, (5000, 3))
    linear = oracle.linear_of(lab)
    lab = lab[((linear < 0) | (linear > 1)).any(1)]
    closest = KDTree(gamut).query(lab)[0]
    detour, clipped_detour = (
        np.linalg.norm(oracle.lab_of(rgb) - lab, axis=1) - closest
        for rgb in (lab_to_bytes(lab.T.copy()), 255 * lab2rgb(lab))
    )
    assert np.median(detour) < 0.5 and detour.mean() < clipped_detour.mean() / 3
