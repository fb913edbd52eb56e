"""Rasters on other grids, quality layers, and a mask for each scene."""

import cubes
import numpy as np
import pytest
from mask_files import BOX, COLS, GRID, ROWS, UTM, mapped, scene_of, used, write_cube, write_raster
from rasterio.transform import Affine
from rasterio.warp import transform

import somrpm as library
from somrpm.config.schema import Config
from somrpm.engine.dask_worker import SceneFiles
from somrpm.engine.patterns import path_for
from somrpm.engine.scene import open_scenes
from somrpm.errors import ConfigError, InputError
from somrpm.reduction.labels import read_labels

COARSE = GRID @ Affine.scale(2)
GRIDS = {
    "coarser": (COARSE, UTM),
    "finer": (GRID @ Affine.translation(3, 2) @ Affine.scale(0.3), UTM),
    "larger": (GRID @ Affine.translation(-7, -9), UTM),
    "turned": (GRID @ Affine.translation(20.1, -9) @ Affine.rotation(40), UTM),
    "south up": (GRID @ Affine.translation(5, 25) @ Affine.scale(1, -1), UTM),
    "degrees": (Affine(1e-4, 0, 13.533, 0, -1e-4, 52.3415), "EPSG:4326"),
}


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    return write_cube(tmp_path_factory.mktemp("cube") / "cube.tif")


def nearest(values, grid, crs):
    """Return the value under each of the cube's centers, or -1."""
    centers = [GRID @ (col + 0.5, row + 0.5) for row, col in np.ndindex(ROWS, COLS)]
    found = []
    for point in zip(*transform(UTM, crs, *zip(*centers, strict=True)), strict=True):
        col, row = np.floor(np.round(~grid @ point, 6)).astype(int)
        inside = 0 <= row < values.shape[0] and 0 <= col < values.shape[1]
        found.append(int(values[row, col]) if inside else -1)
    return np.reshape(found, (ROWS, COLS))


@pytest.mark.parametrize("name", GRIDS)
def test_another_grid_gives_the_nearest_pixel(cube, tmp_path, monkeypatch, name):
    monkeypatch.setattr("somrpm.io.regrid.STRIP_PIXELS", 7 * COLS)
    values = np.random.default_rng(0).integers(0, 4, (45, 50), np.uint8)
    path = write_raster(tmp_path / "a.tif", values, *GRIDS[name], nodata=3)
    under = nearest(values, *GRIDS[name])
    marked = np.isin(under, [1, 2])
    np.testing.assert_array_equal(used(cube, keep_mask=path), marked)
    np.testing.assert_array_equal(used(cube, drop_mask=path), ~marked)
    np.testing.assert_array_equal(used(cube, drop_mask=path, drop_values=2), np.isin(under, [0, 1]))
    labels = read_labels(path, None, scene_of(cube), Config())
    np.testing.assert_array_equal(labels.places, np.flatnonzero(marked))
    np.testing.assert_array_equal(labels.ids, under[marked])


def test_a_partial_cover_is_reported_and_none_is_refused(somrpm, cube, tmp_path):
    half = write_raster(tmp_path / "a.tif", np.zeros((15, 10), np.uint8), COARSE)
    result = somrpm("run", cube, "-o", tmp_path, "--dry-run", f"--set=input.drop_mask={half}")
    assert "covers only about 50%" in result.stderr and "other pixels are used" in result.stderr
    for crs in ("EPSG:32632", "EPSG:4326", 'LOCAL_CS["stage",UNIT["metre",1]]'):
        with pytest.raises(InputError, match="does not overlap"):
            used(cube, drop_mask=write_raster(tmp_path / "b.tif", BOX.astype("u1"), crs=crs))


def test_the_scene_classes_of_sentinel_2(run, cube, tmp_path):
    classes = np.random.default_rng(0).integers(0, 12, (15, 20), np.uint8)
    path = write_raster(tmp_path / "T33UUU_SCL_20m.tif", classes, COARSE)
    fine = classes.repeat(2, 0).repeat(2, 1)
    folder = run(cube, {"input.drop_mask": path}, "--set=input.drop_values=3,8,9")
    np.testing.assert_array_equal(mapped(folder), ~np.isin(fine, [0, 3, 8, 9]))
    kept = used(cube, keep_mask=path, keep_values=[4, 5], bin=2)
    np.testing.assert_array_equal(kept, np.isin(fine, [4, 5]))


@pytest.mark.parametrize(("name", "nodata"), [("LC09_QA_PIXEL.TIF", None), ("flags.tif", 1)])
def test_the_bits_of_landsat(cube, tmp_path, name, nodata):
    fill, clear, water, cloud, shadow = 1, 21824, 21952, 22280, 23888
    flags = np.random.default_rng(0).choice([fill, clear, water, cloud, shadow], BOX.shape)
    path = write_raster(tmp_path / name, flags.astype(np.uint16), nodata=nodata)
    found = used(cube, drop_mask=path, drop_bits=[3, 4])
    np.testing.assert_array_equal(found, np.isin(flags, [clear, water]))
    np.testing.assert_array_equal(used(cube, keep_mask=path, keep_bits=7), flags == water)
    np.testing.assert_array_equal(used(cube, keep_mask=path, keep_values=1), flags == fill)
    with pytest.raises(ConfigError, match="run from 0 to 15"):
        used(cube, drop_mask=path, drop_bits=[16])
    with pytest.raises(ConfigError, match=r"needs input\.drop_mask"):
        used(cube, keep_mask=path, drop_bits=[3])


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    """Two cubes, with a mask beside the first and that of the second in the working folder."""
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "x" / "a[1]_cloud.tif", BOX.astype("u1"))
    write_raster(tmp_path / "b.v2_cloud.tif", BOX[::-1].astype("u1"))
    return write_cube(tmp_path / "x" / "a[1].tif"), write_cube(tmp_path / "y" / "b.v2.tif", 1)


def test_each_scene_has_its_own_mask(somrpm, scenes, tmp_path, monkeypatch):
    own = "--set", "input.drop_mask={stem}_cloud.tif"
    assert somrpm("train", *scenes, "-o", "m.npz", *cubes.small(), *own).exit_code == 0
    third = write_cube(tmp_path / "c.tif")
    for options in (["--dry-run"], []):
        result = somrpm("apply", "m.npz", *scenes, third, "-o", "out/{stem}", *own, *options)
        assert result.exit_code == 3 and f"no {tmp_path / 'c_cloud.tif'}." in result.stderr
    np.testing.assert_array_equal(mapped(tmp_path / "out" / "a[1]"), ~BOX)
    np.testing.assert_array_equal(mapped(tmp_path / "out" / "b.v2"), ~BOX[::-1])
    sent = SceneFiles.of(scene_of(scenes[1], drop_mask="{stem}_cloud.tif"))
    monkeypatch.chdir(tmp_path / "x")
    assert somrpm("cluster", tmp_path / "out" / "b.v2", "-o", "classes").exit_code == 0
    assert open_scenes([sent.path], sent.config)[0].files[1] == tmp_path / "b.v2_cloud.tif"


def test_a_pattern_in_yaml_needs_no_quotes(somrpm, scenes, tmp_path):
    file = tmp_path / "mine.yaml"
    expected = somrpm("config", "--set", "input.white={stem}_white.hdr").stdout
    for text in ("input:\n  white: {stem}_white.hdr  # each\n", expected):
        file.write_text(text)
        assert somrpm("config", "-c", file).stdout == expected
    file.write_text("input: {white: {stem}_white.hdr}")
    assert "{stem} in quotes" in somrpm("config", "-c", file).stderr


def test_references_of_each_scene_and_the_library(scenes, tmp_path):
    for number, path in enumerate(scenes, 1):
        np.save(path.with_name(f"{path.stem}_white.npy"), np.full(8, number))
    whites = [scene_of(path, white="{stem}_white.npy").white for path in scenes]
    assert [white.read(0, 1).max() for white in whites] == [1, 2]
    with pytest.raises(ConfigError, match="an array has no name"):
        library.SOMRPM(config={"input.dark": "{stem}.npy"}).fit(cubes.materials())


def test_where_a_pattern_is_looked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = (
        "L9.x/L9.x_QA.TIF",
        "S2.SAFE/R20m/T33_SCL.jp2",
        "s_cloud.gpkg",
        "s.img.hdr",
        "t/s.img.hdr",
    )
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    for cube, pattern, expected in [
        ("L9.x", "{stem}_QA.TIF", files[0]),
        ("S2.SAFE", "{stem}.SAFE/**/*_SCL.jp2", files[1]),
        ("s.img.hdr", "{stem}_cloud.gpkg:thick", "s_cloud.gpkg:thick"),
    ]:
        assert path_for(tmp_path / cube, "key", pattern) == tmp_path / expected
    with pytest.raises(InputError, match="has no key"):  # that mask is the other cube's
        path_for(tmp_path / files[-1], "key", "{stem}_cloud.gpkg")
    with pytest.raises(InputError, match="matches several"):
        path_for(tmp_path / "s.tif", "key", "{stem}*")
