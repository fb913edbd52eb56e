"""Small objects, sentinels and gaps: the first stay, and the others cost nothing."""

import json

import cubes
import numpy as np
import pytest

from somrpm._runtime.limits import Resources
from somrpm.cleaning import choose_bands
from somrpm.config.schema import Config, InputConfig
from somrpm.engine import scene as scenes
from somrpm.engine.dataset import Backend
from somrpm.model import read_model

INVALID = 65535


def read(cube, **settings):
    """Return the cube as training reads it, NaN where invalid, and where its spikes are."""
    config = Config(input=InputConfig(**settings))
    opened = scenes.open_scenes([cube], config.input)
    with Backend(Resources(threads=2, memory=1 << 31)).dataset(opened, config) as dataset:
        reader = choose_bands(dataset).reader
        values = np.full((*opened[0].shape[1:], len(reader.match.bands)), np.nan)
        spikes = np.zeros(values.shape[:2], bool)
        for block, (found, far) in dataset.map(reader.read, "Reading"):
            values[block.rows][found.valid], spikes[block.rows][found.valid] = found.values, far
    return values, spikes


def neurons(folder):
    return cubes.raster(folder / "bmu.tif")


def seen(folder):
    """Return each pixel's neuron as a spectrum, which is comparable between runs."""
    weights = cubes.weights(folder / "model.npz")
    return weights.reshape(-1, weights.shape[-1])[neurons(folder)]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def with_gaps(cube, share, seed=0):
    return np.where(np.random.default_rng(seed).random(cube.shape) < share, np.nan, cube)


PARTICLES = [np.s_[20:23, 30:33], np.s_[100:103, 150:153], np.s_[177:, :3]]


def belt():
    """Return three particles on a dark belt, and their spectra."""
    spectra = 0.5 + 0.4 * np.sin(np.arange(40) / 6 + np.array([[0], [2], [4]]))
    cube = np.full((180, 200, 40), 0.02)
    for where, spectrum in zip(PARTICLES, spectra, strict=True):
        cube[where] = spectrum
    return (cube + np.random.default_rng(0).normal(0, 1e-3, cube.shape)).astype("f4"), spectra


def test_particles_are_trained_on_and_give_their_spectra(run, somrpm, tmp_path, pipeline):
    cube, spectra = belt()
    cube[60, 60, 7] = 50
    folder = run(cube, pipeline | {"som.size": 12, "som.epochs": 30})
    assert cubes.metrics(folder)["pixels"]["spikes"] == 1
    colors = cubes.raster(folder / "similarity.png")[:3]
    assert all((colors[:, *where] != colors[:, :1, :1]).any(axis=0).all() for where in PARTICLES)
    result = somrpm(
        "roi", folder, "--rect", "20,30,23,33", "--mode", "selection", "-o", tmp_path / "roi"
    )
    assert result.exit_code == 0, result.stderr
    table = np.genfromtxt(tmp_path / "roi" / "spectra.csv", delimiter=",", names=True)
    np.testing.assert_allclose(table["mean"], spectra[0], atol=2e-3)


@pytest.mark.parametrize("block_values", [1, 7 * 200 * 40, 1 << 20])
def test_objects_and_faults_are_told_apart_in_any_blocks(monkeypatch, block_values):
    monkeypatch.setattr(scenes, "BLOCK_VALUES", block_values)
    cube, spectra = belt()
    cube[PARTICLES[1]] = cube[PARTICLES[2]] = cube[:3, :3]
    cube[5, 5] = spectra[0]  # one pixel with a real spectrum
    cube[13:15, 50:52, 9] += 20  # a grain that differs in one band
    faults = np.zeros(cube.shape[:2], bool)
    for where, bands, more in [
        (np.s_[40, 40], 3, 9),
        (np.s_[44, 40:42], slice(3, 5), 9),
        (np.s_[50:53, 90], 11, 9),
        (np.s_[70, 70], slice(None), 3),
        (np.s_[80, 80], slice(None), 1e4 * spectra[1]),
        (np.s_[90:92, 90:92], 5, 1e9 * np.array([[1, 1.1], [1.2, 1.3]])),
    ]:
        cube[*where, bands] += more
        faults[where] = True
    np.testing.assert_array_equal(read(cube)[1], faults)


@pytest.mark.parametrize("mean", [0.02, 0.1, 30])
def test_specks_of_one_ion_are_no_faults(mean):
    random, means = np.random.default_rng(0), cubes.materials(80, 80, 96)
    cube = random.poisson(mean * means / means.mean()).astype("u2")
    cube[*random.integers(80, size=(2, 4)), 17] = max(20, 80 * mean)
    values, spikes = read(cube)
    np.testing.assert_array_equal(values, cube)
    assert not spikes.any()


def places(pattern, shape, random):
    bad = np.zeros(shape, bool)
    some = random.random(shape[:2]) < 0.01
    match pattern:
        case "column":
            bad[:, random.integers(shape[1]), random.integers(shape[2])] = True
        case "row of a band":
            bad[random.integers(shape[0]), :, random.integers(shape[2])] = True
        case "row":
            bad[random.integers(shape[0])] = True
        case "pixels":
            bad[some] = True
        case "some bands":
            bad[some, 4:8] = True
        case "values":
            bad.flat[random.choice(bad.size, 3)] = True
    return bad


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *(("f4", value) for value in (-9999, -999, 65535, 9.96921e36, 1e20, 3.4e38, -1e34)),
        *(("i2", value) for value in (-9999, -32768, 32767, -999)),
        ("u2", 65535), ("i4", 2**31 - 1), ("f8", 9.97e36), ("f8", np.finfo(float).min),
    ],
)  # fmt: skip
def test_a_sentinel_is_missing_wherever_it_lies(dtype, value):
    clean, random = cubes.materials(100, 40).astype(dtype), np.random.default_rng(0)
    for pattern in ("column", "row of a band", "row", "pixels", "some bands", "values"):
        bad = places(pattern, clean.shape, random)
        values, spikes = read(np.where(bad, np.array(value, dtype), clean))
        lost = bad.all(axis=2)
        np.testing.assert_array_equal(np.isnan(values).any(axis=2) | spikes, lost, pattern)
        np.testing.assert_array_equal(values[~bad], clean[~bad], pattern)
        assert np.abs(values - clean)[~lost].max() < 40, pattern  # the noise is 8


@pytest.mark.parametrize(("scale", "value"), [(1e-3, -0.9999), (1e-3, 6.5535), (1, 55537)])
@pytest.mark.parametrize("pattern", ["column", "pixels", "some bands"])
def test_an_uncommon_sentinel_is_known_by_its_repeats(scale, value, pattern):
    clean = cubes.materials() * np.float32(scale)
    bad = places(pattern, clean.shape, np.random.default_rng(0))
    values, _ = read(np.where(bad, np.float32(value), clean))
    np.testing.assert_array_equal(np.isnan(values).any(axis=2), bad.all(axis=2))
    assert np.nanmax(np.abs(values - clean)) < 40 * scale


def test_a_sentinel_is_logged_and_leaves_the_clean_picture(somrpm, run, tmp_path):
    clean = cubes.materials().round()
    cube = clean.copy()
    cube[:, 7, 3] = -9999
    keys = {"data_gain_values": [0.5] * 24, "data_offset_values": [100] * 24}
    path = cubes.saved_envi(tmp_path, cube, **keys)
    log = somrpm("run", path, "-o", tmp_path / "out", *cubes.small()).stderr
    assert "-9999 (30 times)" in log and "30 values in 30 pixels" in log
    expected = run(cubes.saved_envi(tmp_path, clean, "clean", **keys))
    assert (neurons(tmp_path / "out") == neurons(expected)).mean() > 0.97
    for options, lowest in (([], clean.min()), (["--set", "input.nodata=false"], -9999)):
        facts = json.loads(somrpm("info", path, "--json", "--stats", *options).stdout)
        assert facts["min"] == lowest / 2 + 100


def glint():
    cube = cubes.materials(100, 40)
    cube[50, 20] *= 90
    return cube.clip(0, 65535).astype("u2")


@pytest.mark.parametrize(
    "cube",
    [
        (cubes.materials() * 80).clip(0, 65535).astype("u2"),
        (cubes.materials() * 80).clip(0, 65535),
        (cubes.materials() / 3).clip(0, 255).astype("u1"),
        (cubes.materials() * 5).clip(0, 4095).astype("u2"),
        (cubes.materials() * 4 - 2400).astype("i2"),
        (cubes.materials() * 12).astype("i2"),
        cubes.materials() * np.float32(1e30),
        np.log(cubes.counts() + 0.1),
        cubes.counts(),
        glint(),
    ],
    ids=[
        "16 bits",
        "float",
        "8 bits",
        "12 bits",
        "signed",
        "9999",
        "huge",
        "log",
        "counts",
        "glint",
    ],
)
def test_saturated_and_other_true_values_are_kept(cube):
    varies = (cube != cube[0, 0]).any(axis=(0, 1))
    np.testing.assert_array_equal(read(cube)[0], cube[..., varies])


@pytest.mark.parametrize("resample", [False, True])
def test_apply_repairs_what_training_never_saw(somrpm, run, tmp_path, pipeline, resample):
    nm, blend = 400 + 10 * np.arange(24), cubes.materials(seed=1)
    model = (
        run(cubes.saved_envi(tmp_path, cubes.materials(), wavelength=nm), pipeline) / "model.npz"
    )
    if resample:
        nm, blend = 397.5 + 5 * np.arange(48), blend.repeat(2, axis=2)
    broken = with_gaps(blend, 0.01)
    broken[:, 7, 3], broken[20, 5, 9] = -9999, 9.97e36
    options = cubes.sets(cubes.PICTURE_ONLY, {"bands.resample": resample})
    for name, cube in (("clean", blend), ("broken", broken)):
        path = cubes.saved_envi(tmp_path, cube, name, wavelength=nm)
        assert somrpm("apply", model, path, "-o", tmp_path / name, *options).exit_code == 0
    assert (neurons(tmp_path / "broken") == neurons(tmp_path / "clean")).mean() > 0.99
    assert cubes.metrics(tmp_path / "broken")["pixels"]["spikes"] == 0


@pytest.mark.parametrize("size", [1, 3])
def test_gaps_cost_no_pixel_even_if_none_is_complete(somrpm, run, tmp_path, size):
    clean = cubes.materials(bands=48)
    cube = with_gaps(clean, 0.03)
    cube.reshape(1200, 48)[np.arange(1200), np.arange(1200) % 48] = np.nan
    settings = {"input.bin": size}
    path = cubes.saved(tmp_path, cube)
    log = somrpm("run", path, "-o", tmp_path / "out", *cubes.small(settings)).stderr
    assert f"{np.isnan(cube).sum():,} values in 1,200 pixels" in log
    assert (neurons(tmp_path / "out") != INVALID).all()
    assert np.median(np.abs(seen(tmp_path / "out") - seen(run(clean, settings)))) < 2


@pytest.mark.parametrize("seed", range(4))
def test_a_filled_value_is_about_as_good_as_a_measured_one(seed):
    clean = cubes.materials(bands=(12, 24, 100, 700)[seed], seed=seed)
    cube = with_gaps(clean, 0.02, seed)
    values = read(cube)[0]
    filled = np.isnan(cube) & ~np.isnan(values)
    assert filled.sum() > 0.98 * np.isnan(cube).sum()
    assert rms((values - clean)[filled]) < 1.6 * 8


def test_filled_counts_are_counts():
    means = cubes.materials(bands=60).astype(float) ** 3
    means *= 5 / means.mean()
    cube = with_gaps(np.random.default_rng(1).poisson(means), 0.02)
    values, gaps = read(cube)[0], np.isnan(cube)
    assert (values == values.round()).all() and values.min() == 0
    assert rms((values - means)[gaps]) < np.sqrt(5) / 2


def test_a_material_that_no_sample_holds_is_filled_along_its_spectrum():
    clean = belt()[0]
    cube = clean.copy()
    for where in PARTICLES:
        cube[*where, 17] = np.nan
    assert np.abs(read(cube)[0] - clean).max() < 0.05


def test_a_pixel_may_lack_a_quarter_of_its_bands():
    cube = cubes.materials()
    cube[3, 3, :6] = cube[4, 4, :7] = np.nan
    assert np.argwhere(np.isnan(read(cube)[0]).any(axis=2)).tolist() == [[4, 4]]


def test_a_dead_element_in_the_references_costs_no_column(tmp_path):
    clean = cubes.materials() / 1000
    dark, white = np.random.default_rng(0).uniform(
        [[[10]], [[900]]], [[[20]], [[1300]]], (2, 40, 24)
    )
    white[7, 3] = dark[7, 3]
    paths = {
        name: str(cubes.saved(tmp_path, part, f"{name}.npy"))
        for name, part in (("dark", dark), ("white", white))
    }
    values = read(dark + clean * (white - dark), **paths)[0]
    assert np.abs(values - clean).max() < 0.04


def test_repairs_do_not_depend_on_blocks_or_threads(monkeypatch, run, pipeline):
    cube = with_gaps(cubes.materials(), 0.02)
    cube[:, 7, 3] = -9999
    whole = read(cube)[0]
    monkeypatch.setattr(scenes, "BLOCK_VALUES", 1)
    np.testing.assert_array_equal(read(cube)[0], whole)
    one, two = (run(cube, pipeline, "--threads", threads) / "model.npz" for threads in (1, 2))
    np.testing.assert_array_equal(cubes.weights(one), cubes.weights(two))


def swath():
    row, col = np.mgrid[:30, :40]
    return (abs(row - 15) + abs(col - 20) < 24) & (row > 1)


@pytest.mark.parametrize(
    ("cube", "value", "spikes"),
    [
        (np.random.default_rng(0).poisson(cubes.materials() / 30).astype("u2"), 0, 0),
        (with_gaps(np.random.default_rng(0).poisson(cubes.materials() / 30), 0.01), 0, 0),
        ((cubes.materials() / 4).clip(0, 255).astype("u1"), 255, 0),
        (cubes.materials().astype("u2"), 65535, 12),
    ],
    ids=["empty", "empty with gaps", "saturated", "saturated far above the rest"],
)
def test_flat_pixels_in_mid_scene_are_no_border(run, pipeline, cube, value, spikes):
    flat = ~swath()
    flat[10:13, 18:22] = True
    folder = run(np.where(flat[..., None] & (cube == cube), value, cube), pipeline)
    np.testing.assert_array_equal(neurons(folder) == INVALID, ~swath())
    pixels = cubes.metrics(folder)["pixels"]
    assert (pixels["invalid"]["border"], pixels["spikes"]) == ((~swath()).sum(), spikes)
    assert read_model(folder / "model.npz").som.planes.max() < 1100


def test_zeros_in_mid_scene_are_fill_in_an_optical_cube():
    cube = cubes.materials().astype("u2")
    cube[10:13, 18:22] = 0
    np.testing.assert_array_equal(np.isnan(read(cube)[0]), cube == 0)
