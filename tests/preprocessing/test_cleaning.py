"""Bands, invalid pixels, spikes, masks, references and binning, through the real command."""

import json

import cubes
import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from somrpm.config.schema import BandsConfig
from somrpm.errors import ConfigError
from somrpm.preprocessing.bands import band_numbers, excluded_bands

INVALID = 65535


def model(folder):
    return cubes.weights(folder / "model.npz")


def invalid(folder):
    return cubes.raster(folder / "bmu.tif") == INVALID


def test_each_dropped_band_has_its_reason(run, tmp_path, pipeline):
    cube = cubes.materials()
    cube[..., 2], cube[5:, :, 4] = 7, np.nan
    cube[..., 6] = np.random.default_rng(0).normal(size=(30, 40))
    path = cubes.saved_envi(tmp_path, cube, wavelength=400 + 10 * np.arange(24), bbl=[0] + [1] * 23)
    bands = {"bands.exclude": ["10-11", 24], "bands.exclude_ranges": [[595, 610]]}
    folder = run(path, pipeline | bands | {"bands.drop_noisy": True})
    found = cubes.metrics(folder)
    reasons = {item["band"]: item["reason"] for item in found["bands"]["dropped"]}
    assert reasons == {
        1: "marked bad in the file", 3: "constant", 5: "missing in most pixels", 7: "noisy",
    } | dict.fromkeys([10, 11, 21, 22, 24], "excluded")  # fmt: skip
    assert found["pixels"]["valid"] == 1200
    kept = [band for band in range(24) if band + 1 not in reasons]
    np.testing.assert_array_equal(model(folder), model(run(cube[..., kept], pipeline)))


def test_no_band_is_called_noisy_where_neighbors_are_unrelated(run):
    shuffled = np.random.default_rng(0).permutation(cubes.materials().reshape(1200, -1))
    folder = run(shuffled.reshape(30, 40, -1), {"bands.drop_noisy": True})
    assert cubes.metrics(folder)["bands"]["dropped"] == []


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("i2", -9999),
        ("i2", 0),
        ("u2", 65535),
        ("f4", np.finfo("f4").min),
        ("f8", np.inf),
        ("i4", -999),
        ("i2", -50),
        ("f4", -0.005),
    ],
)
def test_an_undeclared_border_touches_nothing(run, pipeline, dtype, fill):
    cube = cubes.materials().astype(dtype)
    bordered = np.pad(cube, ((20, 0), (0, 25), (0, 0)), constant_values=fill)
    folder = run(bordered, pipeline)
    np.testing.assert_allclose(model(folder), model(run(cube, pipeline)), rtol=1e-12)
    assert invalid(folder).sum() == 50 * 65 - 1200
    np.testing.assert_array_equal(cubes.raster(folder / "similarity.png")[3] == 0, invalid(folder))


def test_empty_pixels_are_data_in_counts_or_when_told(run):
    counts, optical = cubes.counts(), cubes.materials()
    counts[:4], optical[:4] = 0, 0
    assert not invalid(run(counts)).any()
    assert invalid(run(counts, {"input.nodata": 0}))[:4].all()
    assert not invalid(run(optical, {"input.nodata": False})).any()


@pytest.mark.parametrize(("dtype", "hot"), [("f4", 1e7), ("f4", 3e38), ("f8", 1e300)])
@pytest.mark.parametrize("steps", [[], ["standardize"], ["l2"], ["auto"]], ids=str)
def test_a_hot_pixel_is_colored_and_touches_nothing(run, dtype, hot, steps):
    cube = cubes.materials(20, 25).astype(dtype)
    without = cube.copy()
    cube[4, 5, 3], without[4, 5] = hot, np.nan
    folder, clean = (run(each, {"preprocess": steps}) for each in (cube, without))
    np.testing.assert_array_equal(model(folder), model(clean))
    found, expected = cubes.metrics(folder), cubes.metrics(clean)
    assert (found["pixels"]["valid"], found["pixels"]["spikes"]) == (500, 1)
    assert found["som"] == expected["som"]
    for score in ("rank_correlation", "mean_delta_e"):
        assert found["color"][score] == pytest.approx(expected["color"][score], rel=0.02)
    assert np.isfinite(cubes.raster(folder / "distance.tif")).all()


@pytest.mark.parametrize(
    "cube",
    [
        cubes.materials(bands=1),
        cubes.materials(2, 3),
        cubes.materials(1, 2),
        cubes.materials() * 1e-20,
    ],
    ids=["one band", "six pixels", "two pixels", "tiny values"],
)
@pytest.mark.parametrize("init", ["pca", "random"])
def test_odd_cubes_give_a_useful_picture(run, pipeline, cube, init):
    folder = run(cube, pipeline | {"som.size": 16, "som.epochs": 30, "som.init": init})
    assert np.isfinite(model(folder)).all()
    assert cubes.metrics(folder)["color"]["mean_delta_e"] > 25


def test_the_type_that_holds_the_same_values_moves_no_pixel(run, pipeline):
    single, double = (run(cubes.materials().astype(kind), pipeline) for kind in ("f4", "f8"))
    np.testing.assert_array_equal(*(cubes.raster(each / "bmu.tif") for each in (single, double)))


def test_masks(run, tmp_path, pipeline):
    cube = cubes.materials()
    keep, drop = np.zeros((2, 30, 40), np.uint8)
    keep[5:25], drop[:, 30:] = 3, 255
    masks = {
        "input.keep_mask": cubes.saved(tmp_path, keep, "keep.npy"),
        "input.drop_mask": cubes.saved(tmp_path, drop, "drop.npy"),
    }
    folder = run(cube, pipeline | masks)
    np.testing.assert_array_equal(invalid(folder), (keep == 0) | (drop > 0))
    np.testing.assert_array_equal(model(folder), model(run(cube[5:25, :30], pipeline)))


def test_a_mask_may_lie_on_the_binned_grid(run, tmp_path):
    keep = np.random.default_rng(0).random((8, 14)) < 0.7
    settings = {"input.bin": 3, "input.keep_mask": cubes.saved(tmp_path, keep, "keep.npy")}
    np.testing.assert_array_equal(invalid(run(cubes.materials(23, 40), settings)), ~keep)


def test_a_mask_ignores_the_offset_in_a_copied_header(run, tmp_path):
    keep = np.random.default_rng(0).random((30, 40, 1)) < 0.5
    path = cubes.saved_envi(tmp_path, keep, "keep", data_offset_values=[3])
    folder = run(cubes.materials(), {"input.keep_mask": path})
    np.testing.assert_array_equal(invalid(folder), ~keep[..., 0])


@pytest.mark.parametrize(
    "shape", [(30, 40, 24), (3, 40, 24), (24,)], ids=["frame", "lines", "spectrum"]
)
def test_references(run, tmp_path, pipeline, shape):
    random = np.random.default_rng(0)
    dark, white = random.uniform(5, 20, shape), random.uniform(1000, 1200, shape)
    settings = {
        "input.dark": cubes.saved(tmp_path, dark, "dark.npy"),
        "input.white": cubes.saved(tmp_path, white, "white.npy"),
    }
    if shape[0] == 3:
        dark, white = dark.mean(axis=0), white.mean(axis=0)
    cube = cubes.materials()
    expected = ((cube - dark) / (white - dark)).astype(np.float32)
    np.testing.assert_allclose(
        model(run(cube, pipeline | settings)), model(run(expected, pipeline)), rtol=1e-6
    )


def test_a_band_in_which_white_equals_dark_is_dropped(run, tmp_path):
    white = cubes.saved(tmp_path, np.r_[0, np.ones(23)], "white.npy")
    found = cubes.metrics(run(cubes.materials(), {"input.white": white}))
    assert [item["band"] for item in found["bands"]["dropped"]] == [1]
    assert found["pixels"]["valid"] == 1200


def test_binning_averages_valid_pixels_and_scales_the_grid(run, tmp_path, pipeline):
    cube = cubes.materials(31, 40).round()
    cube[0, 0], cube[2:4, 2:4] = -9999, -9999
    place = ["UTM", 1, 1, 5e5, 41e5, 2, 2, 33, "North", "WGS-84"]
    folder = run(cubes.saved_envi(tmp_path, cube, map_info=place), pipeline | {"input.bin": 2})
    squares = np.ma.masked_equal(
        np.pad(cube, ((0, 1), (0, 0), (0, 0)), constant_values=-9999), -9999
    )
    expected = squares.reshape(16, 2, 20, 2, 24).astype(float).mean(axis=(1, 3)).filled(np.nan)
    np.testing.assert_array_equal(model(folder), model(run(expected.astype(np.float32), pipeline)))
    for name in ("similarity.tif", "bmu.tif", "distance.tif"):
        with rasterio.open(folder / name) as dataset:
            assert (dataset.crs.to_epsg(), dataset.transform[:6]) == (
                32633,
                (4, 0, 5e5, 0, -4, 41e5),
            )


def test_a_volume_trains_as_one(run):
    slices = [cubes.materials(seed=seed) * (1 + seed) for seed in range(3)]
    volume, stacked = run(np.stack(slices, axis=2)), run(np.concatenate(slices))
    np.testing.assert_array_equal(model(volume), model(stacked))
    pages = tifffile.imread(volume / "bmu.tif")
    np.testing.assert_array_equal(pages.reshape(90, 40), cubes.raster(stacked / "bmu.tif"))


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 59), min_size=1))
def test_band_numbers_read_back(bands):
    bands = np.array(sorted(bands))
    text = band_numbers(bands)
    for exclude in ((text,), tuple(text.split(", ")), tuple(int(band) + 1 for band in bands)):
        np.testing.assert_array_equal(excluded_bands(BandsConfig(exclude=exclude), 60, None), bands)


@settings(derandomize=True, deadline=None)
@given(st.text("0123456789-:, x", max_size=8) | st.integers(-3, 70))
def test_any_band_selector_is_understood_or_refused(item):
    try:
        bands = excluded_bands(BandsConfig(exclude=(item,)), 60, None)
    except ConfigError as error:
        assert "bands.exclude" in str(error)
    else:
        named = {int(word) for word in str(item).translate(str.maketrans("-:,", "   ")).split()}
        assert named <= set(bands + 1) and bands[-1] + 1 == max(named)


def test_a_rounded_extreme_still_marks_gaps(run, tmp_path):
    cube = cubes.materials()
    cube[..., 3] = cube[7, 7, 9] = np.finfo(np.float32).min
    found = cubes.metrics(run(cubes.saved_envi(tmp_path, cube, data_ignore_value="-3.40282e+38")))
    assert (found["pixels"]["valid"], found["pixels"]["spikes"]) == (1200, 0)


def test_a_flat_value_that_may_be_fill_is_pointed_out(somrpm, run, tmp_path):
    cube = cubes.materials()
    cube[:15] = 0.005
    result = somrpm("run", cubes.saved(tmp_path, cube), "-o", tmp_path / "out", *cubes.small())
    assert "50% of the pixels are 0.005 in every band" in result.stderr
    assert invalid(run(cube, {"input.nodata": 0.005})).sum() == 600


def test_a_flat_negative_value_is_data_among_other_negative_ones(run, tmp_path):
    counts, optical = cubes.counts(), cubes.materials()
    counts[:4], optical[:4] = 0, -5
    assert not invalid(run(np.log(counts + 0.1))).any()
    assert not invalid(run(optical - 600)).any()
    assert not invalid(run(optical, {"input.nodata": False})).any()
    packed = cubes.saved_envi(tmp_path, optical, data_offset_values=[9] * 24)
    assert not invalid(run(packed)).any()
    flat_materials = np.arange(-2.0, 4).repeat(40 * 24).reshape(6, 40, 24)
    assert not invalid(run(flat_materials))[:2].any()


def test_apply_and_info_find_negative_fill_unless_the_archive_is_older(somrpm, run, tmp_path):
    cube = cubes.materials()
    stored = run(cube) / "model.npz"
    cube[:15] = -0.005
    path = cubes.saved(tmp_path, cube)
    assert json.loads(somrpm("info", path, "--json", "--pixel", "0,0").stdout)["spectrum"] is None
    with np.load(stored) as archive:
        text = json.loads(archive["description"].item())
        del text["preparation"]["negative_is_fill"]
        np.savez(tmp_path / "old.npz", **{**archive, "description": json.dumps(text).encode()})
    for source, fill in ((stored, 600), (tmp_path / "old.npz", 0)):
        options = *cubes.sets(cubes.PICTURE_ONLY), "--set=bands.check_scale=false"
        assert somrpm("apply", source, path, "-o", tmp_path / "out", *options).exit_code == 0
        assert invalid(tmp_path / "out").sum() == fill


def test_one_frame_corrects_every_slice_and_has_the_cubes_axes(run, tmp_path):
    volume = np.stack([cubes.materials(24, 24, seed=seed) for seed in range(2)], axis=2)
    white = np.random.default_rng(0).uniform(1000, 2000, (24, 24, 24))
    settings = {"input.white": cubes.saved(tmp_path, white.transpose(2, 0, 1), "white.npy")}
    found = run(volume.transpose(3, 2, 0, 1), settings | {"input.axes": "bzyx"})
    expected = run((volume / white[:, :, None]).astype(np.float32))
    np.testing.assert_allclose(model(found), model(expected), rtol=1e-6)


def test_invalid_pixels_are_counted_by_their_reason(somrpm, tmp_path):
    cube, mask = cubes.materials(), np.zeros((30, 40))
    mask[0], cube[1:3], cube[3:6], cube[6:10, :, 16:23] = 1, np.nan, -9999, np.inf
    options = cubes.small({"input.drop_mask": cubes.saved(tmp_path, mask, "mask.npy")})
    log = somrpm("run", cubes.saved(tmp_path, cube), "-o", tmp_path / "out", *options).stderr
    expected = {"masked": 40, "no_data": 80, "border": 120, "gap": 160}
    assert cubes.metrics(tmp_path / "out")["pixels"]["invalid"] == expected
    assert "120 border" in log and "most of all in 17-21" in log


def test_a_constant_band_stays_constant_when_binned(run):
    cube = cubes.materials(40, 40).astype(float)
    cube[..., 1] = 0.1
    found = cubes.metrics(run(cube, {"input.bin": 3}))
    assert [item["band"] for item in found["bands"]["dropped"]] == [2]
