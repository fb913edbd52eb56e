import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import reduction_oracle as oracle
from labeled_scenes import (
    IDS,
    NAMES,
    PLACE,
    fields,
    metrics_of,
    read_raster,
    write_shapes,
    write_tiff,
)
from PIL import Image

from somrpm.engine import scene
from somrpm.reduction.training import TrainingSet

pytestmark = pytest.mark.filterwarnings("ignore:FastICA did not", "ignore:Dataset has no geo")

METHODS = ("svm-dica", "pca", "ica", "mnf", "lda", "dica")
STORED = Path(__file__).with_name("classifier_v1.npz")


@pytest.fixture
def classify(somrpm, tmp_path):
    def call(cube, labels, *options, output="out"):
        files = write_tiff(tmp_path / "cube.tif", cube, nodata=np.nan), tmp_path / "labels.tif"
        write_tiff(files[1], labels)
        result = somrpm(
            "classify", files[0], "--labels", files[1], "-o", tmp_path / output, *options
        )
        assert result.exit_code == 0, result.output
        return tmp_path / output

    return call


def left_half(labels):
    return labels * (np.arange(labels.shape[1]) < labels.shape[1] // 2)


def test_every_output(classify):
    cube, truth = fields(96, 96)
    cube[3, 70:75] = np.nan
    folder = classify(
        cube, left_half(truth), *(f"--method={name}" for name in METHODS), "--repeats=2"
    )
    metrics = metrics_of(folder)
    assert list(metrics["methods"]) == list(METHODS)
    assert metrics["pixels"] == {"total": 9216, "valid": 9211, "labelled": 4608}
    first = metrics["methods"]["svm-dica"]
    for score in metrics["methods"].values():
        for part, same in ((score, first), (score["blocks"], first["blocks"])):
            matrix = np.array(part["confusion"])
            assert part["oa"] > 0.9 and part["oa"] == pytest.approx(np.mean(part["oa_repeats"]))
            assert part["oa_std"] == pytest.approx(np.std(part["oa_repeats"], ddof=1))
            assert part["recall"]["5"] == pytest.approx(matrix[1, 1] / matrix[1].sum())
            assert matrix.sum(axis=1).tolist() == np.sum(same["confusion"], axis=1).tolist()
    with rasterio.open(folder / "classes.tif") as file:
        found, palette = file.read(1), file.colormap(1)
        assert (file.crs, file.transform, file.nodata) == (PLACE["crs"], PLACE["transform"], 0)
    np.testing.assert_array_equal(found == 0, np.isnan(cube[..., 0]))
    assert (found == truth)[:, 48:].mean() > 0.99
    with Image.open(folder / "classes.png") as picture:
        drawn = {color for _, color in picture.getcolors(1 << 16)}
    rows = list(csv.DictReader((folder / "classes.csv").read_text().splitlines()))
    for value, row in zip(IDS, rows, strict=True):
        assert palette[value][:3] in drawn and row["color"] == f"#{bytes(palette[value][:3]).hex()}"
        assert int(row["pixels"]) == (found == value).sum()
    table = list(csv.reader((folder / "confusion" / "svm-dica.csv").read_text().splitlines()))
    assert [list(map(int, row[1:-1])) for row in table[1:]] == first["confusion"]
    assert (read_raster(folder / "classes_pca.tif") == truth).mean() > 0.99
    assert (
        "blocks is the one that predicts accuracy on new ground"
        in (folder / "report.html").read_text()
    )


@pytest.mark.parametrize("options", [(), ("--smooth", "--set=preprocess=[standardize]")])
def test_test_labels_change_no_prediction(classify, tmp_path, options):
    cube, truth = fields(noise=3)
    test = truth - left_half(truth)
    wrong = np.random.default_rng(0).choice([1, 2, 5, 99], test.shape).astype(np.uint8) * (test > 0)
    wrong[0] = 99  # on training pixels too
    honest, misled = (
        classify(
            cube, left_half(truth), "--test-labels", write_tiff(tmp_path / f"{name}.tif", values),
            *options, output=name,
        )
        for name, values in (("honest", test), ("misled", wrong))
    )  # fmt: skip
    without = classify(cube, left_half(truth), *options)
    for name in ("classes.tif", "classifier.npz"):
        assert len({(folder / name).read_bytes() for folder in (honest, misled, without)}) == 1
    right = (read_raster(honest / "classes.tif") == test)[test > 0]
    assert metrics_of(honest)["methods"]["svm-dica"]["oa"] == pytest.approx(right.mean())
    score = metrics_of(misled)["methods"]["svm-dica"]
    assert right.mean() > 0.7 and score["oa"] < 0.3
    assert score["recall"]["99"] == 0 and score["test_pixels"] == len(right)


@pytest.mark.parametrize("options", [(), ("--smooth",)])
def test_shuffled_labels_give_kappa_near_zero(classify, options):
    cube, truth = fields(96, 96)
    shuffled = np.random.default_rng(0).permutation(truth.ravel()).reshape(truth.shape)
    score = metrics_of(classify(cube, shuffled, "--method=lda", *options))["methods"]["lda"]
    assert abs(score["kappa"]) < 0.02 and abs(score["blocks"]["kappa"]) < 0.02


def test_two_classes_one_of_two_pixels(classify):
    cube, truth = fields(16, 16, noise=0.3)
    labels = truth * (truth == 2)
    labels[8, :2] = truth[8, :2]
    folder = classify(cube, labels, *(f"--method={name}" for name in METHODS))
    scores = metrics_of(folder)["methods"]
    assert scores["svm-dica"]["recall"] == {"2": 1, "5": 1}
    assert scores["svm-dica"]["blocks"]["oa"] is None
    assert "too small" in scores["svm-dica"]["blocks"]["reason"]
    assert (read_raster(folder / "classes.tif")[truth == 5] == 5).all()


def test_split_blocks_gives_the_score_that_goes_beside_a_random_one(classify):
    cube, truth = fields(96, 96, noise=4)
    beside, alone = (
        metrics_of(classify(cube, truth, "--method=lda", "--split", split))["methods"]["lda"]
        for split in ("random", "blocks")
    )
    assert alone["confusion"] == beside["blocks"]["confusion"] and "blocks" not in alone


def test_the_map_is_a_vote_on_the_reduced_cube(classify, somrpm, tmp_path):
    cube, truth = fields(noise=6)
    labels = truth * (np.random.default_rng(0).random(truth.shape) < 0.2)
    folder = classify(cube, labels, "--smooth", "--repeats=1")
    files = tmp_path / "cube.tif", "--labels", tmp_path / "labels.tif"
    assert somrpm("reduce", *files, "-o", tmp_path / "r.tif", "--smooth").exit_code == 0
    features = read_raster(tmp_path / "r.tif")
    known = features[labels > 0], labels[labels > 0]
    expected = oracle.nearest_vote(*known, features.reshape(-1, 10), 3)
    np.testing.assert_array_equal(read_raster(folder / "classes.tif").ravel(), expected)


@pytest.mark.parametrize("block_rows", [1, 3, 7])
def test_blocks_and_threads_change_no_byte(classify, monkeypatch, block_rows):
    cube, truth = fields(noise=5)
    cube[10:20, 4:9], truth[14:] = np.nan, 0
    whole = classify(cube, truth, "--smooth", "--threads=1", output="whole")
    monkeypatch.setattr(scene, "BLOCK_VALUES", block_rows * 40 * 16)
    cut = classify(cube, truth, "--smooth", "--threads=3")
    for name in ("classes.tif", "classifier.npz", "confusion/svm-dica.csv"):
        assert (whole / name).read_bytes() == (cut / name).read_bytes()


def test_apply_maps_other_scenes(classify, somrpm, tmp_path):
    cube, truth = fields(noise=3)
    folder = classify(cube, left_half(truth), "--smooth", "--repeats=1")
    other, other_truth = fields(50, 21, noise=3, seed=1)
    cubes = tmp_path / "cube.tif", write_tiff(tmp_path / "other.tif", other)
    call = "apply", folder / "classifier.npz", *cubes, "-o", tmp_path / "maps" / "{stem}"
    dry = somrpm(*call, "--dry-run")
    assert dry.stdout.count("least memory") == 2 and not (tmp_path / "maps").exists()
    assert somrpm(*call).exit_code == 0
    assert (tmp_path / "maps/cube/classes.tif").read_bytes() == (
        folder / "classes.tif"
    ).read_bytes()
    assert (read_raster(tmp_path / "maps/other/classes.tif") == other_truth).mean() > 0.9
    assert ",1050," in (tmp_path / "maps" / "summary.csv").read_text()
    fewer = write_tiff(tmp_path / "fewer.tif", other[..., :9])
    refused = somrpm("apply", folder / "classifier.npz", fewer, "-o", tmp_path / "no")
    assert refused.exit_code == 3 and "does not match" in refused.stderr


def test_a_classifier_of_format_version_1_still_predicts(somrpm, tmp_path):
    cube, truth = fields(seed=7)
    result = somrpm("apply", STORED, write_tiff(tmp_path / "a.tif", cube), "-o", tmp_path / "out")
    assert result.exit_code == 0
    assert (read_raster(tmp_path / "out" / "classes.tif") == truth).mean() > 0.99
    facts = json.loads(somrpm("info", STORED, "--json").stdout)
    assert (facts["kind"], facts["method"], facts["smooth"]) == ("classifier", "svm-dica", True)
    with np.load(STORED, allow_pickle=False) as arrays:
        assert arrays["format_version"] == 1 and arrays["weights"].shape == (10, 12)


@pytest.mark.parametrize(
    "change", [{"members": np.array([9], np.uint8)}, {"centre": np.full(12, np.nan)}]
)
def test_a_damaged_classifier_is_refused(somrpm, tmp_path, change):
    with np.load(STORED) as arrays:
        np.savez(
            tmp_path / "bad.npz",
            **{
                **arrays,
                "features": arrays["features"][:1],
                "members": arrays["members"][:1],
                **change,
            },
        )
    result = somrpm("info", tmp_path / "bad.npz")
    assert result.exit_code == 3 and "damaged" in result.stderr


def test_class_names_stay_text(somrpm, tmp_path):
    cube, truth = fields()
    names = NAMES | {2: "<script>x</script>", 11: "=1+1"}
    shapes = write_shapes(tmp_path / "a.geojson", truth, lambda value: {"class": names[value]})
    somrpm(
        "classify", write_tiff(tmp_path / "c.tif", cube), "--labels", shapes, "-o", tmp_path / "o"
    )
    page = (tmp_path / "o" / "report.html").read_text()
    assert "<script>x" not in page and page.count("<script") == 2
    assert "&lt;script&gt;x" in page and "Forêt" in page
    assert ",'=1+1," in (tmp_path / "o" / "classes.csv").read_text()


def test_limits_and_inputs_are_respected(somrpm, tmp_path):
    cube, truth = fields()
    labels = write_tiff(tmp_path / "classes.tif", truth)
    call = "classify", write_tiff(tmp_path / "c.tif", cube), "--labels", labels, "-o", tmp_path
    assert "would replace the input" in somrpm(*call).stderr
    assert somrpm(*call, "--memory=100M").exit_code == 4
    assert somrpm(*call, "--train-fraction=10").exit_code == 2
    assert "none is left to test on" in somrpm(*call, "--test-labels", labels).stderr
    assert "labelled pixels:    1280" in somrpm(*call, "--dry-run").stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.tif", "classes.tif"]


def test_accuracy_on_the_sample(somrpm, sample, tmp_path, monkeypatch):
    def fit_few(training, method):  # the map's fit is the slowest, and no score depends on it
        return training.fit(method, np.arange(0, len(training.pixels), 50), 0)

    monkeypatch.setattr(TrainingSet, "fit_all", fit_few)

    def score(*options):
        labels = sample.with_name("indian_pines_labels.tif")
        options += ("--set=output.report=false", "--set=output.png=false", "--threads=1")
        assert (
            somrpm("classify", sample, "--labels", labels, "-o", tmp_path, *options).exit_code == 0
        )
        return metrics_of(tmp_path)["methods"]

    plain, smoothed = score()["svm-dica"], score("--smooth")["svm-dica"]
    assert plain["oa"] >= 0.795 and plain["aa"] >= 0.72 and plain["kappa"] >= 0.765
    assert smoothed["oa"] >= 0.95 and smoothed["blocks"]["oa"] >= plain["blocks"]["oa"] + 0.05
    kernel = "--method=mnf", "--features=15", "--classifier=kernel"
    best = score("--smooth", *kernel, "--split=blocks", "--repeats=2")["mnf"]
    assert best["oa"] >= np.mean(smoothed["blocks"]["oa_repeats"][:2]) + 0.03
    # The paper has no blocks, and one as large as the scene leaves none to fit.
    paper = "--train-fraction=0.7", "--set=reduction.block_size=145", "--repeats=3"
    most = score(*paper, "--method=svm-dica", "--method=pca", "--method=ica")
    hybrid = most["svm-dica"]
    assert hybrid["oa"] >= 0.89 and hybrid["aa"] >= 0.88 and hybrid["kappa"] >= 0.87
    assert 0.74 <= most["pca"]["oa"] <= 0.77 and 0.72 <= most["ica"]["oa"] <= 0.75


@pytest.mark.stress
def test_a_cube_larger_than_the_memory_limit(tmp_path):
    tile, truth = fields(64, 2000, 200)
    cube = np.lib.format.open_memmap(tmp_path / "cube.npy", "w+", np.int16, (1280, 2000, 200))
    cube.reshape(-1, *tile.shape)[:] = 100 * tile
    cube.flush()
    np.save(tmp_path / "labels.npy", np.tile(truth, (20, 1)))
    peak = (  # through a small parent, as a child's peak starts from its parent's
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    call = "-m somrpm_cli classify cube.npy --labels labels.npy -o out --smooth --repeats 1 -q"
    command = [sys.executable, "-c", peak, sys.executable, *call.split(), "--memory", "750M"]
    kilobytes = int(subprocess.check_output(command, cwd=tmp_path))
    assert kilobytes < 750 * 1024
    assert (read_raster(tmp_path / "out" / "classes.tif")[-64:] == truth).mean() > 0.99
