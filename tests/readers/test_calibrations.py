"""What ENVI headers, ImageJ and OME say of values, bands and grids."""

import cubes
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.transform import Affine

from somrpm.errors import InputError
from somrpm.io.readers import open_cube

CUBE = cubes.materials(12, 14, 40)
NM = np.linspace(400, 2350, 40)


@pytest.mark.parametrize("text", [str(NM), repr(NM), repr(NM.astype("f4")), list(NM), tuple(NM)])
@pytest.mark.parametrize("form", ["{}", "{{{}}}"])
def test_wavelengths_as_python_prints_them(tmp_path, form, text):
    path = cubes.saved_envi(tmp_path, CUBE, wavelength=form.format(text), data_ignore_value=7)
    np.testing.assert_allclose(open_cube(path).axis.values, NM)
    assert open_cube(path).nodata == 7


def test_gains_to_reflectance_come_before_those_to_radiance(tmp_path):
    keys = {"data_reflectance_gain_values": NM / 1e6, "data_reflectance_offset_values": -NM / 1e4}
    cube = open_cube(cubes.saved_envi(tmp_path, CUBE, data_gain_values=NM, **keys))
    np.testing.assert_allclose([cube.gain, cube.offset], list(keys.values()))


@pytest.mark.parametrize("degrees", [180, -180, 90, -66])
def test_a_grid_turns_about_its_reference_pixel(tmp_path, degrees):
    place = ["UTM", 3.5, 2, 5e5, 4e6, 10, 20, 33, "S", "WGS-84", f"rotation={degrees}"]
    found = open_cube(cubes.saved_envi(tmp_path, CUBE, map_info=place)).georeference
    turned = Affine.translation(5e5, 4e6) @ Affine.rotation(degrees) @ Affine.scale(10, -20)
    assert found.transform == pytest.approx(tuple(turned @ Affine.translation(-2.5, -1))[:6], 1e-12)
    assert found.crs_name == "EPSG:32733"


def test_what_gdal_wrote_south_up_stays_so(tmp_path):
    grid = Affine(10, 0, 5e5, 0, 10, 4e6)
    with rasterio.open(
        tmp_path / "a.img", "w", "ENVI", 4, 3, 1, "EPSG:32633", grid, "uint8"
    ) as file:
        file.write(np.ones((1, 3, 4), "u1"))
    assert open_cube(tmp_path / "a.img").georeference.transform == tuple(grid)[:6]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_an_array_saved_by_tifffile_has_its_bands_first_or_last(tmp_path, order, compression):
    cube = cubes.materials(16, 18, 40)
    tifffile.imwrite(tmp_path / "a.tif", cube.transpose(order), compression=compression)
    np.testing.assert_array_equal(open_cube(tmp_path / "a.tif").read(0, 16), cube)


def test_a_saved_array_too_small_to_judge_is_refused_if_it_seems_to_have_its_bands_last(tmp_path):
    tifffile.imwrite(tmp_path / "last.tif", CUBE)
    with pytest.raises(InputError, match="axes=yxb"):
        open_cube(tmp_path / "last.tif")
    tifffile.imwrite(tmp_path / "first.tif", CUBE.transpose(2, 0, 1))
    np.testing.assert_array_equal(open_cube(tmp_path / "first.tif").read(0, 12), CUBE)


@pytest.mark.parametrize(
    ("notes", "curve"),
    [
        ({"cf": 0, "c0": -32768, "c1": 1}, lambda x: x - 32768),
        ({"cf": 1, "c0": 1, "c1": 2, "c2": 0.5}, lambda x: 1 + 2 * x + x**2 / 2),
    ],
)
def test_imagej_calibrates_lengths_and_values(tmp_path, notes, curve):
    stored = np.arange(240, dtype="u2").reshape(2, 4, 5, 6)
    notes = notes | {"axes": "ZCYX", "unit": "\\u00B5m", "spacing": 3}
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, resolution=(2, 4), metadata=notes)
    cube = open_cube(tmp_path / "a.tif")
    assert cube.pixel_size == pytest.approx((0.5e-6, 0.25e-6, 3e-6))
    values = cube.read(0, 5) + (0 if cube.offset is None else cube.offset)
    np.testing.assert_allclose(values, curve(stored[0].transpose(1, 2, 0).astype(float)))


def test_ome_gives_the_chosen_image_its_size_and_wavelengths(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for size, cube in ((9, CUBE[:5, :5]), (250, CUBE)):
            notes = {"PhysicalSizeX": size, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
            notes |= {"axes": "CYX", "Channel": {"EmissionWavelength": NM.tolist()}}
            file.write(cube.transpose(2, 0, 1), metadata=notes)
    assert open_cube(path).pixel_size[:2] == pytest.approx((250e-9, 500e-9))
    assert open_cube(path, variable="stack1").pixel_size.x == pytest.approx(9e-9)
    np.testing.assert_allclose(open_cube(path).axis.nanometers, NM)


@pytest.mark.parametrize(("dots", "unit"), [(300, "inch"), (72 / 2.54, "centimeter")])
def test_a_resolution_for_printing_is_no_pixel_size(tmp_path, dots, unit):
    tifffile.imwrite(tmp_path / "a.tif", CUBE[..., 0], resolution=(dots, dots), resolutionunit=unit)
    assert open_cube(tmp_path / "a.tif").pixel_size is None


def test_a_square_array_whose_values_show_no_order_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.random.default_rng(0).random((12, 12, 30)))
    with pytest.raises(InputError, match=r"input\.axes=yxb"):
        open_cube(tmp_path / "a.tif")
