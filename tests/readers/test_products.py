"""Satellite and airborne products, opened by their file or folder alone."""

import json

import numpy as np
import product_files as files
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from product_files import COLS, GRID, LAT, LON, LONLAT, ROWS, counts

from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import open_cube, open_plane
from somrpm.io.readers.products import joining

OLI = "LC08_L1TP_193023_20220724_20220801_02_T1"
OLI_L2 = OLI.replace("L1TP", "L2SP")


def physical(cube):
    """Read in uneven blocks, the last of which runs past the end."""
    values = np.concatenate([cube.read(start, start + 5) for start in range(0, cube.rows, 5)])
    gain, offset = 1 if cube.gain is None else cube.gain, 0 if cube.offset is None else cube.offset
    return values * gain + offset


def assert_on_grid(cube, transform=GRID):
    assert cube.georeference.crs_name == "EPSG:32633"
    assert_allclose(cube.georeference.transform, transform, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["reflectance", "radiance"])
def test_emit_goes_onto_its_map_grid(tmp_path, monkeypatch, name):
    monkeypatch.setattr(joining, "PIECE_BYTES", 5 * COLS * 6 * 4)
    swath, random = counts(6, dtype="f4"), np.random.default_rng(1)
    col, row = random.integers(0, COLS + 1, (21, 19)), random.integers(1, ROWS + 1, (21, 19))
    col[0] = 0
    cube = open_cube(files.emit(tmp_path / "renamed", swath, col, row * (col > 0), name))
    assert_array_equal(physical(cube), np.where(col[..., None], swath[row - 1, col - 1], -9999))
    assert_array_equal(cube.read_mask(0, 21), col > 0)
    assert (cube.format, cube.bad_bands, set(cube.axis.widths)) == ("EMIT", (2,), {8.5})
    assert cube.georeference.transform == (0.0005, 0, 13, 0, -0.0005, 52)
    assert (cube.georeference.crs_name, cube.read_lonlat) == ("EPSG:4326", None)


@pytest.mark.parametrize("level", ["1", "2B", "2C", "2D"])
def test_prisma_is_joined_in_order_of_wavelength(tmp_path, caplog, level):
    vnir, swir = counts(4), counts(4, 1)
    cube = open_cube(files.prisma(tmp_path / "x.he5", level, vnir, swir))
    both = np.dstack([vnir / 100, swir / 200 - 1])
    assert_allclose(physical(cube), both[..., [3, 2, 6, 1, 5, 4]])
    assert cube.axis.values.tolist() == [400, 700, 950, 970, 1600, 2400]
    assert cube.axis.widths.tolist() == [10, 11, 7, 12, 8, 9]
    assert (cube.bad_bands, cube.nodata, caplog.text) == ((3,), 0, "")
    if level == "2D":
        assert_on_grid(cube)
    else:
        assert_array_equal(cube.read_lonlat(2, 7), LONLAT[2:7])


def test_settings_override_a_product(tmp_path):
    path = files.prisma(tmp_path / "x.he5", "2D", counts(4), counts(4, 1))
    swir = open_cube(path, variable="SWIR_Cube", nodata=7)
    assert (swir.axis.values.tolist(), swir.nodata) == ([950, 1600, 2400], 7)
    assert_on_grid(swir)
    assert open_cube(path, wavelengths=np.arange(500, 506)).axis.values[-1] == 505
    assert open_cube(path, variable="Cube", axes="yx").rows == 6 * ROWS
    assert open_plane(path, "Cube").rows == 6 * ROWS


@pytest.mark.parametrize("name", ["Rrs", "rhos"])
def test_pace_level_2(tmp_path, name):
    packed, data = counts(3, dtype="i2"), f"geophysical_data/{name}"
    datasets = {
        data: packed,
        data + "_unc": packed // 2,
        "sensor_band_parameters/wavelength": np.arange(400, 409),
        "sensor_band_parameters/wavelength_3d": [400, 403, 405],
        "navigation_data/longitude": LON,
        "navigation_data/latitude": np.where(LON == 13, -999, LAT),
    }
    packing = {data + "/scale_factor": 2e-6, data + "/add_offset": 0.05}
    cube = open_cube(files.hdf5(tmp_path / "x.nc", datasets, packing))
    assert_allclose(physical(cube), packed * 2e-6 + 0.05)
    assert cube.axis.values.tolist() == [400, 403, 405]
    assert_array_equal(cube.read_lonlat(0, ROWS), np.where(LON[..., None] == 13, np.nan, LONLAT))


def test_pace_level_1_joins_three_cubes(tmp_path):
    lists = {"blue": [400, 500, 605], "red": [600, 800], "SWIR": [1250, 1248]}
    values = counts(7, dtype="f4")
    datasets = {"geolocation_data/longitude": LON, "geolocation_data/latitude": LAT}
    for (name, nm), part in zip(lists.items(), np.split(values, [3, 5], 2), strict=True):
        datasets[f"observation_data/rhot_{name}"] = part.transpose(2, 0, 1)
        datasets[f"sensor_band_parameters/{name}_wavelength"] = nm
    cube = open_cube(files.hdf5(tmp_path / "x.nc", datasets))
    assert_array_equal(physical(cube), values[..., [0, 1, 3, 2, 4, 6, 5]])
    assert cube.bad_bands == (3,)
    assert_array_equal(cube.read_lonlat(0, ROWS), LONLAT)


@pytest.mark.parametrize("kind", ["GRIDS", "SWATHS"])
def test_tanager(tmp_path, caplog, kind):
    values, top = counts(ROWS, dtype="f4"), f"HDFEOS/{kind}/HYP/"
    data, nm = top + "Data Fields/surface_reflectance", np.linspace(380, 2480, ROWS)
    datasets = {name: values.transpose(2, 0, 1) for name in (data, data + "_uncertainty")}
    attributes = {name + "/wavelengths": nm for name in datasets}
    attributes |= {data + "/fwhm": nm / 100, data + "/good_wavelengths": nm < 2400}
    text = "GROUP=GridStructure\n"
    if kind == "GRIDS":
        text += (
            "\tUpperLeftPointMtrs=(365000.00,5810000.00)\n\tLowerRightMtrs=(365540.00,5809640.00)\n"
        )
        attributes[top + "epsg_code"] = 32633
    else:
        datasets[top + "Geolocation Fields/Longitude"] = LON
        datasets[top + "Geolocation Fields/Latitude"] = LAT
    datasets["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(text)
    cube = open_cube(files.hdf5(tmp_path / "x.h5", datasets, attributes))
    assert_array_equal(physical(cube), values)
    assert_array_equal([cube.axis.values, cube.axis.widths], [nm, nm / 100])
    assert (cube.bad_bands, caplog.text) == ((ROWS - 1,), "")
    if kind == "GRIDS":
        assert_on_grid(cube)
    else:
        assert_array_equal(cube.read_lonlat(0, ROWS), LONLAT)


def test_neon_has_its_band_windows_as_bad_bands(tmp_path):
    top = "SJER/Reflectance/"
    datasets = {
        top + "Reflectance_Data": counts(5, dtype="i2"),
        top + "Metadata/Spectral_Data/Wavelength": [400, 1350, 1600, 1800, 2200],
        top + "Metadata/Coordinate_System/Map_Info": "UTM,  1.000,  1.000,  365000.00,  5810000.0,"
        "  3.0e+001,  3.0e+001,  33,  North,  WGS-84,  units=Meters, 0",
    }
    attributes = {
        top + "Reflectance_Data/Scale_Factor": [1e4],
        top + "Reflectance_Data/Data_Ignore_Value": [-9999.0],
        top + "Band_Window_1_Nanometers": [1340, 1445],
        top + "Band_Window_2_Nanometers": [1790, 1955],
    }
    files.hdf5(tmp_path / "x.h5", datasets, attributes)
    cube = open_cube(tmp_path)
    assert_allclose(physical(cube), counts(5) / 1e4)
    assert (cube.bad_bands, cube.nodata, cube.files) == ((1, 3), -9999, (tmp_path / "x.h5",))
    assert_on_grid(cube)


@pytest.mark.parametrize("ending", [".TIF", "_COG.tiff", ".BSQ", ".BIL", ".BIP", ".JP2"])
def test_enmap_by_its_image_its_xml_or_its_folder(tmp_path, ending):
    xml = files.enmap(tmp_path, {ending: counts(3, dtype="i2")}, [420, 990, 905])
    for path in tmp_path, xml, *tmp_path.glob(f"*IMAGE{ending}"), *tmp_path.glob("*.hdr"):
        cube = open_cube(path)
        assert_allclose(physical(cube), counts(3) * [0.001, 0.002, 0.003] + 0.5)
        assert (cube.axis.values.tolist(), cube.nodata) == ([420, 990, 905], -32768)
        assert xml in cube.files
        assert_on_grid(cube)


@pytest.mark.parametrize("shift", [0, 3])
def test_enmap_level_1b_is_joined_where_both_detectors_saw_the_ground(tmp_path, shift):
    ground = counts(4, shape=(ROWS + shift, COLS))
    ground[..., 2] = ground[..., 1] // 2
    images = {"_VNIR.TIF": ground[:ROWS, :, :2], "_SWIR.TIF": ground[shift:, :, 2:]}
    cube = open_cube(files.enmap(tmp_path, images, [420, 990, 905, 2400]))
    expected = (ground[shift:ROWS] * [0.001, 0.002, 0.003, 0.004] + 0.5)[..., [0, 2, 1, 3]]
    assert_allclose(physical(cube)[shift:], expected)
    if shift:
        assert cube.read_mask(0, ROWS).all(axis=1).tolist() == [False] * 3 + [True] * (ROWS - 3)


def test_enmap_refuses_an_xml_of_other_bands(tmp_path):
    with pytest.raises(InputError, match="describes 2 bands, but the image beside it has 3"):
        open_cube(files.enmap(tmp_path, {".TIF": counts(3)}, [420, 990]))


def stated(sensor, *factors):
    lines = [f"{name}{band} = {value}" for name, value in factors for band in range(1, 12)]
    return ["GROUP = L1_METADATA_FILE", f'SENSOR_ID = "{sensor}"', *lines]


LEVEL_1 = (("REFLECTANCE_MULT_BAND_", "2.0000E-05"), ("REFLECTANCE_ADD_BAND_", "-0.100000"))
LEVEL_2 = (("REFLECTANCE_MULT_BAND_", "2.75e-05"), ("REFLECTANCE_ADD_BAND_", -0.2), *LEVEL_1)
RADIANCE = (("RADIANCE_MULT_BAND_", 0.671), ("RADIANCE_ADD_BAND_", -2.19))
RANGE = (("LMAX_BAND", 507), ("LMIN_BAND", -1), ("QCALMAX_BAND", 255), ("QCALMIN_BAND", 1))
SEVEN, TM = range(1, 8), [1, 2, 3, 4, 5, 7]


@pytest.mark.parametrize(
    ("name", "written", "mtl", "lines", "bands", "scale", "first"),
    [
        (OLI + "_B{}.TIF", range(1, 12), OLI + "_MTL.txt", stated("OLI_TIRS", *RADIANCE, *LEVEL_1),
         [1, 2, 3, 4, 5, 9, 6, 7], (2e-5, -0.1), 443),
        (OLI_L2 + "_SR_B{}.TIF", SEVEN, OLI_L2 + "_MTL.txt", stated("OLI_TIRS", *LEVEL_2),
         SEVEN, (2.75e-5, -0.2), 443),
        (OLI_L2 + "_SR_B{}.TIF", [2, 3, 4], None, (), [2, 3, 4], (2.75e-5, -0.2), 482),
        (OLI + "_sr_band{}.tif", SEVEN, OLI + "_MTL.txt", stated("OLI_TIRS", *LEVEL_1),
         SEVEN, (1e-4, 0), 443),
        ("LT52240631988227CUB02_B{}.TIF", SEVEN, "LT52240631988227CUB02_MTL.txt",
         stated("TM", *RADIANCE), TM, (0.671, -2.19), 485),
        ("L71092085_08520100315_B{}0.TIF", SEVEN, "L71092085_08520100315_MTL.txt",
         stated("ETM+", *RANGE), TM, (2.0, -3.0), 485),
        ("town_b{}_clip.tif", SEVEN, "notes.txt", stated("TM", *RADIANCE), TM, (0.671, -2.19), 485),
    ],
)  # fmt: skip
def test_landsat(tmp_path, name, written, mtl, lines, bands, scale, first):
    files.landsat(tmp_path, name, written, mtl, lines)
    for other in "_QA_PIXEL.TIF", "_ST_B10.TIF":
        files.raster(tmp_path / (OLI_L2 + other), counts(1))
    for path in {tmp_path, tmp_path / (mtl or "")}:
        cube = open_cube(path)
        assert_allclose(physical(cube), counts(12)[..., bands] * scale[0] + scale[1])
        assert (cube.band_names, cube.axis.values[0]) == (tuple(f"B{n}" for n in bands), first)
        assert len(cube.files) == len(bands) + bool(mtl)
        assert_on_grid(cube)


def test_fill_in_one_band_file_leaves_the_pixel_out(tmp_path):
    ragged = counts(1)
    ragged[:, :2] = 0
    files.raster(files.landsat(tmp_path, OLI + "_B{}.TIF", [1, 2]) / f"{OLI}_B3.TIF", ragged)
    assert_array_equal(open_cube(tmp_path).read_mask(0, ROWS), ragged[..., 0] > 0)
    assert open_cube(tmp_path, nodata=False).read_mask is None


def sentinel_values(bands):
    planes = []
    for band in bands:
        meters = files.SENTINEL_METERS[band]
        planes.append(
            files.sentinel_band(band, meters).repeat(meters // 10, 0).repeat(meters // 10, 1)
        )
    return np.dstack(planes)


@pytest.mark.parametrize(
    ("level", "offset", "named"),
    [("1C", -1000, "*/GRANULE/*/IMG_DATA"), ("2A", -1000, "*.SAFE"), ("1C", 0, "*/*.xml")],
)
def test_sentinel_2_safe(tmp_path, level, offset, named):
    files.safe(tmp_path, level, offset)
    numbers = [n for n in range(13) if level == "1C" or n != 10]
    bands = [list(files.SENTINEL_METERS)[n] for n in numbers]
    expected = (sentinel_values(bands) + bool(offset) * (offset - np.array(numbers))) / 1e4
    cube = open_cube(next(tmp_path.glob(named)))
    assert_allclose(physical(cube), expected)
    assert cube.band_names[7:10] == ("B8", "B8A", "B9")
    assert_on_grid(cube, (10, *GRID[1:4], -10, GRID[5]))


def test_sentinel_2_as_a_flat_folder(tmp_path):
    bands = ["02", "08", "8A", "11"]
    for band in bands:
        meters = files.SENTINEL_METERS[band]
        files.raster(tmp_path / f"B{band}.tif", files.sentinel_band(band, meters), meters)
    (tmp_path / "._B03.tif").write_bytes(b"\0\5")
    cube = open_cube(tmp_path)
    assert_allclose(physical(cube), sentinel_values(bands) / 1e4)
    assert cube.axis.values.tolist() == [492, 833, 865, 1614]
    with pytest.raises(ConfigError, match=r"input\.axes does not apply"):
        open_cube(tmp_path, axes="byx")
    files.raster(tmp_path / "B03.tif", counts(1), 10, left=0)
    with pytest.raises(InputError, match="does not cover the same ground"):
        open_cube(tmp_path)


def test_band_files_of_another_sensor_are_stacked_by_number(tmp_path):
    cube = open_cube(files.landsat(tmp_path, "drone_B{}.tif", [1, 2, 10]))
    assert_array_equal(physical(cube), counts(12)[..., [1, 2, 10]])
    assert cube.axis is None


def test_cubes_that_are_named_like_bands_stay_cubes(tmp_path):
    wells = [files.raster(tmp_path / f"plate_B{n}.tif", counts(3)) for n in (1, 2)]
    assert open_cube(wells[0]).bands == 3
    with pytest.raises(InputError, match="more than one band"):
        open_cube(tmp_path)


def test_a_folder_of_several_scenes_needs_one_named(tmp_path):
    for scene, bands in (OLI, [1, 2]), (OLI.replace("0724", "0809"), [1, 2, 3]):
        files.landsat(tmp_path, scene + "_B{}.TIF", bands, scene + "_MTL.txt", stated("OLI"))
    with pytest.raises(InputError, match=f"holds 2 products .{OLI}_MTL.txt"):
        open_cube(tmp_path)
    with pytest.raises(InputError, match=f"Name .*{OLI}_MTL.txt to read"):
        open_cube(tmp_path / f"{OLI}_B1.TIF")
    assert open_cube(tmp_path / f"{OLI}_MTL.txt").bands == 2
    assert open_plane(tmp_path / f"{OLI}_B1.TIF").rows == ROWS
    for path in tmp_path.glob(f"{OLI}_B*"):
        path.unlink()
    with pytest.raises(InputError, match="images that are not beside it"):
        open_cube(tmp_path / f"{OLI}_MTL.txt")


def test_the_commands_take_a_folder_and_refuse_its_band_files(tmp_path, somrpm, run, monkeypatch):
    name, lines = "LT52240631988227CUB02_", stated("TM", *RADIANCE)
    scene = files.landsat(tmp_path / "scene", name + "B{}.TIF", SEVEN, name + "MTL.txt", lines)
    refused = somrpm("train", *scene.glob("*_B?.TIF"), "-o", tmp_path / "model.npz")
    assert refused.exit_code == 3
    assert f"Name {scene} to read" in " ".join(refused.stderr.split())
    monkeypatch.chdir(tmp_path)
    folder = run(scene.relative_to(tmp_path))
    assert json.loads((folder / "metrics.json").read_text())["cube"]["path"] == str(scene)
    assert somrpm("cluster", folder, "-k", 2, "-o", tmp_path / "classes").exit_code == 0
    files.raster(scene / f"{name}B7.TIF", counts(1))
    assert somrpm("cluster", folder, "-k", 2, "-o", tmp_path / "classes").exit_code == 3


@pytest.mark.parametrize("numbers", [range(90, 108), range(450, 2250, 100)])
def test_many_band_files_are_stacked_in_order_of_number(tmp_path, numbers):
    values = counts(18)
    for at, number in enumerate(numbers):
        files.raster(tmp_path / f"scene_B{number:03}.tif", values[..., at : at + 1])
    assert_array_equal(physical(open_cube(tmp_path)), values)
