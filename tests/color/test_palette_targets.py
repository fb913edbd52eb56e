"""What the palettes promise, measured on the pictures that the command writes.

The scores compare colors with raw spectra, which is what the published method sees.
"""

import json
from pathlib import Path

import color_oracle as oracle
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

SAMPLE = Path(__file__).parents[2] / "sample_data" / "indian_pines.hdr"
SPECTRA = np.fromfile(SAMPLE.with_suffix(".img"), "<u2").reshape(-1, 200)


@pytest.fixture
def picture(somrpm, tmp_path):
    def run(cube, *settings):
        settings += ("output.report=false", "output.figures=false")
        options = ["-c", "published"] + [
            word for setting in settings for word in ("--set", setting)
        ]
        result = somrpm("run", str(cube), "-o", str(tmp_path / "out"), *options)
        assert result.exit_code == 0, result.output
        with Image.open(tmp_path / "out" / "similarity.png") as image:
            return np.asarray(image.convert("RGB")).reshape(-1, 3)

    return run


@pytest.mark.parametrize(("init", "seed"), [("pca", 0), *(("random", seed) for seed in range(4))])
def test_torus_is_faithful_from_any_start(picture, tmp_path, init, seed):
    rgb = picture(SAMPLE, f"som.init={init}", f"seed={seed}")
    correlation, contrast = oracle.scores(SPECTRA, oracle.lab_of(rgb))
    assert correlation >= 0.80 and contrast >= 45
    reported = json.loads((tmp_path / "out" / "metrics.json").read_text())["color"]
    assert reported["rank_correlation"] == pytest.approx(correlation, abs=0.015)
    assert reported["mean_delta_e"] == pytest.approx(contrast, abs=1)


def test_solid_keeps_true_distances(picture):
    rgb = picture(SAMPLE, "color.palette=solid")
    correlation, contrast = oracle.scores(SPECTRA, oracle.lab_of(rgb))
    assert correlation >= 0.98 and contrast >= 55


def test_shaded_colors_tell_the_crops_apart(picture):
    lab = oracle.lab_of(picture(SAMPLE, "color.palette=solid", "color.shading=true"))
    assert oracle.scores(SPECTRA, lab)[0] >= 0.99
    with Image.open(SAMPLE.with_name("indian_pines_labels.tif")) as image:
        labels = np.asarray(image).ravel()
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    known = labels > 0
    accuracy = cross_val_score(KNeighborsClassifier(15), lab[known], labels[known], cv=folds)
    assert accuracy.mean() >= 0.67


def test_colorblind_holds_for_dichromats(picture):
    rgb = picture(SAMPLE, "color.palette=colorblind")
    for vision in oracle.DICHROMATS:
        correlation, contrast = oracle.scores(SPECTRA, oracle.lab_of(rgb, vision))
        assert correlation >= 0.97 and contrast >= 45


@pytest.mark.parametrize("strength", [0.1, 0.3, 1])
def test_rare_materials_with_their_own_neurons_get_their_own_colors(picture, tmp_path, strength):
    random = np.random.default_rng(1)
    material = np.arange(125) // 25
    spectra = 5 + random.normal(0, 0.02, (12_125, 40))
    spectra[:125] += random.normal(0, strength, (5, 40))[material]
    np.save(tmp_path / "rare.npy", spectra.reshape(97, 125, 40))
    lab = oracle.lab_of(picture(tmp_path / "rare.npy", "color.palette=solid")[:125])
    neuron = tifffile.imread(tmp_path / "out" / "bmu.tif").ravel()[:125]
    apart = (material[:, None] != material) & (neuron[:, None] != neuron)
    assert cdist(lab, lab)[apart].min() >= 10
