"""`auto` and `denoise` through the real command: what is told, stored, exported and refused."""

import csv
import json
from pathlib import Path

import cubes
import known_scenes as known
import numpy as np
import pytest

import somrpm as library
from somrpm.engine import scene
from somrpm.engine.reader import BlockReader
from somrpm.preprocessing.noise_model import NoiseModel
from somrpm.preprocessing.smoothing import Estimate, Smoother
from somrpm.preprocessing.window import Window

QUICK = {"som.size": 8, "som.epochs": 8}
AVERAGING = {"denoise.radius": 4}  # small scenes of `shade` are too clear to get any


@pytest.fixture
def job(somrpm, tmp_path):
    def call(cube, name, settings=None, *options, command="run"):
        path = cubes.saved(tmp_path, cube, f"{name}.npy")
        sets = cubes.sets(QUICK if command == "run" else {}, settings or {})
        result = somrpm(command, path, "-o", tmp_path / name, *sets, *options)
        assert result.exit_code == 0, result.stderr
        return tmp_path / name, result.stderr

    return call


def test_the_choices_are_told_in_the_log_the_metrics_the_report_and_the_model(job, somrpm):
    folder, log = job(known.counts(0, 64)[0], "told")
    chosen = cubes.metrics(folder)["denoise"]
    assert (chosen["noise"], chosen["radius"], chosen["signal"]) == ("counts", 4, True)
    sentence = f"Counting noise; {chosen['directions']} directions of signal"
    assert sentence in log and sentence in (folder / "report.html").read_text()
    assert json.loads(somrpm("info", folder / "model.npz", "--json").stdout)["denoise"] == chosen
    assert sentence in somrpm("info", folder / "model.npz").stdout


def test_repeated_pixels_are_told_of_and_a_stored_model_skips_them_too(job, somrpm, tmp_path):
    cube = known.counts(0, 48)[0].repeat(2, axis=0).repeat(2, axis=1)
    folder, log = job(cube, "enlarged", cubes.PICTURE_ONLY)
    assert "51% of neighbours are equal, and taken as copies" in log  # 48 of the 95 in a line
    assert cubes.metrics(folder)["denoise"]["radius"] == 7
    again = tmp_path / "again"
    assert somrpm("apply", folder / "model.npz", f"{folder}.npy", "-o", again).exit_code == 0
    assert (again / "bmu.tif").read_bytes() == (folder / "bmu.tif").read_bytes()


def test_each_choice_can_be_overridden(job):
    given = {"noise": "optical", "directions": 3, "radius": 2, "brightness": 0.6}
    folder, _ = job(known.counts(0, 48)[0], "own", {f"denoise.{k}": v for k, v in given.items()})
    assert given.items() <= cubes.metrics(folder)["denoise"].items()


@pytest.mark.parametrize(
    "steps", [["auto"], ["denoise"], ["tic", "auto"], ["poisson", "denoise", "standardize"]]
)
def test_apply_refits_nothing(job, somrpm, tmp_path, steps):
    """A part of the cube keeps its neurons, but for the margin that the filter reads."""
    cube = known.counts(1, 64, 60)[0]
    folder, _ = job(cube, "whole", {"preprocess": steps})
    part = cubes.saved(tmp_path, cube[:40, :30], "part.npy")
    assert somrpm("apply", folder / "model.npz", part, "-o", tmp_path / "part").exit_code == 0
    whole, applied = (cubes.raster(each / "bmu.tif") for each in (folder, tmp_path / "part"))
    assert (applied[:33, :23] == whole[:33, :23]).mean() > 0.995
    assert cubes.metrics(tmp_path / "part")["denoise"] == cubes.metrics(folder)["denoise"]


def test_exported_spectra_are_the_measured_ones(job):
    cube = known.counts(2, 48)[0]
    folder, _ = job(cube, "spectra")
    bmu, used = cubes.raster(folder / "bmu.tif"), library.load(folder / "model.npz").used_bands_
    rows = list(csv.reader((folder / "neurons.csv").read_text().splitlines()))[1:]
    for neuron in np.unique(bmu):
        spectrum = np.array(rows[neuron][-len(used) :], float)
        np.testing.assert_allclose(spectrum, cube[bmu == neuron][:, used].mean(axis=0), rtol=1e-5)


@pytest.mark.parametrize("rows", [1, 3, 5])
def test_no_result_shows_where_a_block_ends(monkeypatch, rows):
    cube = known.shade(0, 48)[0].astype(np.float32)
    cube[10:14, 5:30] = np.nan
    model = library.SOMRPM(config=AVERAGING, size=8, epochs=8, threads=2).fit(cube)
    whole = model.predict(cube)
    monkeypatch.setattr(scene, "BLOCK_VALUES", rows * cube[0].size // 2)
    assert (model.predict(cube) == whole).mean() > 0.998  # BLAS may round a product otherwise


def test_a_stored_model_reads_each_block_once_if_there_is_room(monkeypatch):
    cube = known.shade(0, 48)[0].astype(np.float32)
    cube[10:14, 5:30], cube[30, 30, 7] = np.nan, 1e12
    model = library.SOMRPM(config=AVERAGING, size=8, epochs=8, threads=1).fit(cube)
    monkeypatch.setattr(scene, "BLOCK_VALUES", cube[0].size)  # 24 blocks of two rows
    read, averaging, reads, found = scene.Scene.read, BlockReader.averaging, [], {}
    monkeypatch.setattr(scene.Scene, "read", lambda *a, **k: reads.append(1) or read(*a, **k))
    model.transform(cube)
    planned = len(reads)
    for room in (0, cube.nbytes // 10, cube.nbytes):
        monkeypatch.setattr(BlockReader, "averaging", lambda own, _, r=room: averaging(own, r))
        reads.clear()
        found[room] = model.transform(cube), len(reads)
    (twice, most), (mixed, fewer), (once, least) = found.values()
    assert least + 24 <= most and least < fewer < most and planned < most
    assert np.array_equal(once, twice) and np.array_equal(mixed, twice)


def test_threads_and_memory_change_no_byte(job):
    cube = known.counts(4, 128)[0]
    first, _ = job(cube, "first", cubes.PICTURE_ONLY, "--threads", 1, "--memory", "480M")
    second, _ = job(cube, "second", cubes.PICTURE_ONLY, "--threads", 3)
    for name in ("model.npz", "similarity.png", "distance.tif"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


def test_what_invalid_pixels_hold_reaches_no_neighbor(job, tmp_path):
    cube, mask = known.shade(3, 48)[0], np.ones((48, 48), np.uint8)
    mask[20:26, 10:40] = 0
    np.save(tmp_path / "mask.npy", mask)
    other = np.where(mask[..., None], cube, cube[::-1])
    settings = {"input.keep_mask": tmp_path / "mask.npy"} | AVERAGING | cubes.PICTURE_ONLY
    pictures = [job(c, f"{n}", settings)[0] / "similarity.png" for n, c in enumerate((cube, other))]
    assert pictures[0].read_bytes() == pictures[1].read_bytes()


@pytest.mark.parametrize(("seed", "spacing"), [(0, 1), (1, 1), (2, 1), (3, 2)])
def test_a_round_of_averaging_against_a_plain_loop(seed, spacing):
    random, radius, (low, high) = np.random.default_rng(seed), 2 * spacing, (2.0, 9.0)
    present = np.pad(random.random((5, 11)) > 0.2, radius)
    channels = (random.normal(0, 1.5, (4, *present.shape)) * present).astype(np.float32)
    noise = NoiseModel("optical", np.ones(3), np.zeros(3), np.zeros(3))
    window = Window((radius,), 1, (low, high), 0, 0, 0.1, 0, spacing=spacing)
    smoother = Smoother(noise, np.eye(3), window)
    measured = Estimate(channels, present.astype(np.float32))
    means, variances = smoother.average(measured, measured, radius)
    for row, col in np.argwhere(present):
        steps = (np.argwhere(present) - (row, col)) / spacing
        reach = np.where((steps % 1).any(axis=1), np.inf, (steps**2).sum(axis=1) / 2.5**2)
        others = channels[:, present]
        squares = ((others - channels[:, row, col, None])[:3] ** 2).sum(axis=0) / 2
        weights = np.interp(squares, (low, high), (1, 0)) * np.exp(-reach) * (reach <= 1)
        weights, own = weights / weights.sum(), (row - radius, col - radius)
        np.testing.assert_allclose(means[:, *own], others @ weights, atol=1e-5)
        np.testing.assert_allclose(variances[own], weights @ weights, rtol=1e-5)


def test_reduce_filters_only_when_asked(job):
    cube, settings = known.counts(0, 48)[0], {"reduction.method": ["pca"], "reduction.features": 3}

    def roughness(name, more):
        features = cubes.raster(job(cube, f"{name}.tif", settings | more, command="reduce")[0])
        return np.diff(features).var() / features.var()

    plain = roughness("plain", {})
    assert plain == roughness("none", {"preprocess": []})
    assert roughness("asked", {"preprocess": ["denoise"]}) < plain / 3
    assert roughness("auto", {"preprocess": ["auto"]}) < plain / 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"preprocess": ["auto", "tic"]}, "last step"),
        ({"preprocess": ["denoise", "auto"]}, "one auto or one denoise"),
        ({"preprocess": ["snv", "auto"], "denoise.noise": "counts"}, "positive intensities"),
        ({"denoise.brightness": "dim"}, "denoise.brightness"),
    ],
)
def test_settings_that_cannot_work_are_refused(somrpm, tmp_path, settings, cause):
    path = cubes.saved(tmp_path, cubes.materials())
    result = somrpm("run", path, "-o", tmp_path / "out", *cubes.sets(settings))
    assert result.exit_code == 2 and cause in result.stderr


def test_a_collapsed_picture_does_not_pass_in_silence(job):
    cube = cubes.materials(60, 60)
    cube[::20, ::15] *= 3000
    _, log = job(cube, "collapsed", {}, "-c", "published", "-q")
    assert "nearly even" in log


@pytest.mark.parametrize("seed", range(40))
def test_any_small_cube_gets_a_picture(seed):
    random = np.random.default_rng(seed)
    shape = [
        random.choice([1, 2, 3, 9, 30]),
        random.choice([2, 5, 40]),
        random.choice([1, 2, 7, 600]),
    ]
    cube = [
        random.normal(0, 1, shape), random.poisson(0.3, shape), random.random(shape) * 1e-20,
        random.integers(0, 2, shape) * 1e12, random.lognormal(0, 2, shape).astype(np.float32),
    ][seed % 5]  # fmt: skip
    cube[0, 0], cube[0, 1] = cube.max() + np.arange(shape[2]) % 2 * cube.max(), 0 * cube[0, 1]
    cube[0, 0, 0] += cube.max() == 0
    model = library.SOMRPM(size=4, epochs=3, config={"input.nodata": False})
    with np.errstate(all="raise", under="ignore"):
        picture = model.fit_transform(cube)
    assert (picture[..., 3] == 255).all() and np.isfinite(model.weights_).all()
    assert np.isfinite(model.model_.palettes[0].lab).all()


@pytest.mark.parametrize("name", ["counts", "shade", "intensities"])
def test_stored_denoising_models_give_their_pictures(name):
    """Beside each archive is the picture that it gave when it was written."""
    stored = Path(__file__).parents[1] / "archives" / f"model-v2-{name}"
    cube = np.load(stored.with_suffix(".cube.npz"))
    picture = library.load(stored.with_suffix(".npz")).transform(cube["cube"])
    assert (picture == cube["picture"]).all(axis=2).mean() > 0.99  # processors round differently
