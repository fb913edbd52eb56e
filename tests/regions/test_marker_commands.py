"""The markers and depth profiles that `cluster` and `roi` write."""

import json

import cubes
import numpy as np
import pytest
import region_oracle as oracle
import tifffile
from PIL import Image

from somrpm.analysis import spectra

LAYERS = np.repeat([0, 1, 2], [3, 2, 1])
MZ = 600 + np.sort(np.random.default_rng(0).uniform(0, 200, 20))
MARKERS = [4, 9, 15]
ONLY = "--mode", "selection"


@pytest.fixture(scope="module")
def volume(somrpm, tmp_path_factory):
    """Each layer raises one ion. The second is also five times as bright."""
    folder, random = tmp_path_factory.mktemp("markers"), np.random.default_rng(1)
    heights = np.tile(random.uniform(50, 200, 20), (3, 1))
    heights[[0, 1, 2], MARKERS] *= 3
    heights[1] *= 5
    cube = heights[LAYERS] * random.lognormal(0, 0.05, (10, 12, 6, 20))
    np.savez(folder / "cube.npz", cube=cube.astype(np.float32), mz=MZ)
    options = cubes.sets(oracle.PUBLISHED | cubes.PICTURE_ONLY | {"som.size": 4})
    result = somrpm(
        "run", folder / "cube.npz", "-o", folder / "run", *options, "--set", "preprocess=[tic]"
    )
    assert result.exit_code == 0, result.stderr
    return folder / "run", cube / cube.sum(axis=-1, keepdims=True)


def test_classes_have_markers_and_depth_profiles(somrpm, volume, tmp_path):
    folder, shares = volume
    assert somrpm("cluster", folder, "-o", tmp_path, "-k", 3).exit_code == 0
    table, depth = (oracle.table(tmp_path / name) for name in ("markers.csv", "depth.csv"))
    assert list(table)[:5] == ["class", "rank", "position", "auc", "log2_fold_change"]
    for layer, band in enumerate(MARKERS):
        row, inside = table["class"].index(str(layer + 1)), layer == LAYERS
        fold = np.log2(shares[:, :, inside, band].mean() / shares[:, :, ~inside, band].mean())
        found = [float(column[row]) for column in list(table.values())[1:5]]
        assert found == pytest.approx([1, MZ[band], 1, fold], 1e-5)
        assert (oracle.numbers(depth[f"class {layer + 1}"]) == inside).all()
        profile = depth[f"class {layer + 1} marker 1: {MZ[band]:.10g} m/z"]
        np.testing.assert_allclose(oracle.numbers(profile), shares[..., band].mean((0, 1)), 1e-5)
    for name in ("markers.png", "depth.png"):
        assert np.asarray(Image.open(tmp_path / name)).std() > 10


def test_a_sample_of_a_large_region_is_the_same_on_any_threads(
    somrpm, volume, tmp_path, monkeypatch
):
    monkeypatch.setattr(spectra, "GROUP_PIXELS", (50, 50))
    written = []
    for threads in (1, 3):
        options = "--rect", "0,0,10,12", "--slice", "z=3", "--threads", threads
        assert somrpm("roi", volume[0], "-o", tmp_path, *options).exit_code == 0
        written.append(cubes.contents(tmp_path) | {"metrics.json": None})
    assert written[0] == written[1]
    assert (oracle.numbers(oracle.table(tmp_path / "depth.csv")["region"]) == (LAYERS == 1)).all()
    assert oracle.table(tmp_path / "bands.csv")["band"][0] == str(MARKERS[1] + 1)


def test_versus_takes_a_box_a_folder_a_mask_or_shapes(somrpm, run, tmp_path):
    cube = np.random.default_rng(2).normal(100, 1, (12, 18, 8)).astype(np.float32)
    cube[:, :6, 2] += 30  # only this band parts the first two stripes
    cube[:, :12, 5] += 300
    folder, other, out = run(cube, oracle.PUBLISHED), tmp_path / "other", tmp_path / "roi"
    somrpm("roi", folder, "-o", other, "--rect", "0,6,12,12", *ONLY)
    corners = [[6, 0], [12, 0], [12, 12], [6, 12], [6, 0]]
    (tmp_path / "box.json").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    region = "roi", folder, "-o", out, "--rect", "0,0,12,6", *ONLY, "--versus"
    for versus in ("0,6,12,12", other, other / "mask.tif", tmp_path / "box.json"):
        assert somrpm(*region, versus).exit_code == 0
        rest = oracle.numbers(oracle.table(out / "spectra.csv")["rest_mean"])
        np.testing.assert_allclose(rest, cube[:, 6:12].mean((0, 1), float))
        assert oracle.table(out / "markers.csv")["position"] == ["3"]
        assert tifffile.imread(out / "mask.tif").sum() == cubes.metrics(out)["versus_pixels"] == 72
    for versus, code, words in (
        ("1,1,3,3", 2, "outside the region"), ("1,2,3", 2, "neither"), (folder, 3, "no mask.tif"),
    ):  # fmt: skip
        result = somrpm(*region, versus)
        assert (result.exit_code, words in result.stderr) == (code, True), result.stderr
