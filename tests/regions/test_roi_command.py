"""`somrpm roi`, against the oracle and NumPy."""

import json
import shutil

import cubes
import numpy as np
import pytest
import rasterio
import region_oracle as oracle
import tifffile
from PIL import Image
from rasterio.transform import Affine

from somrpm import scene_map
from somrpm.engine import scene

pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")  # older affine has only *

NORTH_UP = Affine(20, 0, 500_000, 0, -20, 4_480_000)
RECT = "--rect", "2,3,14,19"
ONLY = "--mode", "selection"
SHAPES = [
    ("rect", (2, 3, 14, 19)),
    ("rect", (-5, 20.5, 3.2, 99)),
    ("circle", (15, 20, 5)),
    ("polygon", (1, 1, 25.5, 30, 3, 35, 28, 4)),
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(scene_map, "STRIP_PIXELS", 300)
    monkeypatch.setattr(scene, "BLOCK_VALUES", 9000)


@pytest.fixture
def cube():
    values = cubes.materials()
    values[:4, :6] = np.nan
    return values


@pytest.fixture
def volume():
    return np.stack([cubes.materials(12, 16, seed=z) * (1 + z / 9) for z in range(5)], axis=2)


@pytest.fixture
def run(run):
    """These tests are about arithmetic on raw spectra. test_default_method.py has the default."""
    return lambda cube, settings=None: run(cube, oracle.PUBLISHED | (settings or {}))


@pytest.fixture
def roi(somrpm, tmp_path):
    def call(folder, *options):
        result = somrpm("roi", folder, "-o", tmp_path / "roi", *options)
        assert result.exit_code == 0, result.stderr
        mask = tifffile.imread(tmp_path / "roi" / "mask.tif")
        assert mask.dtype == np.uint8 and mask.max() <= 1
        return mask == 1

    return call


def text(numbers):
    return ",".join(map(str, np.ravel(numbers)))


def geotiff(path, cube, transform):
    rows, cols, count = cube.shape
    with rasterio.open(
        path, "w", "GTiff", cols, rows, count, "EPSG:32616", transform, cube.dtype
    ) as file:
        file.write(np.moveaxis(cube, 2, 0))
    return path


def test_shapes_and_their_union(run, roi, cube):
    folder, valid = run(cube), np.isfinite(cube[..., 0])
    each = [oracle.covered(*shape, 30, 40) & valid for shape in SHAPES]
    options = [(f"--{kind}", text(numbers)) for kind, numbers in SHAPES]
    assert (roi(folder, *options[3], *ONLY) == each[3]).all()
    assert (roi(folder, *np.ravel(options), *ONLY) == np.any(each, axis=0)).all()
    assert (roi(folder, "--rect", "[2, 3, 14, 19]", *ONLY, "--invert") == valid & ~each[0]).all()


@pytest.mark.parametrize(("top_p", "distance"), [(1, 0), (0.5, 0), (0.3, 0.25)])
def test_growth(run, roi, cube, top_p, distance):
    folder = run(cube)
    bmu, places = cubes.raster(folder / "bmu.tif"), np.load(folder / "model.npz")["places"][0]
    named = [int(bmu[-1, -1])]
    expected = oracle.similar(
        bmu, oracle.covered(*SHAPES[0], 30, 40), places, top_p, distance, named
    )
    options = *RECT, "--neurons", *named, "--top-p", top_p, "--distance", distance
    assert 0 < expected.mean() < 0.9
    assert (roi(folder, *options) == expected).all()


def test_neurons_and_an_empty_rest(run, roi, cube, tmp_path):
    folder = run(cube)
    bmu = cubes.raster(folder / "bmu.tif")
    assert (roi(folder, "--neurons", "3,9-11", *ONLY) == np.isin(bmu, [3, 9, 10, 11])).all()
    assert not roi(folder, "--neurons", "0-35", "--invert").any()
    assert set(oracle.table(tmp_path / "roi" / "spectra.csv")["mean"]) == {""}
    assert cubes.metrics(tmp_path / "roi")["parting_bands"] == []


def test_spectra_are_in_the_cubes_units_and_free_of_spikes(run, roi, cube, tmp_path):
    drawn, spike = oracle.covered(*SHAPES[0], 30, 40), np.zeros((30, 40), bool)
    cube[drawn, 7] += 5000
    spike[8, 8], cube[8, 8, 3] = True, 1e9
    names = ["=1+1", *(f"b{band}" for band in range(23))]
    keys = {"wavelength": np.arange(24) * 10 + 500, "band_names": names}
    path = cubes.saved_envi(
        tmp_path, cube, data_gain_values=[0.5] * 24, wavelength_units="nm", **keys
    )
    mask = roi(run(path, {"preprocess": ["standardize"], "bands.exclude": [2]}), *RECT, *ONLY)
    assert mask[8, 8]
    values = np.delete(cube, 1, axis=2).astype(float) / 2
    inside, rest = values[mask & ~spike], values[~mask & np.isfinite(cube[..., 0])]
    apart = (inside.mean(0) - rest.mean(0)) / np.sqrt((inside.var(0) + rest.var(0)) / 2)
    expected = {
        "band": [1, *range(3, 25)], "nm": np.delete(keys["wavelength"], 1),
        "mean": inside.mean(0), "std": inside.std(0),
        "rest_mean": rest.mean(0), "rest_std": rest.std(0), "separation": apart,
    }  # fmt: skip
    table = oracle.table(tmp_path / "roi" / "spectra.csv")
    for name, column in expected.items():
        np.testing.assert_allclose(oracle.numbers(table[name]), column, 1e-7, err_msg=name)
    assert table["name"][0] == "'=1+1"
    assert oracle.table(tmp_path / "roi" / "bands.csv")["band"][0] == "8"
    assert cubes.metrics(tmp_path / "roi")["parting_bands"][0]["label"] == "570 nm"


def test_the_runs_no_data_setting_holds(run, roi, tmp_path):
    cube = cubes.materials()
    cube[5, 5, 0] = 7
    roi(
        run(cubes.saved_envi(tmp_path, cube, data_ignore_value=7), {"input.nodata": ".nan"}),
        *RECT,
        *ONLY,
    )
    means = oracle.numbers(oracle.table(tmp_path / "roi" / "spectra.csv")["mean"])
    np.testing.assert_allclose(means, cube[2:14, 3:19].mean((0, 1), float))


def test_overlay(run, roi, cube, tmp_path):
    folder = run(cube)
    mask = roi(folder, "--rect", "10,10,12,13")
    overlay, picture = (
        np.asarray(Image.open(path))
        for path in (tmp_path / "roi/overlay.png", folder / "similarity.png")
    )
    outline = np.zeros_like(mask)
    outline[[9, 12], 10:13] = outline[10:12, [9, 13]] = True
    assert (overlay[outline] == 255).all()
    assert (overlay[mask & ~outline] == picture[mask & ~outline]).all()
    assert not np.ptp(overlay[~mask][:, :3], axis=1).any()
    assert (overlay[..., 3] == picture[..., 3]).all()


@pytest.mark.parametrize(("turn", "size"), [(0, 1), (30, 1), (0, 2)])
@pytest.mark.usefixtures("undrawn_figures")
def test_map_coordinates(run, roi, tmp_path, turn, size):
    transform = NORTH_UP * Affine.rotation(turn)
    folder = run(geotiff(tmp_path / "cube.tif", cubes.materials(), transform), {"input.bin": size})
    transform *= Affine.scale(size)
    rows, cols = np.indices((30 // size, 40 // size))
    x, y = transform * (cols + 0.5, rows + 0.5)
    x0, y0 = x[7, 9] + 1, y[7, 9] + 2
    box = (x > x0) & (x < x0 + 150) & (y > y0 - 90) & (y < y0)
    corners = [[x0, y0], [x0 + 150, y0], [x0 + 150, y0 - 90], [x0, y0 - 90]]
    (tmp_path / "box.json").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    circle = np.hypot(x - x0, y - y0) <= 95
    assert (roi(folder, "--map", "--circle", text([x0, y0, 95]), *ONLY) == circle).all()
    assert (roi(folder, "--map", "--rect", text(corners[::2]), *ONLY) == box).all()
    assert (roi(folder, "--map", "--polygon", text(corners), *ONLY) == box).all()
    assert (roi(folder, "--shapes", tmp_path / "box.json", *ONLY) == box).all()
    with rasterio.open(tmp_path / "roi" / "mask.tif") as written:
        assert written.crs.to_epsg() == 32616 and written.nodata is None
        assert written.transform.almost_equals(transform)


@pytest.mark.parametrize(
    ("cut", "where"),
    [
        (["--slice", "z=3"], np.s_[3, 1:4, 2:9]),
        (["--slice", "y=5"], np.s_[1:4, 5, 2:9]),
        (["--slice", "x=15"], np.s_[1:4, 2:9, 15]),
        ([], np.s_[:, 1:4, 2:9]),
    ],
)
@pytest.mark.usefixtures("undrawn_figures")
def test_slices_of_a_volume(run, roi, volume, tmp_path, cut, where):
    folder, drawn = run(volume), np.zeros((5, 12, 16), bool)
    drawn[where] = True
    assert (roi(folder, "--rect", "1,2,4,9", *cut, *ONLY) == drawn).all()
    means = oracle.numbers(oracle.table(tmp_path / "roi" / "spectra.csv")["mean"])
    np.testing.assert_allclose(means, np.moveaxis(volume, 2, 0)[drawn].mean(0, float))
    bmu = tifffile.imread(folder / "bmu.tif")
    assert (
        roi(folder, "--rect", "1,2,4,9", *cut, "--distance", 0) == np.isin(bmu, bmu[drawn])
    ).all()


@pytest.mark.parametrize("kind", ["cube", "volume"])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.usefixtures("undrawn_figures")
def test_the_mask_feeds_a_second_run(run, roi, request, tmp_path, kind, size):
    values = request.getfixturevalue(kind)
    folder = run(values, {"input.bin": size})
    mask, path = roi(folder, "--rect", "1,2,4,9"), tmp_path / "kept.tif"
    valid = tifffile.imread(folder / "bmu.tif") != oracle.NO_NEURON
    shutil.copy(tmp_path / "roi" / "mask.tif", path)
    for key, expected in (("keep", mask), ("drop", valid & ~mask)):
        second = run(values, {"input.bin": size, f"input.{key}_mask": path})
        assert ((tifffile.imread(second / "bmu.tif") != oracle.NO_NEURON) == expected).all()
    assert (roi(folder, "--mask", path, *ONLY) == mask).all()
    moved = path.rename(tmp_path / "moved.tif")
    assert (roi(second, "--neurons", "0-35", "--set", f"input.drop_mask={moved}") == expected).all()


def test_a_mask_on_the_cubes_grid_of_a_binned_run(run, roi, tmp_path):
    painted = np.zeros((30, 40), np.uint8)
    painted[[13, 29], [6, 39]] = 255
    Image.fromarray(painted).save(tmp_path / "mask.png")
    mask = roi(run(cubes.materials(), {"input.bin": 4}), "--mask", tmp_path / "mask.png", *ONLY)
    assert np.argwhere(mask).tolist() == [[3, 1], [7, 9]]


@pytest.mark.parametrize("kind", ["cube", "volume"])
@pytest.mark.stress
def test_every_kind_of_folder_gives_the_same_bytes(somrpm, run, roi, request, tmp_path, kind):
    path = cubes.saved(tmp_path, request.getfixturevalue(kind))

    def written(folder, *options):
        roi(folder, "--rect", "2,3,9,9", "--top-p", 0.8, *options)
        return cubes.contents(tmp_path / "roi") | {"metrics.json": None}

    first = run(path)
    expected = written(first, "--threads", 1)
    assert written(run(path, {"output.format": "envi"}), "--threads", 3) == expected
    assert written(run(path, {"output.bmu": False})) == expected
    pictures = cubes.sets(cubes.PICTURE_ONLY)
    somrpm("apply", first / "model.npz", path, "-o", tmp_path / "applied", *pictures)
    assert written(tmp_path / "applied") == expected
    moved = first.rename(tmp_path / "moved")
    tifffile.imwrite(moved / "bmu.tif", tifffile.imread(moved / "bmu.tif") * 0)
    assert written(moved) == expected
    elsewhere = "--model", moved / "model.npz", "--cube", path.rename(tmp_path / "other.npy")
    assert written(tmp_path / "applied", *elsewhere) == expected


def _change_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("name", "harm", "words"),
    [
        ("0.npy", _change_last_byte, "0.npy has changed"),
        ("0.npy", lambda path: path.unlink(), "--cube"),
        ("run-0/model.npz", _change_last_byte, "model.npz has changed"),
        ("run-0/model.npz", lambda path: path.unlink(), "--model"),
        ("run-0/metrics.json", lambda path: path.unlink(), "not a finished run"),
        ("run-0/metrics.json", lambda path: path.write_text("{"), "not of a run"),
        ("run-0/metrics.json", lambda path: path.write_text('{"k": 6}'), "not of a run"),
    ],
)
def test_changed_inputs_are_refused(somrpm, run, cube, tmp_path, name, harm, words):
    folder = run(cube)
    harm(tmp_path / name)
    result = somrpm("roi", folder, "-o", tmp_path / "roi", *RECT)
    assert (result.exit_code, words in result.stderr) == (3, True), result.stderr
    assert not (tmp_path / "roi").exists()


WRONG_USAGE = {
    "": "give a --rect",
    "--rect 1,2,3": "is not R0,C0,R1,C1",
    "--rect 10,10,5,5": "not a width",
    "--rect 1,2,nan,4": "is not R0",
    "--circle 1,2,-3": "is not ROW",
    "--polygon 1,2,3,4": "3 corners",
    "--rect 5,5,9,9 --circle 500000,4480000,50": "add --map",
    "--rect 0,0,4,6": "invalid pixels",
    "--circle 5,5,2 --map": "no georeferencing",
    "--circle 5,5,2 --slice y=1": "needs a volume",
    "--circle 5,5,2 --slice z=1": "from 0 to 0",
    "--circle 5,5,2 --slice z=0 --slice x=0": "one slice",
    "--neurons 36": "from 0 to 35",
    "--neurons 1.5": "not a neuron",
    "--neurons 1 --top-p 80": "range",
    "--neurons 1 --top-p nan": "range",
    "--neurons 1 --set input.bin=2": "input.bin",
}


def test_wrong_usage_changes_nothing(somrpm, run, cube, tmp_path):
    folder = run(cube)
    before = cubes.contents(tmp_path)
    for options, words in WRONG_USAGE.items():
        result = somrpm("roi", folder, "-o", tmp_path / "roi", *options.split())
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    for command, options in (("roi", RECT), ("cluster", ())):
        result = somrpm(command, folder, "-o", folder / ".." / folder.name, *options)
        assert (result.exit_code, "the run itself" in result.stderr) == (2, True)
    assert somrpm("roi", folder, "-o", tmp_path / "roi", *RECT, "--memory", "9M").exit_code == 4
    assert cubes.contents(tmp_path) == before
