import json

import numpy as np
import pytest
import rasterio
import reduction_oracle as oracle
from labeled_scenes import PLACE, fields, metrics_of, read_raster, write_tiff
from PIL import Image

from somrpm.engine import scene

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")


@pytest.fixture
def files(tmp_path):
    cube, truth = fields()
    cube[5, 6:9] = np.nan
    return (
        write_tiff(tmp_path / "cube.tif", cube),
        "--labels",
        write_tiff(tmp_path / "l.tif", truth),
    )


@pytest.mark.parametrize("name", ["r.tif", "r.img", "r.hdr", "r.npy"])
def test_run_reads_the_reduced_cube(somrpm, files, tmp_path, name):
    assert somrpm("reduce", *files, "-o", tmp_path / name, "--features", 6).exit_code == 0
    result = somrpm(
        "run",
        tmp_path / name,
        "-o",
        tmp_path / "o",
        "-c",
        "quick",
        "--set=output={figures: no, report: no}",
    )
    assert result.exit_code == 0, result.output
    metrics = metrics_of(tmp_path / "o")
    assert (metrics["bands"]["used"], metrics["pixels"]["valid"]) == (6, 32 * 40 - 3)
    if name != "r.npy":
        with rasterio.open(tmp_path / "o" / "similarity.tif") as file:
            assert (file.crs, file.transform) == (PLACE["crs"], PLACE["transform"])
    with Image.open(tmp_path / "r_components.png") as sheet:
        assert len(sheet.getcolors(1 << 16)) > 200


def test_pca_needs_no_labels_and_takes_the_band_settings(somrpm, files, tmp_path):
    options = "--method=pca", "--features=3", "--set=bands.exclude=[1-4]", "--set=preprocess=sqrt"
    assert somrpm("reduce", files[0], "-o", tmp_path / "r.npy", *options).exit_code == 0
    cube, found = read_raster(files[0]), np.load(tmp_path / "r.npy")
    valid = ~np.isnan(cube[..., 0])
    pixels = np.sqrt(cube[valid][:, 4:].astype(float))
    left, strengths, _ = np.linalg.svd(pixels - pixels.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(np.abs(found[valid]), np.abs(left * strengths)[:, :3], atol=1e-5)
    assert np.isnan(found[~valid]).all()


@pytest.mark.parametrize(
    ("shape", "block_rows"),
    [((23, 17), 2), ((23, 17), 23), ((3, 9), 1), ((1, 30), 1), ((30, 2), 5)],
)
def test_smoothing_equals_the_oracle(somrpm, tmp_path, monkeypatch, shape, block_rows):
    cube, _ = fields(*shape)
    cube[shape[0] // 2, 1] = np.nan
    monkeypatch.setattr(scene, "BLOCK_VALUES", block_rows * shape[1] * 16)
    call = "reduce", write_tiff(tmp_path / "cube.tif", cube), "--method=mnf", "--features=4", "-o"
    somrpm(*call, tmp_path / "plain.npy")
    somrpm(*call, tmp_path / "smooth.npy", "--smooth")
    expected = oracle.bilateral(np.load(tmp_path / "plain.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "smooth.npy"), expected, atol=1e-5)


def test_a_volume_keeps_its_slices(somrpm, tmp_path):
    cubes, truths = zip(*(fields(seed=seed) for seed in range(3)), strict=True)
    np.save(tmp_path / "v.npy", np.stack(cubes, axis=2))
    np.save(tmp_path / "l.npy", truths[0])
    call = tmp_path / "v.npy", "--labels", tmp_path / "l.npy", "--smooth", "--method=lda", "-o"
    assert somrpm("reduce", *call, tmp_path / "r.tif").exit_code == 0
    facts = json.loads(somrpm("info", tmp_path / "r.tif", "--json").stdout)
    assert [facts[key] for key in ("rows", "cols", "depth", "bands")] == [32, 40, 3, 10]
    assert somrpm("reduce", *call, tmp_path / "r.img").exit_code == 2
    assert somrpm("classify", *call, tmp_path / "o").exit_code == 0
    assert metrics_of(tmp_path / "o")["methods"]["lda"]["oa"] > 0.99


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("reduce --method pca --label-field x", "no use for reduction.label_field"),
        ("reduce --method pca --set reduction.ridge=1", "no use for reduction.ridge"),
        ("reduce --set reduction.method=[pca,ica]", "only the first, pca"),
        ("classify --method lda --set reduction.svm_cost=1", "no use for reduction.svm_cost"),
        ("classify --set reduction.test_label_field=x", "no use for reduction.test_label_field"),
        ("classify --test-labels rest.npy --repeats 2", "no use for reduction.repeats"),
    ],
)
def test_a_setting_of_no_use_is_named(somrpm, files, tmp_path, monkeypatch, call, words):
    monkeypatch.chdir(tmp_path)
    truth = fields()[1]
    np.save("half.npy", truth * (np.arange(40) < 20))
    np.save("rest.npy", truth * (np.arange(40) >= 20))
    labels = ["--labels", "half.npy"] if call.startswith("classify") else []
    result = somrpm(*call.split(), files[0], *labels, "-o", "out.tif", "-q", "--dry-run")
    assert result.exit_code == 0 and result.stderr.count("\n") == 1 and words in result.stderr


def test_wrong_calls(somrpm, files, tmp_path):
    assert "needs --labels" in somrpm("reduce", files[0], "-o", tmp_path / "r.tif").stderr
    for output in (files[0], files[2], tmp_path / "r.png"):
        assert somrpm("reduce", *files, "-o", output).exit_code == 2
    many = somrpm("reduce", *files, "-o", tmp_path / "r.tif", "--features=50")
    assert "12 features, not 50" in many.stderr and read_raster(tmp_path / "r.tif").shape[2] == 12
