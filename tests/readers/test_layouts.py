"""Files that lie a little off the usual layouts, and products together with their masks."""

import json

import h5py
import numpy as np
import product_files as files
import pytest
import rasterio
import tifffile

from somrpm.errors import InputError
from somrpm.io.readers import open_cube

VALUES = files.counts(6, dtype="i2")
MAP_INFO = b"UTM,1.000,1.000,256521.0,4112571.0,1.0,1.0,11,North,WGS-84,units=Meters"


@pytest.mark.parametrize("gap", "_ ")
def test_neon_in_another_layout_keeps_its_scale_and_place(tmp_path, gap):
    datasets = {"site/Data": VALUES, f"site/Map{gap}Info": MAP_INFO}
    stated = {f"site/Data/Scale{gap}Factor": 1e4, f"site/Data/Data{gap}Ignore{gap}Value": -9999.0}
    cube = open_cube(files.hdf5(tmp_path / "a.h5", datasets, stated))
    assert (cube.gain[0], cube.nodata, cube.georeference.crs_name) == (1e-4, -9999, "EPSG:32611")


def test_raw_storage_is_found_beside_its_hdf5_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", VALUES.shape, "i2", external=[("a.bin", 4, h5py.h5f.UNLIMITED)])
    with pytest.raises(InputError, match=r"a\.bin\. Put that beside it"):
        open_cube(tmp_path / "a.h5")
    (tmp_path / "a.bin").write_bytes(VALUES.tobytes())
    with pytest.raises(InputError, match="its header needs"):
        open_cube(tmp_path / "a.h5")
    (tmp_path / "a.bin").write_bytes(bytes(4) + VALUES.tobytes())
    cube = open_cube(tmp_path / "a.h5")
    assert {file.name for file in cube.files} == {"a.h5", "a.bin"}
    np.testing.assert_array_equal(cube.read(0, files.ROWS), VALUES)


@pytest.mark.parametrize("form", [{"imagej": True}, {"ome": True}, {"metadata": None}])
def test_pages_that_are_plainly_rows_are_refused(tmp_path, form):
    chance = np.random.default_rng(0)
    cube = chance.poisson(chance.exponential(0.4, 60) ** 3, (64, 64, 60)).astype("u2")
    tifffile.imwrite(tmp_path / "rows.tif", cube, **form)
    with pytest.raises(InputError, match=r"input\.axes=yxb"):
        open_cube(tmp_path / "rows.tif")
    tifffile.imwrite(tmp_path / "bands.tif", cube.transpose(2, 0, 1), **form)
    assert open_cube(tmp_path / "bands.tif").bands == 60


def test_enmap_level_1b_is_not_mirrored(tmp_path):
    images = {"_VNIR.TIF": files.counts(2), "_SWIR.TIF": files.counts(2)}
    files.enmap(tmp_path, images, [500, 900, 1000, 2000])
    for path in tmp_path.glob("*IMAGE*"):
        with rasterio.open(path, "r+") as file:
            file.transform = rasterio.Affine(30, 0, files.LEFT, 0, 30, files.TOP)
    assert open_cube(tmp_path).georeference.transform == files.GRID


def valid_pixels(somrpm, cube, *settings):
    words = [word for setting in settings for word in ("--set", f"input.{setting}")]
    return json.loads(somrpm("info", cube, "--stats", "--json", *words).stdout)["valid_pixels"]


def test_a_renamed_landsat_folder_finds_its_quality_layer(somrpm, tmp_path, monkeypatch):
    name, folder = "LC09_L2SP_193023_20220724_20220726_02_T1", tmp_path / "july"
    files.landsat(folder, name + "_SR_B{}.TIF", [2, 3], name + "_MTL.txt", ['SENSOR_ID = "OLI"'])
    clear = VALUES[..., :1] > 4000
    files.raster(folder / f"{name}_QA_PIXEL.TIF", np.where(clear, 21824, 22280).astype("u2"))
    monkeypatch.chdir(folder)
    for cube in folder, ".", f"{name}_MTL.txt":
        left = valid_pixels(somrpm, cube, "drop_mask={stem}_QA_PIXEL.TIF", "drop_bits=1,2,3,4")
        assert left == clear.sum()


def test_sentinel_2_finds_its_scene_classes(somrpm, tmp_path):
    folder = files.safe(tmp_path, "2A", -1000)
    clear = VALUES[::2, ::2, :1] > 4000
    layer = next(folder.glob("**/R20m")) / "T33UUU_20220724T104526_SCL_20m.jp2"
    files.raster(layer, np.where(clear, 4, 9).astype("u1"), 20)
    for cube in folder, folder / "MTD_MSIL2A.xml":
        settings = "drop_mask={stem}.SAFE/**/*_SCL_20m.jp2", "drop_values=1,3,8,9,10"
        assert valid_pixels(somrpm, cube, *settings) == 4 * clear.sum()
