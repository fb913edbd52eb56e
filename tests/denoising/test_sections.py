"""Tissue sections and depth profiles: their regions, and the matrix that is left out."""

import json
import runpy
from pathlib import Path

import known_scenes as known
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from somrpm import SOMRPM
from somrpm.analysis.classes import model_classes
from somrpm.io.readers import open_plane

SECTION = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "make_section.py"))
REGIONS = SECTION["section"](32)
MATRIX, DEPOSIT = 1, 6
COVERED = np.maximum(REGIONS, 2)
HOLED = COVERED.copy()
HOLED[20:25, 8:13] = MATRIX
OFFER = "input.drop_off_tissue=true"


def areas(regions, seed=0, ions=60):
    """Return the peak areas of a centroid file, whose weakest peaks are 0."""
    random = np.random.default_rng(seed)
    heights = SECTION["compositions"](random, ions)[0][regions - 1]
    heights *= random.lognormal(0, 0.35, (*regions.shape, 1))
    heights *= random.lognormal(0, 0.2, heights.shape)
    peaks = (heights[..., None] * SECTION["ISOTOPE_HEIGHTS"]).reshape(*regions.shape, -1)
    return np.where(peaks > 2, peaks, 0).astype(np.float32)


def plane(path):
    raster = open_plane(path)
    return raster.read(0, raster.lines)[..., 0]


@pytest.fixture
def succeed(somrpm):
    def call(*arguments):
        result = somrpm(*arguments)
        assert result.exit_code == 0, result.stderr
        return result.stderr

    return call


@pytest.mark.parametrize("kind", ["profile", "centroid"])
@pytest.mark.usefixtures("undrawn_figures")
def test_raw_spectra_give_the_regions_and_the_deposit(kind, succeed, tmp_path):
    path, out = tmp_path / "section.imzML", tmp_path / "out"
    SECTION["main"]([kind, str(path), "--size", "32", "--drift", "25", "--seed", "3"])
    log = succeed("run", path, "-o", out, "--set", "output.report=false")
    succeed("cluster", out, "-k", 6, "-o", tmp_path / "classes")
    classes = plane(tmp_path / "classes" / "classes.tif")
    assert "Multiplicative noise" in log and OFFER in log
    assert adjusted_rand_score(REGIONS.ravel(), classes.ravel()) >= 0.9
    assert known.least_delta_e(np.array(Image.open(out / "similarity.png")), REGIONS, DEPOSIT) >= 10


@pytest.mark.parametrize(("side", "offered"), [(5, False), (8, True)])
def test_only_a_large_hole_is_offered_to_be_left_out(side, offered, succeed, tmp_path):
    regions = COVERED.copy()
    regions[20 : 20 + side, 8 : 8 + side] = MATRIX
    np.savez(path := tmp_path / "section.npz", cube=areas(regions), mz=100.0 + np.arange(180))
    log = succeed("train", path, "-o", tmp_path / "model.npz", "--set", "som.size=6")
    assert (OFFER in log) == offered


def test_the_layers_of_a_depth_profile_are_its_classes():
    cube, truth = known.layers(5, 16)
    model = SOMRPM(config={"input.axes": "zyxb"}, epochs=30).fit(cube)
    classes = model_classes(model.model_, 5).of_neuron[model.predict(cube)]
    assert adjusted_rand_score(truth.ravel(), classes.ravel()) >= 0.97
    assert known.named_classes(classes, truth) == 5


@pytest.fixture(scope="module")
def tissue_model():
    """Of a section in matrix, and of one that fills its image."""
    cubes = areas(REGIONS), areas(COVERED)
    return SOMRPM(config="maldi", size=6, epochs=5).fit(*cubes)


def test_only_tissue_trains(tissue_model):
    assert tissue_model.hits_.sum() == (REGIONS != MATRIX).sum() + COVERED.size


@pytest.mark.parametrize(
    "regions", [REGIONS, REGIONS[:16, 8:], HOLED, COVERED], ids=["around", "edge", "hole", "none"]
)
def test_a_model_leaves_out_the_matrix_of_each_new_section(tissue_model, regions):
    assert np.array_equal(tissue_model.transform(areas(regions))[..., 3] == 0, regions == MATRIX)


def test_matrix_is_counted_and_stays_out_of_later_commands(succeed, tmp_path):
    acquired = np.add.outer(np.arange(32), np.arange(32)) > 14
    cube = np.where(acquired[..., None], areas(REGIONS), np.nan)
    np.save(path := tmp_path / "section.npy", cube)
    np.save(covered := tmp_path / "covered.npy", areas(COVERED))
    out, quick = tmp_path / "out", ("--set", "output.report=false", "--set", "output.figures=false")
    succeed("run", path, "-o", out, "-c", "maldi", "--set", "som.size=6", *quick)
    succeed("cluster", out, "-k", 2, "-o", tmp_path / "classes")
    succeed("apply", out / "model.npz", path, "-o", tmp_path / "again", *quick)
    log = succeed("apply", out / "model.npz", covered, "-o", tmp_path / "covered", *quick)
    for folder in (out, tmp_path / "again"):
        invalid = json.loads((folder / "metrics.json").read_text())["pixels"]["invalid"]
        assert invalid["off_tissue"] == (acquired & (REGIONS == MATRIX)).sum()
        assert invalid["no_data"] == (~acquired).sum()
    classes = plane(tmp_path / "classes" / "classes.tif")
    assert np.array_equal(np.isin(classes, [1, 2]), acquired & (REGIONS != MATRIX))
    assert "nothing is left out" in log
