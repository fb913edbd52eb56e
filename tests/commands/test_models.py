"""train, apply, recolor and info, and the archive between them."""

import csv
import json
import zipfile
from pathlib import Path

import cubes
import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somrpm.errors import InputError
from somrpm.io.archive import FORMAT_VERSION
from somrpm.model import read_model, write_model

NM = 400 + 10.0 * np.arange(24)
BARE = cubes.sets(cubes.PICTURE_ONLY)
ARCHIVES = Path(__file__).parents[1] / "archives"


@pytest.fixture
def trained(run, tmp_path, pipeline):
    return run(cubes.saved_envi(tmp_path, cubes.materials(), "first", wavelength=NM), pipeline)


@pytest.fixture
def apply(somrpm, trained, tmp_path):
    def call(cube, settings=None, **header):
        path = cubes.saved_envi(tmp_path, cube, "second", **header)
        options = cubes.sets(cubes.PICTURE_ONLY, settings or {})
        return somrpm("apply", trained / "model.npz", path, "-o", tmp_path / "applied", *options)

    return call


@pytest.mark.parametrize("shading", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        {"preprocess": ["sqrt", "pareto"]},
        cubes.DEFAULT,
        cubes.DEFAULT | {"preprocess": ["sqrt", "denoise", "pareto"]},
    ],
    ids=["published", "default", "denoise among steps"],
)
def test_run_is_train_then_apply(run, somrpm, tmp_path, steps, shading):
    cube = cubes.materials()
    cube[:2], cube[9, 9, 0] = np.nan, 1e9
    settings = steps | {"rpm.rigidity": [0, 0.5], "color.shading": shading}
    path, model = cubes.saved(tmp_path, cube), tmp_path / "elsewhere.npz"
    somrpm("train", path, "-o", model, *cubes.small(settings), "--threads", 1)
    somrpm("apply", model, path, "-o", tmp_path / "applied", *BARE)
    whole = run(path, settings)
    expected, found = cubes.contents(whole), cubes.contents(tmp_path / "applied")
    assert model.read_bytes() == expected["model.npz"]
    assert str(tmp_path).encode() not in expected["model.npz"]
    for name in (
        "similarity.png",
        "similarity_rigidity_0.5.png",
        "bmu.tif",
        "distance.tif",
        "neurons.csv",
    ):
        assert found[name] == expected[name]
    for part in ("pixels", "bands", "denoise", "som", "color"):
        assert cubes.metrics(tmp_path / "applied")[part] == cubes.metrics(whole)[part]


def test_neurons_csv_holds_hits_and_mean_spectra_in_the_cubes_units(run, pipeline):
    cube = cubes.materials()
    folder = run(cube, cubes.with_steps(pipeline, "l2"))
    bmu = cubes.raster(folder / "bmu.tif")
    for row in csv.DictReader((folder / "neurons.csv").read_text("utf-8-sig").splitlines()):
        own = cube[bmu == int(row["neuron"])]
        assert int(row["hits"]) == len(own)
        if len(own):
            assert float(row["band 24"]) == pytest.approx(own[:, 23].mean(), rel=1e-5)


@pytest.mark.parametrize("palette", ["rgb", "mended", "solid"])
def test_recolor_equals_a_run_with_those_colors(run, somrpm, tmp_path, pipeline, palette):
    colors = {"color.palette": palette, "rpm.rigidity": 1}
    first, second = run(cubes.materials(), pipeline), run(cubes.materials(), pipeline | colors)
    somrpm("recolor", first / "model.npz", "-o", tmp_path / "new.npz", *cubes.sets(colors))
    assert (tmp_path / "new.npz").read_bytes() == (second / "model.npz").read_bytes()
    refused = somrpm(
        "recolor", first / "model.npz", "-o", tmp_path / "x.npz", "--set", "som.size=8"
    )
    assert refused.exit_code == 2 and "somrpm train" in refused.stderr


def test_apply_finds_bands_by_their_place(apply, trained, tmp_path):
    cube = np.dstack([cubes.materials()[..., ::-1], np.full((30, 40), np.nan)])
    assert apply(cube, wavelength=np.r_[NM[::-1] + 1, 900] / 1000).exit_code == 0
    assert (tmp_path / "applied/bmu.tif").read_bytes() == (trained / "bmu.tif").read_bytes()


def test_apply_resamples_only_when_asked(apply, trained, tmp_path):
    fine = np.repeat(cubes.materials(), 2, axis=2)
    nm = np.repeat(NM, 2) + np.tile([-2.6, 2.6], 24)
    assert "bands.resample" in apply(fine, wavelength=nm).stderr
    assert apply(fine, {"bands.resample": True}, wavelength=nm).exit_code == 0
    same = cubes.raster(tmp_path / "applied/bmu.tif") == cubes.raster(trained / "bmu.tif")
    assert same.mean() > 0.95
    assert "630 nm" in apply(fine[..., :44], {"bands.resample": True}, wavelength=nm[:44]).stderr


def gappy():
    cube = cubes.materials()
    cube[3:, :, 5] = np.nan
    return cube


@pytest.mark.parametrize(
    ("cube", "header", "words"),
    [
        (cubes.materials()[..., :22], {"wavelength": NM[:22]}, "620 nm, 630 nm"),
        (cubes.materials()[..., :22], {}, "22 bands and the model 24"),
        (cubes.materials(), {"wavelength": NM + 5}, "lacks 24"),
        (cubes.materials(), {"wavelength": NM, "bbl": [1, 0] + [1] * 22}, "410 nm"),
        (gappy(), {"wavelength": NM}, "450 nm"),
        (cubes.materials() / 1e4, {"wavelength": NM}, "another scale"),
        (cubes.materials() * 100, {"wavelength": NM}, "another scale"),
        (cubes.materials() * np.nan, {"wavelength": NM}, "no valid pixel"),
    ],
)
def test_apply_refuses_a_cube_that_does_not_match(apply, tmp_path, cube, header, words):
    apply(cubes.materials())
    before = cubes.contents(tmp_path / "applied")
    result = apply(cube, **header, wavelength_units="nm")
    assert result.exit_code == 3 and words in result.stderr and result.stderr.count("\n") == 1
    assert cubes.contents(tmp_path / "applied") == before


def test_novel_pixels(apply, trained, tmp_path):
    cube = cubes.materials()
    cube[:3] *= 3
    apply(cube)
    limit = np.sort(cubes.raster(trained / "distance.tif").ravel())[-2]
    expected = (cubes.raster(tmp_path / "applied/distance.tif") > limit).sum()
    assert cubes.metrics(tmp_path / "applied")["pixels"]["novel"] == expected >= 120
    assert apply(cube * 1e4, {"bands.check_scale": False}).exit_code == 0


def test_apply_inherits_no_input_setting(run, somrpm, tmp_path):
    path = cubes.saved(tmp_path, cubes.materials())
    mask = cubes.saved(tmp_path, np.eye(30, 40), "mask.npy")
    model = run(path, {"input.drop_mask": mask, "input.bin": 2}) / "model.npz"
    refused = somrpm("apply", model, path, "-o", tmp_path / "out")
    assert refused.exit_code == 2 and "input.bin" in refused.stderr
    somrpm("apply", model, path, "-o", tmp_path / "out", *cubes.small({"input.bin": 2}))
    assert cubes.metrics(tmp_path / "out")["pixels"]["valid"] == 300


def test_many_cubes_train_as_one_and_odd_ones_are_named(run, somrpm, tmp_path):
    parts = [cubes.materials(seed=seed) for seed in range(3)]
    paths = [cubes.saved(tmp_path, part, f"part {index}.npy") for index, part in enumerate(parts)]
    listed = tmp_path / "cubes.txt"
    listed.write_bytes(b'\xef\xbb\xbf# mine\r\n"part 1.npy"\r\n\r\npart 2.npy \r\npart 0.npy')
    somrpm("train", paths[0], "--list", listed, "-o", tmp_path / "model.npz", *cubes.small())
    expected = cubes.weights(run(np.concatenate(parts)) / "model.npz")
    np.testing.assert_array_equal(cubes.weights(tmp_path / "model.npz"), expected)
    odd = cubes.saved(tmp_path, parts[0][..., :20], "odd.npy")
    result = somrpm("train", *paths, odd, "-o", tmp_path / "model.npz")
    assert result.exit_code == 3 and "odd.npy (20 bands)" in result.stderr


def test_apply_to_many_cubes(somrpm, trained, tmp_path):
    paths = []
    for name, cube in (
        ("a", cubes.materials()),
        ("bad", cubes.counts()),
        ("b", cubes.materials()[::-1]),
    ):
        (tmp_path / name).mkdir()
        paths.append(cubes.saved(tmp_path / name, cube))
    options = ["apply", trained / "model.npz", *paths, *BARE]
    assert somrpm(*options, "-o", tmp_path / "all").exit_code == 2
    assert somrpm(*options, "-o", tmp_path / "all/{stem}").exit_code == 3
    first, second = (cubes.raster(tmp_path / f"all/{name}_cube/similarity.png") for name in "ab")
    np.testing.assert_array_equal(first, second[:, ::-1])
    rows = list(csv.DictReader((tmp_path / "all/summary.csv").read_text("utf-8-sig").splitlines()))
    assert [bool(row["error"]) for row in rows] == [False, True, False]
    assert float(rows[0]["novel_share"]) == pytest.approx(1 / 1200)


def test_info_describes_a_model(somrpm, trained):
    facts = json.loads(somrpm("info", trained / "model.npz", "--json").stdout)
    assert (facts["size"], facts["used_bands"], facts["training_pixels"]) == (6, 24, 1200)


def test_another_binning_keeps_the_units(run, somrpm, tmp_path, pipeline):
    coarse = cubes.materials().round()
    trained = run(coarse.repeat(2, axis=0).repeat(2, axis=1), pipeline | {"input.bin": 2})
    fine = cubes.saved(tmp_path, coarse.repeat(7, axis=0).repeat(7, axis=1))
    options = "-o", tmp_path / "out", *BARE, "--set", "input.bin=7"
    assert somrpm("apply", trained / "model.npz", fine, *options).exit_code == 0
    assert (tmp_path / "out/bmu.tif").read_bytes() == (trained / "bmu.tif").read_bytes()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_still_opens(somrpm, tmp_path, version):
    path = ARCHIVES / f"model-v{version}.npz"
    cube = cubes.saved_envi(tmp_path, cubes.materials(), wavelength=NM)
    assert somrpm("apply", path, cube, "-o", tmp_path / "out").exit_code == 0
    pixels = cubes.materials().reshape(1200, 24)[:, 2:].astype(float)
    pixels = oracle.preprocess(oracle.preprocess(pixels, "sqrt"), "standardize")
    with np.load(path) as stored:
        colors = stored["palettes_rgb"][:, oracle.ranking(pixels, stored["weights"])[:, 0]]
    for name, expected in zip(("similarity", "similarity_rigidity_1"), colors, strict=True):
        picture = cubes.raster(tmp_path / f"out/{name}.png")
        np.testing.assert_array_equal(picture[:3].reshape(3, -1).T, expected)


@pytest.mark.parametrize("own", [cubes.PUBLISHED, cubes.DEFAULT], ids=["published", "default"])
@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["tic", "log", "savgol", "keenan", "pareto", "minmax"]), max_size=3),
    st.lists(st.sampled_from([-0.5, 0, 1]), min_size=1, max_size=2),
    st.lists(st.text('aé葉="<', min_size=1, max_size=3), min_size=24, max_size=24),
    st.sampled_from([0, 1e6]),
)
def test_an_archive_survives_a_round_trip(
    somrpm, tmp_path_factory, own, steps, rigidities, names, offset
):
    folder = tmp_path_factory.mktemp("round")
    cube = cubes.saved_envi(folder, cubes.materials(8, 9) + offset, band_names=names, wavelength=NM)
    settings = cubes.with_steps(own, *steps) | {"rpm.rigidity": rigidities, "som.size": 4}
    assert somrpm("train", cube, "-o", folder / "a.npz", *cubes.small(settings)).exit_code == 0
    write_model(folder / "b.npz", read_model(folder / "a.npz"))
    assert (folder / "a.npz").read_bytes() == (folder / "b.npz").read_bytes()


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_damaged_archive_is_refused_or_unharmed(tmp_path_factory, place, change, cut):
    original = (ARCHIVES / "model-v1.npz").read_bytes()
    data, index = bytearray(original), int(place * len(original))
    data[index] ^= change
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(data[:index] if cut else data)
    try:
        model = read_model(path)
    except InputError:
        return
    write_model(path, model)
    with np.load(path) as found, np.load(ARCHIVES / "model-v1.npz") as expected:
        assert all(
            np.array_equal(found[name], expected[name])
            for name in expected
            if name not in ("description", "format_version")
        )


def test_foreign_newer_and_absurd_archives(somrpm, sample, tmp_path):
    with np.load(ARCHIVES / "model-v1.npz") as stored:
        members = dict(stored)
    np.savez(tmp_path / "foreign.npz", weights=members["weights"])
    np.savez(tmp_path / "newer.npz", **members | {"format_version": FORMAT_VERSION + 1})
    np.savez(tmp_path / "pickled.npz", **members | {"weights": members["weights"].astype(object)})
    del members["flat_energy_0"]
    np.savez(tmp_path / "absurd.npz", **members)
    with (
        zipfile.ZipFile(tmp_path / "absurd.npz", "a") as file,
        file.open("flat_energy_0.npy", "w") as member,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**14,)}
        np.lib.format.write_array_header_1_0(member, header)
    expected = {
        "foreign": "not a somrpm model",
        "newer": "Upgrade",
        "pickled": "damaged",
        "absurd": "damaged",
    }
    for name, words in (expected | {"absent": "No such file"}).items():
        result = somrpm("apply", tmp_path / f"{name}.npz", sample, "-o", tmp_path / "out")
        assert result.exit_code == 3 and words in result.stderr


def test_a_brighter_cube_is_no_heap_of_spikes_when_preprocessing_removes_the_scale(
    run, somrpm, tmp_path
):
    trained = run(cubes.materials(), {"preprocess": ["tic"]})
    bright = cubes.saved(tmp_path, cubes.materials() * 2**14, "bright.npy")
    somrpm("apply", trained / "model.npz", bright, "-o", tmp_path / "out", *BARE)
    for part in ("pixels", "som", "color"):
        assert cubes.metrics(tmp_path / "out")[part] == cubes.metrics(trained)[part]


def test_each_cube_decides_whether_its_empty_pixels_are_data(run, somrpm, tmp_path, pipeline):
    low = cubes.counts()
    high = low + np.uint16(1)
    low[:10] = high[:10] = 0
    for source, target, valid in ((high, low, 1200), (low, high, 800)):
        model = run(source, pipeline) / "model.npz"
        somrpm("apply", model, cubes.saved(tmp_path, target), "-o", tmp_path / "out", *BARE)
        assert cubes.metrics(tmp_path / "out")["pixels"]["valid"] == valid


def test_a_cube_named_by_header_and_by_data_trains_once(somrpm, trained, tmp_path, pipeline):
    somrpm("train", *tmp_path.glob("first.*"), "-o", tmp_path / "model.npz", *cubes.small(pipeline))
    assert (tmp_path / "model.npz").read_bytes() == (trained / "model.npz").read_bytes()


def test_a_summary_of_ones_own(somrpm, trained, tmp_path):
    options = "-o", tmp_path / "{stem}", "--summary", tmp_path / "task-3.csv", *BARE
    somrpm("apply", trained / "model.npz", tmp_path / "first.hdr", *options)
    assert len((tmp_path / "task-3.csv").read_text().splitlines()) == 2
