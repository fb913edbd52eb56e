"""What a stored model does with pixels unlike all that it has seen, and cubes in other units."""

import csv
from pathlib import Path

import cubes
import numpy as np
import pytest

import somrpm as library

MARKED = 65534
BARE = cubes.sets(cubes.PICTURE_ONLY)
CLOUD = np.zeros((30, 40), bool)
CLOUD[5:15, 10:30] = True
FOREIGN = {
    "cloud": lambda cube: np.random.default_rng(0).normal(2000, 8, cube.shape),
    "a tenth": lambda cube: cube / 10,
    "as bright, but another spectrum": lambda cube: cube + 500 * (-1) ** np.arange(24),
}


def clouded(kind="cloud"):
    cube = cubes.materials(seed=1)
    return np.where(CLOUD[..., None], FOREIGN[kind](cube), cube).astype("f4")


@pytest.fixture(scope="module", params=[cubes.PUBLISHED, cubes.DEFAULT], ids=["published", "auto"])
def model(request, somrpm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    cube = cubes.saved(folder, cubes.materials())
    somrpm("train", cube, "-o", folder / "model.npz", *cubes.small(request.param))
    return folder / "model.npz"


@pytest.fixture
def apply(somrpm, tmp_path):
    def call(model, cube, *options):
        result = somrpm(
            "apply", model, cubes.saved(tmp_path, cube), "-o", tmp_path / "out", "-q", *options
        )
        assert result.exit_code == 0, result.stderr
        return result.stderr, tmp_path / "out"

    return call


@pytest.mark.parametrize("kind", FOREIGN)
def test_far_pixels_are_marked_and_counted(model, apply, tmp_path, kind):
    said, out = apply(model, clouded(kind), *BARE, "--summary", tmp_path / "summary.csv")
    assert "novel pixels: 200 of 1,200" in said
    np.testing.assert_array_equal(cubes.raster(out / "bmu.tif") == MARKED, CLOUD)
    for name in ("similarity.png", "similarity.tif"):
        colors = np.unique(cubes.raster(out / name)[:, CLOUD].T, axis=0)
        assert colors.tolist() == [[0, 0, 0, 255], [255] * 4]
    (row,) = csv.DictReader((tmp_path / "summary.csv").read_text("utf-8-sig").splitlines())
    assert int(row["marked_pixels"]) == cubes.metrics(out)["pixels"]["marked"] == 200


@pytest.mark.parametrize("light", [1, 0.3])
def test_a_like_scene_and_its_shade_get_no_mark(model, apply, light):
    cube = cubes.materials(seed=2)
    cube[CLOUD] *= light
    said, out = apply(model, cube, *BARE)
    assert cubes.metrics(out)["pixels"]["marked"] == 0
    assert light < 1 or not said


def test_a_cube_that_is_all_marked(model, apply, somrpm, tmp_path):
    _, out = apply(model, cubes.materials() / 10)
    assert "stripes mark 1,200 of 1,200" in (out / "report.html").read_text()
    result = somrpm("cluster", out, "-o", tmp_path / "classes")
    assert result.exit_code == 3 and "marked as novel" in result.stderr


@pytest.mark.usefixtures("undrawn_figures")
def test_regions_and_classes_leave_marked_pixels_out(model, apply, somrpm, tmp_path):
    _, out = apply(model, clouded(), *BARE)
    assert "200 pixels are marked" in somrpm("cluster", out, "-o", tmp_path / "k", "-q").stderr
    np.testing.assert_array_equal(cubes.raster(tmp_path / "k/classes.tif") == 0, CLOUD)
    options = "--rect", "0,0,3,3", "--invert", "-q"
    assert "200 pixels are marked" in somrpm("roi", out, "-o", tmp_path / "r", *options).stderr
    assert not cubes.raster(tmp_path / "r/mask.tif")[CLOUD].any()
    table = np.genfromtxt(tmp_path / "r/spectra.csv", delimiter=",", names=True)
    assert table["rest_mean"].max() < 1000


def test_the_library_tells(model, caplog):
    np.testing.assert_array_equal(library.load(model).predict(clouded()) == MARKED, CLOUD)
    assert "novel pixels" in caplog.text


@pytest.mark.parametrize("steps", [["tic"], ["l2", "auto"]], ids=str)
def test_a_model_that_removes_the_scale_takes_any(run, apply, steps):
    model = run(cubes.materials(), {"preprocess": steps}) / "model.npz"
    assert apply(model, cubes.materials() / 1000, *BARE)[0] == ""
    assert "200 of 1,200" in apply(model, clouded("as bright, but another spectrum"), *BARE)[0]


@pytest.mark.parametrize("kind", ["cloud", "a tenth"])
def test_an_older_archive_only_warns(apply, kind):
    old = Path(__file__).parents[1] / "archives/model-v1.npz"
    said, out = apply(old, FOREIGN[kind](cubes.materials()), *BARE)
    assert "novel pixels" in said and cubes.raster(out / "bmu.tif").max() < MARKED


def test_a_classifier_leaves_them_unclassified(somrpm, apply, tmp_path):
    labels = np.zeros((30, 40), np.uint8)
    labels[:6, :6], labels[-6:, -6:] = 1, 2
    cube, labels = cubes.saved(tmp_path, cubes.materials()), cubes.saved(tmp_path, labels, "l.npy")
    settings = cubes.sets({"output.report": False, "reduction.features": 3})
    somrpm("classify", cube, "--labels", labels, "--method", "pca", "-o", tmp_path / "c", *settings)
    said, out = apply(tmp_path / "c/classifier.npz", clouded())
    assert "left unclassified" in said and cubes.metrics(out)["pixels"]["marked"] == 200
    np.testing.assert_array_equal(cubes.raster(out / "classes.tif") == 0, CLOUD)


def dose(counts):
    means = cubes.materials()
    return np.random.default_rng(0).poisson(counts * means / means.mean())


@pytest.mark.parametrize(
    ("first", "second", "settings", "refused"),
    [
        (cubes.materials(), cubes.materials(seed=1) / 10_000, {}, True),
        (cubes.materials(), cubes.materials(seed=1) * 100, {}, True),
        (dose(1), dose(1) * 100, {}, True),
        (cubes.materials(), cubes.materials(seed=1) / 20, {}, False),
        (dose(1), dose(200), {}, False),
        (cubes.materials(), cubes.materials() / 10_000, {"preprocess": ["tic"]}, False),
        (cubes.materials(), cubes.materials() / 10_000, {"bands.check_scale": False}, False),
    ],
    ids=["10,000", "100", "scaled counts", "dark", "doses", "tic", "told"],
)
def test_training_refuses_other_units(somrpm, tmp_path, first, second, settings, refused):
    paths = cubes.saved(tmp_path, first, "a.npy"), cubes.saved(tmp_path, second, "b.npy")
    result = somrpm("train", *paths, "-o", tmp_path / "model.npz", *cubes.small(settings))
    assert result.exit_code == 3 * refused
    assert all(word in result.stderr for word in ("a.npy", "b.npy", "scales")) == refused
