"""`roi` and `cluster` on runs with no settings, which denoise."""

import cubes
import numpy as np
import pytest
import region_oracle as oracle
from PIL import Image
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab
from tifffile import imread

CORNERS = [(10, 12), (30, 50), (48, 20)]


def belt():
    """Return an even dark belt with three particles of 3 x 3 pixels, and each pixel's material."""
    random, truth = np.random.default_rng(0), np.zeros((60, 70), int)
    for number, (row, col) in enumerate(CORNERS, 1):
        truth[row : row + 3, col : col + 3] = number
    waves = np.sin(np.linspace(0, 3, 40) * np.array([[1], [2], [3]]) + np.array([[0], [2], [4]]))
    spectra = np.vstack([np.full(40, 0.04), 0.5 + 0.3 * waves])
    return (spectra[truth] + random.normal(0, 0.004, (60, 70, 40))).astype(np.float32), truth


def ion_counts(truth):
    """Return 30 counts a pixel, under a yield that changes from left to right."""
    random = np.random.default_rng(1)
    spectra = random.lognormal(0, 1, 60) * random.lognormal(0, 0.9, (truth.max() + 1, 60))
    spectra /= spectra.sum(axis=1, keepdims=True)
    yields = np.linspace(20, 40, truth.shape[1]).reshape(-1, *[1] * (truth.ndim - 1))
    return random.poisson(yields * spectra[truth]).astype(np.uint16)


@pytest.fixture(scope="module")
def default_run(somrpm, tmp_path_factory):
    def call(cube):
        folder = tmp_path_factory.mktemp("default")
        path, options = cubes.saved(folder, cube), cubes.sets(cubes.PICTURE_ONLY)
        result = somrpm("run", path, "-o", folder / "run", *options)
        assert result.exit_code == 0, result.stderr
        return folder / "run"

    return call


@pytest.fixture(scope="module")
def particles(default_run):
    cube, truth = belt()
    return default_run(cube), cube, truth


@pytest.fixture(scope="module")
def layers(default_run):
    """A volume of two thick layers, and one of a single slice between them."""
    truth = np.tile(np.repeat([0, 2, 1], [7, 1, 5]), (32, 32, 1))
    cube = ion_counts(truth)
    folder = default_run(cube)
    assert cubes.metrics(folder)["denoise"]["radius"] > 0
    return folder, np.moveaxis(cube, 2, 0), np.moveaxis(truth, 2, 0)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_roi_on_a_particle_exports_its_spectrum(somrpm, particles, tmp_path, number):
    (folder, cube, truth), (row, col) = particles, CORNERS[number - 1]
    somrpm("roi", folder, "-o", tmp_path, "--rect", f"{row},{col},{row + 3},{col + 3}")
    assert (cubes.raster(tmp_path / "mask.tif") == (truth == number)).all()
    means = oracle.numbers(oracle.table(tmp_path / "spectra.csv")["mean"])
    np.testing.assert_allclose(means, cube[truth == number].mean(0, float), 1e-6)


def test_each_particle_gets_a_class_and_a_clear_color(somrpm, particles, tmp_path):
    folder, _, truth = particles
    result = somrpm("cluster", folder, "-o", tmp_path)
    assert "Chose 4 classes" in result.stderr
    assert (cubes.metrics(tmp_path)["k"], cubes.metrics(tmp_path)["k_chosen"]) == (4, True)
    pairs = zip(truth.flat, cubes.raster(tmp_path / "classes.tif").flat, strict=True)
    assert len(set(pairs)) == 4

    somrpm("cluster", folder, "-o", tmp_path, "-k", 12)
    picture = np.asarray(Image.open(tmp_path / "classes.png"))[..., :3]
    colors = np.unique(picture.reshape(-1, 3), axis=0)
    assert len(colors) == 12 and pdist(rgb2lab(colors)).min() >= 25


def test_a_thin_layer_gets_a_class_with_its_measured_spectrum(somrpm, layers, tmp_path):
    folder, cube, truth = layers
    somrpm("cluster", folder, "-o", tmp_path)
    found, table = imread(tmp_path / "classes.tif"), oracle.table(tmp_path / "spectra.csv")
    assert found.max() == 3
    for value in (1, 2, 3):
        assert (found[truth == value - 1] == value).mean() > 0.98
        means = oracle.numbers(table[f"class {value}"])
        np.testing.assert_allclose(means, cube[found == value].mean(0), 1e-6)


def test_roi_grows_within_one_material_and_exports_measured_counts(somrpm, layers, tmp_path):
    folder, cube, truth = layers
    somrpm("roi", folder, "-o", tmp_path, "--rect", "10,5,20,27", "--slice", "z=3")
    mask, table = imread(tmp_path / "mask.tif") == 1, oracle.table(tmp_path / "spectra.csv")
    assert mask[truth == 0].mean() > 0.9 and (truth[mask] == 0).mean() > 0.99
    np.testing.assert_allclose(oracle.numbers(table["mean"]), cube[mask].mean(0), 1e-6)
    np.testing.assert_allclose(oracle.numbers(table["std"]), cube[mask].std(0), 1e-6)


def test_a_blank_scene_is_one_class(somrpm, default_run, tmp_path):
    folder = default_run(np.random.default_rng(0).poisson(0.5, (50, 50, 40)).astype(np.uint16))
    result = somrpm("cluster", folder, "-o", tmp_path)
    assert (result.exit_code, "there is one class" in result.stderr) == (0, True)
    assert (cubes.raster(tmp_path / "classes.tif") == 1).all()
    result = somrpm("cluster", folder, "-o", tmp_path, "-k", 3)
    assert (cubes.metrics(tmp_path)["k"], "divide noise" in result.stderr) == (3, True)
