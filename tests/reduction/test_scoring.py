"""What `classify` scores, and on which pixels."""

import csv
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
from labeled_scenes import IDS, fields, metrics_of, read_raster, write_shapes, write_tiff
from sklearn.kernel_ridge import KernelRidge as Oracle
from sklearn.metrics import roc_auc_score

from somrpm._runtime.limits import Resources
from somrpm.config.schema import Config
from somrpm.engine.dataset import Backend
from somrpm.engine.scene import open_scenes
from somrpm.reduction import kernel_ridge, scoring
from somrpm.reduction.kernel_ridge import KernelRidge
from somrpm.reduction.neighbors import Neighbors
from somrpm.reduction.splits import block_split, fold_splits, random_split

QUICK = "--method=lda", "--set=output.png=false", "--set=output.report=false"


@pytest.fixture
def classify(somrpm, tmp_path):
    def call(cube, labels, *options):
        if isinstance(labels, np.ndarray):
            labels = write_tiff(tmp_path / "labels.tif", labels)
        cube = write_tiff(tmp_path / "cube.tif", cube, nodata=np.nan)
        result = somrpm("classify", cube, "--labels", labels, "-o", tmp_path / "out", *options)
        assert result.exit_code == 0, result.output
        return metrics_of(tmp_path / "out") | {"log": result.stderr}

    return call


def test_few_labels_get_the_score_of_the_map(classify, tmp_path):
    cube, truth = fields(noise=2.5)
    labels = truth * (np.random.default_rng(0).random(truth.shape) < 0.05)
    metrics = classify(cube, labels, *QUICK)
    score, count = metrics["methods"]["lda"], (labels > 0).sum()
    assert (metrics["split"], score["folds"], score["test_pixels"]) == ("folds", 10, count)
    right = read_raster(tmp_path / "out" / "classes.tif") == truth
    assert score["oa"] == pytest.approx(right[labels == 0].mean(), abs=0.07)
    matrix = np.array(score["confusion"])
    rows = list(csv.DictReader((tmp_path / "out" / "accuracy.csv").read_text().splitlines()))
    for given in (score["users_accuracy"].values(), (row["users_accuracy"] for row in rows)):
        assert list(map(float, given)) == pytest.approx(np.diag(matrix) / matrix.sum(axis=0))
    for option in ("--train-fraction=0.1", "--split=random"):
        metrics = classify(cube, labels, *QUICK, option)
        assert (metrics["split"], metrics["methods"]["lda"]["train_pixels"]) == ("random", 12)


@pytest.mark.parametrize("seed", range(5))
def test_no_split_divides_a_polygon(seed):
    random = np.random.default_rng(seed)
    rows, cols = np.indices((126, 120)).reshape(2, -1)
    groups = rows // 7 * 4 + cols // 30  # so wide that they reach across a gap
    members = np.where(groups == 9, 3, groups % 3)
    folds = fold_splits(members, 10, random, groups)
    shared = random_split(members, 0.3, random, groups)
    for train, test in (
        *folds,
        shared,
        block_split(rows, cols, members, 0.1, 16, random, 8, groups),
    ):
        assert len(test) and not set(groups[train]) & set(groups[test])
        assert set(members[train]) == {0, 1, 2, 3}
    assert sorted(np.concatenate([test for _, test in folds])) == [*np.flatnonzero(groups != 9)]
    assert np.bincount(members[shared.train]) == pytest.approx(0.3 * np.bincount(members), abs=1)


@pytest.mark.parametrize("split", ["auto", "random"])
def test_polygons_that_share_nothing_score_as_chance(classify, tmp_path, split):
    random = np.random.default_rng(0)
    labels = np.arange(48).reshape(6, 8) % 3 + 1
    labels[0, 0] = 9
    labels, cube = (
        values.repeat(8, axis=0).repeat(8, axis=1)
        for values in (labels, 50 + random.normal(size=(6, 8, 12)))
    )
    shapes = write_shapes(tmp_path / "a.geojson", labels, lambda value: {"class": value})
    cube += 0.01 * random.normal(size=cube.shape)
    metrics = classify(cube, shapes, *QUICK, "--split", split)
    score = metrics["methods"]["lda"]
    assert score["oa"] < 0.55 and score["recall"]["9"] is None
    assert "leave out the class 9" in metrics["log"]


def test_one_polygon_for_each_class_gives_a_map_and_no_score(classify, tmp_path):
    cube, truth = fields(16, 8, noise=0.5)
    shapes = write_shapes(tmp_path / "a.geojson", truth, lambda value: {"class": value})
    score = classify(cube, shapes, *QUICK)["methods"]["lda"]
    assert score["oa"] is None and "single shape" in score["reason"]
    np.testing.assert_array_equal(read_raster(tmp_path / "out" / "classes.tif"), truth)


def test_no_pixel_reaches_both_sides_of_the_gap(classify, somrpm, monkeypatch, tmp_path):
    """Change one column, and see how far the features change under the fitted filters."""
    cube, _ = fields(12, 70, noise=1)
    cube = cube - fields(12, 70, noise=0)[0] + fields(12, 70, noise=0)[0][:, :1]
    labels = np.where(np.indices(cube.shape[:2])[0] < 8, 1, 2).astype(np.uint8)
    found = {}

    def perturbed(training, methods):
        extractor, scene = training.fit_all("lda"), training.dataset.scene
        changed = cube.copy()
        changed[:, 35] += 1.5
        other = open_scenes([write_tiff(tmp_path / "b.tif", changed)], scene.config, *rest)
        with Backend(resources).dataset(other, training.config) as dataset:
            reader = replace(training.reader, averager=None).averaging()
            after = replace(training, dataset=dataset, reader=reader).features(extractor)
        moved = (after != training.features(extractor)).any(axis=1)
        found["reach"] = np.abs(training.places[moved] % 70 - 35).max()
        found["gap"] = scoring.block_gap(training)
        return {"lda": dict.fromkeys(scoring.SCORES) | {"reason": ""}}

    resources = Resources.of(1, None, "cpu", None)
    rest = Config().peaks, resources
    monkeypatch.setattr(scoring, "score_splits", perturbed)
    classify(
        cube, labels, *QUICK, "--smooth", "--set=preprocess=[denoise]", "--set=denoise.radius=4"
    )
    assert found["reach"] > 8 and 2 * found["reach"] <= found["gap"]


def test_blocks_keep_the_gap_that_the_filters_need(classify, monkeypatch):
    cube, truth = fields(110, 110, bands=4)
    distances = []

    def measured(rows, cols, *rest):
        train, test = split = block_split(rows, cols, *rest)
        apart = np.maximum(*(np.abs(axis[train, None] - axis[test]) for axis in (rows, cols)))
        distances.append(apart.min())
        return split

    monkeypatch.setattr(scoring, "block_split", measured)
    options = (
        "--set=preprocess=[denoise]",
        "--set=denoise.radius=2",
        "--set=reduction.block_size=36",
    )
    metrics = classify(cube, truth, *QUICK, "--smooth", *options, "--split=blocks", "--repeats=2")
    assert min(distances) > metrics["methods"]["lda"]["gap"] == 2 * (4 + 1 + 2 + 1)


@pytest.mark.parametrize("classifier", ["knn", "kernel"])
def test_confidence_polygons_areas_and_spectra(classify, somrpm, tmp_path, classifier):
    cube, truth = fields(24, 24, noise=4)
    cube[3, 4] = np.nan
    labels = truth * (np.random.default_rng(0).random(truth.shape) < 0.2)
    options = "--classifier", classifier, "--polygons", "--split=blocks"
    metrics, out = classify(cube, labels, *QUICK, *options), tmp_path / "out"
    found, confidence = (read_raster(out / f"{name}.tif") for name in ("classes", "confidence"))
    np.testing.assert_array_equal(np.isnan(confidence), found == 0)
    new = (labels == 0) & (found > 0)
    assert roc_auc_score((found == truth)[new], confidence[new]) > 0.7
    assert confidence[found > 0].min() >= 0 and confidence[found > 0].max() <= 1
    polygons = pyogrio.raw.read(out / "classes.gpkg", columns=["class", "area_m2"])[3]
    spectra = list(csv.DictReader((out / "spectra.csv").read_text().splitlines()))
    for value, facts in zip(IDS, metrics["classes"], strict=True):
        area = polygons[1][polygons[0] == value].sum()
        assert facts["area_m2"] == area == 900 * (found == value).sum()
        means = [float(row[f"class {value}"]) for row in spectra]
        assert means == pytest.approx(cube[found == value].mean(axis=0), rel=1e-5)
    call = "apply", out / "classifier.npz", tmp_path / "cube.tif", "-o", tmp_path / "again"
    assert somrpm(*call, "--polygons").exit_code == 0
    for name in ("classes.tif", "confidence.tif", "classes.csv", "classes.gpkg", "spectra.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (out / name).read_bytes()


def test_the_confidence_of_neighbors_equals_a_full_search():
    random = np.random.default_rng(0)
    features, queries = (random.normal(size=(n, 3)).astype("f4") for n in (2000, 200))
    members = np.digitize(features[:, 0] + 0.1 * random.normal(size=2000), [-0.5, 0.5])
    winners, confidence = Neighbors.fit(features, members, 3).with_confidence(queries)
    distances, own = (
        np.linalg.norm(queries[:, None] - features, axis=2),
        winners[:, None] == members,
    )
    among_nearest = distances <= np.sort(distances)[:, 2:3]
    votes = (own * among_nearest / distances).sum(axis=1)
    rivals = np.sort(~own / distances)[:, -3:].sum(axis=1)
    assert confidence == pytest.approx(votes / (votes + rivals), abs=1e-5)


def test_kernel_ridge_equals_scikit_learns():
    random = np.random.default_rng(0)
    members = random.choice([0, 1, 3], 150, p=[0.7, 0.2, 0.1])
    features, queries = (members[:, None] + random.normal(size=(2, 150, 5))).astype("f4")
    fitted = KernelRidge.fit(features, members, queries[:0])
    sizes = np.bincount(members)[members]
    oracle = Oracle(kernel_ridge.RIDGE, kernel="rbf", gamma=1)
    oracle.fit(features @ fitted.metric, members[:, None] == [0, 1, 3], sizes.mean() / sizes)
    scores = oracle.predict(queries @ fitted.metric)
    winners, margins = fitted.with_confidence(queries)
    np.testing.assert_array_equal(winners, np.array([0, 1, 3])[scores.argmax(axis=1)])
    assert margins == pytest.approx(np.diff(np.sort(scores))[:, -1].clip(0, 1), abs=0.01)
