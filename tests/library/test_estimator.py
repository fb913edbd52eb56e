"""The library gives the command's bytes, for every kind of cube."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import cubes
import numpy as np
import oracle
import pytest
import xarray as xr
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from somrpm import SOMRPM, load, open_cube
from somrpm.config.schema import SomConfig
from somrpm_cli.main import cli

SMALL = {"size": 6, "epochs": 8}
NANOMETERS = np.linspace(400, 1000, 24)


@pytest.fixture(scope="module")
def cube():
    values = cubes.materials()
    values[3, 4] = np.nan
    return values


@pytest.fixture(scope="module")
def model(cube):
    return SOMRPM(**SMALL).fit(cube)


def picture_in(folder):
    return np.asarray(Image.open(folder / "similarity.png"))


@pytest.mark.parametrize(
    "settings",
    [
        cubes.PUBLISHED,
        cubes.PUBLISHED | {"color.shading": True, "preprocess": ["tic", "pareto"], "input.bin": 2},
        cubes.DEFAULT,
        cubes.DEFAULT | {"color.shading": True, "input.bin": 2},
    ],
)
def test_run_train_and_apply_give_the_librarys_bytes(somrpm, run, tmp_path, cube, settings):
    first, second = (
        cubes.saved(tmp_path, cube),
        cubes.saved(tmp_path, cubes.materials(seed=1), "2.npy"),
    )
    estimator, folder = SOMRPM(**SMALL, config=settings), run(first, settings)
    np.testing.assert_array_equal(estimator.fit_transform(first), picture_in(folder))
    estimator.save(tmp_path / "one.npz")
    assert (tmp_path / "one.npz").read_bytes() == (folder / "model.npz").read_bytes()

    somrpm("train", first, second, "-o", tmp_path / "both.npz", *cubes.small(settings))
    for several in ([[first, second]], [cube, second]):
        estimator.fit(*several).save(tmp_path / "ours.npz")
        assert (tmp_path / "ours.npz").read_bytes() == (tmp_path / "both.npz").read_bytes()

    somrpm("apply", tmp_path / "both.npz", first, "-o", tmp_path / "out", *cubes.small(settings))
    for each in (estimator, load(tmp_path / "both.npz", config=settings)):
        picture, bmu = each.transform(cube), each.predict(cube)
        assert (picture.dtype, bmu.dtype) == (np.uint8, np.uint16)
        np.testing.assert_array_equal(picture, picture_in(tmp_path / "out"))
        np.testing.assert_array_equal(bmu, cubes.raster(tmp_path / "out/bmu.tif"))


def test_predict_gives_each_pixels_nearest_neuron(cube):
    model = SOMRPM(**SMALL, config="published").fit(cube)
    bmu, valid = model.predict(cube), np.isfinite(cube[..., 0])
    np.testing.assert_array_equal(bmu[valid], oracle.ranking(cube[valid], model.weights_)[:, 0])


def test_predict_agrees_with_the_hits_and_the_picture(cube, pipeline):
    model = SOMRPM(**SMALL, config=pipeline).fit(cube)
    bmu, valid = model.predict(cube), np.isfinite(cube[..., 0])
    np.testing.assert_array_equal(model.hits_, np.bincount(bmu[valid], minlength=36))
    np.testing.assert_array_equal(model.transform(cube)[valid, :3], model.colors_[bmu[valid]])
    assert bmu[3, 4] == 65535 and not model.transform(cube)[3, 4].any()


FORMS = {
    "path": lambda cube, folder: str(cubes.saved(folder, cube)),
    "opened": lambda cube, folder: open_cube(cubes.saved(folder, cube)),
    "memmap": lambda cube, folder: np.load(cubes.saved(folder, cube), "r"),
    "fortran": lambda cube, _: np.asfortranarray(cube),
    "big-endian": lambda cube, _: cube.astype(">f4"),
    "masked": lambda cube, _: np.ma.masked_equal(np.nan_to_num(cube, nan=7), 7),
    "bands first": lambda cube, _: open_cube(np.moveaxis(cube, 2, 0), axes="byx"),
    "table": lambda cube, _: open_cube(cube.reshape(-1, 24), shape=(30, 40)),
    "unnamed dimensions": lambda cube, _: xr.DataArray(cube),
    "named dimensions": lambda cube, _: xr.DataArray(cube.T, dims=["band", "x", "y"]),
    "time": lambda cube, _: xr.DataArray(np.moveaxis(cube, 2, 0), dims=["time", "lat", "lon"]),
    "dask": lambda cube, _: xr.DataArray(cube).chunk(7),
    "fill": lambda cube, _: xr.DataArray(np.nan_to_num(cube, nan=7), attrs={"_FillValue": 7}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_cube_gives_the_same_model_and_picture(model, cube, tmp_path, form):
    given = FORMS[form](cube, tmp_path)
    fitted = SOMRPM(**SMALL).fit(given)
    np.testing.assert_array_equal(fitted.weights_, model.weights_)
    np.testing.assert_array_equal(fitted.transform(given), model.transform(cube))


def test_wavelengths_and_a_mask_act_as_they_do_from_files(run, tmp_path, cube, pipeline):
    mask, config = np.tri(30, 40, dtype=bool), pipeline | {"bands.exclude_ranges": [(500, 600)]}
    header = cubes.saved_envi(tmp_path, cube, wavelength=NANOMETERS)
    folder = run(header, config | {"input.keep_mask": cubes.saved(tmp_path, mask, "mask.npy")})
    estimator = SOMRPM(**SMALL, config=config)
    labeled = xr.DataArray(
        cube, {"band": ("band", NANOMETERS / 1000, {"units": "um"})}, ["y", "x", "band"]
    )
    for picture in (
        estimator.fit_transform(cube, wavelengths=NANOMETERS, mask=mask),
        estimator.fit_transform(np.moveaxis(cube, 2, 0), wavelengths=list(NANOMETERS), mask=mask),
        estimator.fit_transform(open_cube(header, mask=mask)),
        estimator.fit_transform(labeled, mask=xr.DataArray(mask.T, dims=["x", "y"])),
        estimator.transform(cube[..., ::-1], wavelengths=NANOMETERS[::-1], mask=mask),
    ):
        np.testing.assert_array_equal(picture, picture_in(folder))


def test_a_data_arrays_coordinates_come_back(model, cube):
    places = {"y": 100.0 - np.arange(30), "x": 2.0 * np.arange(40), "spatial_ref": 0}
    latitude = {"latitude": (("y", "x"), cube[..., 0])}
    given = xr.DataArray(
        np.moveaxis(cube, 2, 0), places | latitude | {"band": range(1, 25)}, ["band", "y", "x"]
    )
    picture, bmu = model.transform(given), model.predict(given)
    assert (picture.dims, bmu.dims) == (("y", "x", "rgba"), ("y", "x"))
    for result in (picture, bmu):
        assert result.coords.identical(given.isel(band=0, drop=True).coords)
    binned = SOMRPM(**SMALL, config={"input.bin": 2}).fit_transform(given)
    np.testing.assert_array_equal(binned.x, 1 + 4 * np.arange(20))


def test_a_volume_gives_its_slices_first(run, model):
    volume = np.stack([cubes.materials(seed=z) for z in range(3)], 2)
    np.testing.assert_array_equal(model.predict(volume)[2], model.predict(volume[:, :, 2]))
    labeled = model.transform(xr.DataArray(volume, dims=["y", "x", "depth", "mz"]))
    assert labeled.sizes == {"depth": 3, "y": 30, "x": 40, "rgba": 4}


def test_two_arrays_of_one_file_are_two_cubes(tmp_path):
    np.savez(path := tmp_path / "two.npz", a=cubes.materials(), b=cubes.materials(seed=1))
    fitted = SOMRPM(**SMALL).fit([open_cube(path, variable=name) for name in "ab"])
    assert fitted.hits_.sum() == 2 * 30 * 40


def test_config_may_be_a_preset_a_file_or_a_dictionary(tmp_path):
    (tmp_path / "mine.yaml").write_text("preprocess: [poisson]\nsom: {size: 20}")
    counts, tofsims = cubes.counts(), SOMRPM(**SMALL, config="tofsims").fit(cubes.counts())
    assert tofsims.model_.config.denoise.noise == "counts"
    configs = tmp_path / "mine.yaml", {"preprocess": ("poisson",), "som": {"size": np.int64(20)}}
    one, other = (SOMRPM(**SMALL, config=config).fit(counts).weights_ for config in configs)
    assert len(one) == 36
    np.testing.assert_array_equal(one, other)


def test_scikit_learns_conventions(model, cube, tmp_path):
    assert set(SomConfig.__struct_fields__) < set(model.get_params())
    fresh = clone(model)
    assert fresh.get_params() == model.get_params() and repr(fresh) == "SOMRPM(size=6, epochs=8)"
    check_is_fitted(model)
    for use in (
        check_is_fitted,
        lambda each: each.transform(cube),
        lambda each: each.save(tmp_path),
    ):
        with pytest.raises(NotFittedError):
            use(fresh)
    assert fresh.set_params(size=4, config="published").fit(cube).weights_.shape == (16, 24)
    for same in (make_pipeline(clone(model)).fit(cube), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(same.transform(cube), model.transform(cube))


def test_a_clone_of_a_loaded_model_trains_as_it_did(cube, tmp_path):
    first = SOMRPM(**SMALL, seed=3, init="random", config={"preprocess": "snv"}).fit(cube)
    first.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(
        clone(load(tmp_path / "m.npz")).fit(cube).weights_, first.weights_
    )
    assert [path.name for path in tmp_path.iterdir()] == ["m.npz"]


def binned(cube):
    return SOMRPM(**SMALL, config={"input.bin": 2}).fit(cube)


WRONG = [
    (lambda cube: SOMRPM(topology="hex").fit(cube), "som.topology"),
    (lambda cube: SOMRPM(size=7).fit(cube), "even"),
    (lambda cube: SOMRPM().set_params(sizes=7), "sizes"),
    (lambda cube: SOMRPM(config="airbourne").fit(cube), "airborne"),
    (lambda cube: SOMRPM(config={"som.epoch": 3}).fit(cube), "did you mean som.epochs"),
    (lambda cube: SOMRPM(config={"seed": print}).fit(cube), "wrong type"),
    (lambda cube: SOMRPM(config=5).fit(cube), "`config`"),
    (lambda cube: SOMRPM(threads=0).fit(cube), "`threads`"),
    (lambda cube: SOMRPM(device="gpu").fit(cube), "`device`"),
    (lambda cube: SOMRPM(memory="lots").fit(cube), "not a size"),
    (lambda cube: SOMRPM(memory="20M").fit(cube), "at least"),
    (lambda cube: SOMRPM(training="online", scheduler="s.json").fit(cube), "sequential"),
    (lambda cube: SOMRPM().fit(), "no cube"),
    (lambda cube: SOMRPM().fit(cube.tolist()), "list is not a cube"),
    (lambda cube: SOMRPM().fit("absent.hdr"), "does not exist"),
    (lambda cube: SOMRPM().fit(cube[0]), "2 dimensions"),
    (lambda cube: SOMRPM().fit(cube[0, 0]), "1 dimension,"),
    (lambda cube: SOMRPM().fit(cube[:0]), "shape"),
    (lambda cube: SOMRPM().fit(cube * 1j), "complex"),
    (lambda cube: SOMRPM().fit(cube * np.nan), "no valid pixel"),
    (lambda cube: SOMRPM().fit(cube, cube[..., :9]), "same bands"),
    (lambda cube: SOMRPM().fit(cube, wavelengths=[1, 2]), "24 finite numbers"),
    (lambda cube: SOMRPM().fit(cube, mask=np.ones((40, 30))), "`mask`"),
    (lambda cube: SOMRPM(config={"input.nodata": 1}).fit(open_cube(cube)), "when you open it"),
    (lambda cube: SOMRPM(**SMALL).fit(cube).transform(cube[..., :9]), "does not match"),
    (lambda cube: binned(cube).set_params(config=None).predict(cube), "input.bin"),
    (lambda cube: open_cube(cube, bin=2), "none of"),
    (lambda cube: load(__file__), "not a somrpm model"),
]  # fmt: skip


@pytest.mark.parametrize(("call", "words"), WRONG, ids=[words for _, words in WRONG])
def test_what_is_wrong_is_a_value_error_in_the_librarys_words(cube, call, words):
    with pytest.raises(ValueError, match=words) as raised:
        call(cube)
    assert not re.search(r"--\w|`somrpm ", str(raised.value))


def test_no_text_in_the_library_names_an_option_of_the_command():
    options = {name for each in cli.commands.values() for p in each.params for name in p.opts}
    pattern = "|".join(rf"{name}(?![\w-])" for name in options if name.startswith("--"))
    for path in Path(inspect.getfile(SOMRPM)).parent.rglob("*.py"):
        for raised in (
            n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.Raise)
        ):
            assert not re.search(pattern, ast.unparse(raised)), path
