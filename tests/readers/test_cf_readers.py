"""netCDF, Zarr, HDF5 and xarray by the CF rules. netCDF4-python is the reference for values."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import make_archive

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from pyproj import CRS, Transformer

from somrpm.errors import InputError
from somrpm.io.readers import open_cube

pytestmark = pytest.mark.filterwarnings("ignore")

CUBE = np.random.default_rng(0).integers(1, 200, (6, 8, 5)).astype("i2")
NM = np.linspace(400, 800, 5)
X, Y = 365_015 + 30.0 * np.arange(8), 5_809_985 - 30.0 * np.arange(6)
GRID, UTM = (30, 0, 365_000, 0, -30, 5_810_000), CRS.from_epsg(32633)
FORMATS = ["NETCDF3_CLASSIC", "NETCDF4"]


def scene(x=X, y=Y, unit="m", mapping=None):
    places = {
        "y": ("y", y, {"units": unit}),
        "x": ("x", x, {"units": unit}),
        "band": ("band", NM / 1000, {"units": "um"}),
        "crs": ((), 0, mapping or {"crs_wkt": UTM.to_wkt()}),
    }
    return xr.DataArray(CUBE, places, ("y", "x", "band"), "cube", {"grid_mapping": "crs"})


def physical(cube):
    stored = cube.read(0, cube.lines)
    values = np.where(stored == cube.nodata, np.nan, stored)
    values = values if cube.gain is None else values * cube.gain
    return values if cube.offset is None else values + cube.offset


@pytest.fixture(params=["NETCDF3_64BIT", "NETCDF4", 2, 3])
def saved(request, tmp_path):
    """Save xarray's data in each format, and open that."""

    def save(data, **settings):
        if isinstance(request.param, str):
            data.to_netcdf(tmp_path / "x", format=request.param, engine="netcdf4")
        else:
            data.to_zarr(tmp_path / "x", zarr_format=request.param, mode="w")
        return open_cube(tmp_path / "x", **settings)

    return save


def from_netcdf(data, folder):
    data.to_netcdf(folder / "x.nc")
    return open_cube(folder / "x.nc")


def test_a_grid_comes_north_up_and_west_to_east_with_its_axis(saved):
    turned = scene().transpose("x", "band", "y")[::-1, :, ::-1].expand_dims(["time", "run"])
    cube = saved(turned)
    np.testing.assert_array_equal(cube.read(1, 4), CUBE[1:4])
    assert (cube.georeference.crs_name, cube.georeference.transform) == ("EPSG:32633", GRID)
    np.testing.assert_allclose(cube.axis.values, NM)


@pytest.mark.parametrize(
    ("name", "values", "first"),
    [
        ("time", np.datetime64("2020-01-30", "ns") + np.arange(5).astype("m8[D]"), "2020-01-30"),
        ("band", ["red", "green", "blue", "nir", "swir"], "red"),
    ],
)
def test_dates_and_words_name_the_bands(saved, name, values, first):
    data = xr.DataArray(CUBE.T, {name: values}, (name, "x", "y"), "cube")
    for cube in saved(data), open_cube(data):
        assert (cube.band_names[0], cube.axis, cube.georeference) == (first, None, None)
        np.testing.assert_array_equal(cube.read(0, 6), CUBE)


def test_xarrays_packing_is_undone(saved):
    data = scene().where(CUBE > 20) / 100
    data.attrs["valid_range"] = [0.0, 2.0]  # left in physical units
    data.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 1.0, "_FillValue": -999}
    np.testing.assert_allclose(physical(saved(data)), data, atol=1e-6)
    data.encoding = {"_FillValue": -5.0}
    np.testing.assert_allclose(physical(saved(data)), data)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("code", "attributes"),
    [
        ("f4", {}),
        ("i2", {}),
        ("i1", {}),
        ("i1", {"_Unsigned": "true"}),
        ("i2", {"missing_value": np.int16([7, 9]), "scale_factor": 0.5}),
        ("i2", {"_FillValue": np.int16(-1), "missing_value": np.int16(7), "add_offset": 3.0}),
        ("i2", {"valid_range": np.int16([0, 50]), "scale_factor": 0.01}),
        ("f4", {"valid_min": np.float32(7), "_FillValue": np.float32("nan")}),
        ("i4", {"valid_max": np.int32(50)}),
        ("i2", {"valid_min": 0.5}),
        ("i1", {"_Unsigned": "true", "_FillValue": np.int8(-1), "valid_range": np.int8([9, -6])}),
        ("i2", {"_Unsigned": "true", "scale_factor": 2.0}),
    ],
)
def test_values_are_those_of_netcdf4_python(tmp_path, form, code, attributes):
    path, values = tmp_path / "x.nc", np.arange(-120, 120).reshape(CUBE.shape).astype(code)
    values[0, 0] = netCDF4.default_fillvals[code]
    attributes = dict(attributes)
    with netCDF4.Dataset(path, "w", format=form) as file:
        names = [file.createDimension(*each) for each in zip("yxc", CUBE.shape, strict=True)]
        data = file.createVariable("v", code, names, fill_value=attributes.pop("_FillValue", None))
        data[:] = values
        data.setncatts(attributes)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    np.testing.assert_array_equal(physical(open_cube(path)), expected)
    assert np.isfinite(physical(open_cube(path, nodata=False))).all()


def test_a_data_array_keeps_its_rows_and_its_packed_range(tmp_path):
    data = scene()[::-1].assign_attrs(scale_factor=0.01, valid_range=np.int16([50, 150]))
    data.to_netcdf(tmp_path / "x.nc")
    expected = np.where((CUBE >= 50) & (CUBE <= 150), CUBE * 0.01, np.nan)[::-1]
    for unpack in (True, False):
        cube = open_cube(xr.load_dataarray(tmp_path / "x.nc", mask_and_scale=unpack))
        np.testing.assert_allclose(physical(cube), expected)
        assert cube.georeference.transform == (30, 0, 365_000, 0, 30, 5_809_820)


def test_a_crs_of_parameters_in_kilometers(tmp_path):
    mapping = {key: value for key, value in UTM.to_cf().items() if "name" not in key}
    del mapping["crs_wkt"]
    mapping |= {"grid_mapping_name": "transverse_mercator", "false_easting": 500.0}
    place = from_netcdf(scene(X / 1000, Y / 1000, "km", mapping), tmp_path).georeference
    np.testing.assert_allclose(place.transform, GRID)
    moved = Transformer.from_crs(place.crs, UTM).transform(X[0], Y[0])
    np.testing.assert_allclose(moved, (X[0], Y[0]), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("lon", "west", "shift"),
    [
        (np.arange(8) + 250.5, -110, 0),
        (np.arange(8) * 45 + 22.5, -180, 4),
        ((np.arange(8) + 356.5) % 360, -4, 0),
        (np.arange(8) + 176.5, 176, 0),
    ],
)
def test_longitudes_from_0_to_360(tmp_path, lon, west, shift):
    places = {"lat": np.float32(50.05 - np.arange(6) / 10), "lon": lon}
    cube = from_netcdf(xr.DataArray(CUBE, places, ("lat", "lon", "band"), "v"), tmp_path)
    assert cube.georeference.crs_name == "EPSG:4326"
    np.testing.assert_allclose(cube.georeference.transform[2::3], (west, 50.1), atol=1e-4)
    np.testing.assert_array_equal(cube.read(0, 6), np.roll(CUBE, shift, 1))


def test_uneven_coordinates_and_swaths_give_degrees(tmp_path):
    x = X + np.arange(8) ** 3
    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(*np.meshgrid(x, Y))
    places = {"longitude": (("j", "i"), lon.T), "latitude": (("j", "i"), lat.T)}
    for data in scene(x), xr.DataArray(CUBE, places, ("i", "j", "band"), "v"):
        cube = from_netcdf(data, tmp_path)
        assert cube.georeference is None
        np.testing.assert_allclose(cube.read_lonlat(2, 5), np.dstack([lon, lat])[2:5])


def test_a_place_that_cannot_be_carried_is_reported(tmp_path, caplog):
    from_netcdf(scene(mapping={"grid_mapping_name": "unheard_of"}), tmp_path)
    assert "no coordinate system" in caplog.text


def test_a_microscopes_stage_is_no_map(tmp_path):
    data = (
        scene(np.arange(8) * 2.0, np.arange(6) * 3.0, "um").drop_vars("crs").drop_attrs(deep=False)
    )
    cube = from_netcdf(data, tmp_path)
    assert cube.georeference is None
    assert cube.pixel_size[:2] == pytest.approx((2e-6, 3e-6))
    np.testing.assert_array_equal(cube.read(0, 6), CUBE)


def test_an_uncertainty_is_no_rival_but_another_cube_is(tmp_path):
    data = xr.Dataset({"Rrs_unc": scene() + 1, "Rrs": scene()})
    np.testing.assert_array_equal(from_netcdf(data, tmp_path).read(0, 6), CUBE)
    with pytest.raises(InputError, match=r"input\.variable"):
        from_netcdf(data.rename(Rrs_unc="radiance"), tmp_path)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_classic_netcdf_on_many_threads_and_cut_short(tmp_path, form):
    scene().to_netcdf(path := tmp_path / "x.nc", format=form, engine="netcdf4")
    cube = open_cube(path)
    with ThreadPoolExecutor(4) as pool:
        assert all((each == CUBE).all() for each in pool.map(cube.read, [0] * 40, [6] * 40))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="truncated"):
        open_cube(path)


def test_zarr_zipped_bare_or_named_by_its_array(tmp_path):
    xr.Dataset({"a": scene() + 1, "b": scene()}).to_zarr(tmp_path / "x.zarr")
    zarr.save_array(tmp_path / "bare", CUBE, zarr_format=2)
    archive = Path(make_archive(tmp_path / "x", "zip", tmp_path, "x.zarr"))
    placed = open_cube(archive, variable="b"), open_cube(tmp_path / "x.zarr" / "b")
    assert {cube.georeference.transform for cube in placed} == {GRID}
    for cube in (*placed, open_cube(tmp_path / "bare")):
        np.testing.assert_array_equal(physical(cube), CUBE)
    assert [cube.files for cube in placed] == [(archive,), (tmp_path / "x.zarr",)]


def test_zarr_never_unpickles(tmp_path):
    zarr.save_array(tmp_path, CUBE, zarr_format=2)
    description = json.loads((tmp_path / ".zarray").read_text())
    (tmp_path / "0.0.0").write_bytes(pickle.dumps(CUBE))
    for key, codec in ("filters", [{"id": "pickle"}]), ("compressor", {"id": "pickle"}):
        (tmp_path / ".zarray").write_text(
            json.dumps(description | {"compressor": None, key: codec})
        )
        with pytest.raises(InputError, match="'pickle'"):
            open_cube(tmp_path).read(0, 1)


def test_numbered_images_are_the_bands_of_one_cube(tmp_path):
    nm = 412, 443, 865, 1020, 1610
    images = {f"Rrs_{each}": scene().isel(band=at, drop=True) for at, each in enumerate(nm)}
    cube = from_netcdf(xr.Dataset(dict(sorted(images.items()))), tmp_path)
    np.testing.assert_array_equal(cube.read(0, 6), CUBE)
    assert (tuple(cube.axis.values), cube.georeference.transform) == (nm, GRID)


def test_five_labeled_dimensions_with_a_scale_in_meters(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["image"], file["scale"] = CUBE.T[None, :, None], NM * 1e-9
        file["scale"].attrs["UNIT"] = "m"
        file["image"].dims[1].attach_scale(file["scale"])
        for dimension, label in zip(file["image"].dims, "TCZXY", strict=True):
            dimension.label = label
    cube = open_cube(tmp_path / "x.h5")
    np.testing.assert_array_equal(cube.read(0, 6), CUBE)
    np.testing.assert_allclose(cube.axis.values, NM)


def test_hdf5_links(tmp_path):
    scene().transpose("band", ...).to_netcdf(other := tmp_path / "other.nc")
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("other.nc", "/cube")
        file["alias"], file["entry/up"] = h5py.SoftLink("/entry/data"), h5py.SoftLink("/")
        file["loop"], file["entry/again"] = h5py.SoftLink("/loop"), file["entry"]
    for variable in (None, "alias", "entry/up/entry/data"):
        cube = open_cube(path, variable=variable)
        np.testing.assert_array_equal(cube.read(0, 6), CUBE)
        np.testing.assert_allclose(cube.axis.values, NM)
        assert set(cube.files) == {path, other}
    other.unlink()
    with pytest.raises(InputError, match=r"link to other\.nc"):
        open_cube(path)


def test_a_virtual_dataset_needs_all_its_parts(tmp_path):
    layout = h5py.VirtualLayout(CUBE.shape, CUBE.dtype)
    for name, rows in ("a.h5", slice(3)), ("b.h5", slice(3, 6)):
        with h5py.File(tmp_path / name, "w") as file:
            file["part"] = CUBE[rows]
        layout[rows] = h5py.VirtualSource(name, "part", (3, 8, 5))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("cube", layout)
    cube = open_cube(tmp_path / "x.h5")
    np.testing.assert_array_equal(cube.read(0, 6), CUBE)
    assert set(cube.files) == set(tmp_path.iterdir())
    h5py.File(tmp_path / "b.h5", "w").close()
    with pytest.raises(InputError, match=r"b\.h5"):
        open_cube(tmp_path / "x.h5")


def test_a_large_classic_array_is_read_once(tmp_path):
    values = np.random.default_rng(0).integers(1, 999, (9, 250, 260), "i2")
    data = xr.DataArray(values, dims=("band", "y", "x"), name="cube")
    data.to_netcdf(tmp_path / "cube.nc", format="NETCDF3_CLASSIC")
    cube = open_cube(tmp_path / "cube.nc")
    assert cube.decoded
    np.testing.assert_array_equal(cube.read(3, 250), values[:, 3:].transpose(1, 2, 0))
