"""Control points, RPCs, swaths and pixel sizes reach the rasters, where GDAL finds them."""

import ctypes
from dataclasses import replace

import cubes
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import Affine, GCPTransformer, RPCTransformer
from rasterio.warp import transform

from somrpm.cube import ControlPoints, Georeference, Location, PixelSize
from somrpm.io.readers import open_cube
from somrpm.io.writers import write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

CUBE = cubes.materials(31, 40, 8).transpose(2, 0, 1)
FORMATS = [("geotiff", ".tif"), ("envi", ".img")]
GRID = Affine(10, 2, 5e5, 1, -10, 4e6)


class Handle(ctypes.c_void_p):
    """ctypes turns a plain pointer into an integer, and leaves this one whole."""


def saved(path, values=CUBE, **place):
    with rasterio.open(
        path, "w", "GTiff", 40, 31, len(values), dtype=values.dtype, **place
    ) as file:
        file.write(values)
    return path


def write(path, location, depth=1):
    read = lambda z, start, stop: np.ones((stop - start, 6, 2))  # noqa: E731
    write_raster(path, read, (depth, 5, 6, 2), "u1", location=location)
    return path


def gdalwarp(source, target, *words):
    """Run the command's own code, since rasterio's warping prefers control points."""
    gdal = ctypes.CDLL(rasterio._base.__file__)
    gdal.GDALOpen.restype = gdal.GDALWarp.restype = gdal.GDALWarpAppOptionsNew.restype = Handle
    target.unlink(missing_ok=True)
    with rasterio.Env():
        words = (ctypes.c_char_p * (len(words) + 1))(*(str(word).encode() for word in words))
        options, dataset = gdal.GDALWarpAppOptionsNew(words, None), gdal.GDALOpen(bytes(source), 0)
        gdal.GDALClose(gdal.GDALWarp(bytes(target), None, 1, ctypes.byref(dataset), options, None))
        gdal.GDALClose(dataset)
    return tifffile.imread(target).item()


def degrees(col, row, west=10):
    return (west + col / 100 + row / 500 + 180) % 360 - 180, 50 - row / 100 + col / 400


@pytest.mark.parametrize(("form", "suffix"), FORMATS)
def test_control_points_and_rpcs_follow_binning(run, tmp_path, form, suffix):
    gcps = [GroundControlPoint(row, col, *GRID @ (col, row)) for row in (0, 31) for col in (0, 40)]
    one, lon, lat = np.eye(20)[:3].tolist()
    rpcs = RPC(0, 100, 50, 0.1, one, lat, 15, 16, 10, 0.1, one, lon, 20, 21)
    path = saved(tmp_path / "a.tif", gcps=gcps, crs="EPSG:32633", rpcs=rpcs)
    with rasterio.open(run(path, {"input.bin": 3, "output.format": form}) / f"bmu{suffix}") as file:
        (points, crs), binned = file.gcps, file.rpcs
        again = open_cube(file.name)
    assert len(points) == 4
    for point in points:
        found = transform(crs or "EPSG:4326", "EPSG:32633", [point.x], [point.y])
        assert np.ravel(found) == pytest.approx(GRID @ (3 * point.col, 3 * point.row), abs=1e-3)
    with RPCTransformer(rpcs) as before, RPCTransformer(binned) as after:
        fine, coarse = (each.rowcol(10.02, 50.03, op=float) for each in (before, after))
    assert np.divide(fine, 3) == pytest.approx(coarse)
    assert [each[:2] for each in again.gcps.points] == [(p.col, p.row) for p in points]
    assert again.rpcs.offsets[:2] == pytest.approx((binned.line_off, binned.samp_off))


@pytest.mark.parametrize(("west", "bin"), [(10, 1), (179.8003, 2), (179.8003, 3)])
def test_a_swath_gives_control_points_and_whole_arrays(run, somrpm, tmp_path, west, bin):
    lonlat = np.array(degrees(*np.meshgrid(np.arange(40) + 0.5, np.arange(31) + 0.5), west))
    lonlat[:, :2], lonlat[:, :, :3] = -9999, np.nan
    arrays = saved(tmp_path / "arrays.tif", lonlat)
    with rasterio.open(path := saved(tmp_path / "a.tif"), "r+") as file:
        file.update_tags(ns="GEOLOCATION", X_DATASET=arrays, Y_DATASET=arrays, X_BAND=1, Y_BAND=2)
    folder = run(path, {"input.bin": bin})
    with rasterio.open(folder / "lonlat.tif") as file:
        found = file.read(masked=True)
    rows, cols = (np.indices(found.shape[1:]) + 0.5) * bin
    assert found.mask[:, 0].all()
    np.testing.assert_allclose(
        found[:, 3:, 3:].data, np.array(degrees(cols, rows, west))[:, 3:, 3:]
    )

    lon, lat = degrees(20.5, 14.5, west)
    with rasterio.open(folder / "distance.tif") as file:
        with GCPTransformer(file.gcps[0]) as fit:
            assert fit.xy(14.5 / bin, 20.5 / bin, offset="ul") == pytest.approx((lon % 360, lat))
        wanted = file.read(1)[5, 8]
    for share in (0.15, 0.85):  # both in one pixel, unless centers were taken for corners
        lon, lat = degrees((8 + share) * bin, (5 + share) * bin, west)
        for way in (["-geoloc"], ["-geoloc", "-to", f"GEOLOC_ARRAY={folder}/lonlat.tif"]):
            spot = ["-te", lon, lat, lon + 1e-5, lat + 1e-5, "-ts", 1, 1, "-t_srs", "EPSG:4326"]
            assert gdalwarp(folder / "distance.tif", tmp_path / "map.tif", *way, *spot) == wanted

    somrpm("reduce", path, "--method", "pca", "-o", tmp_path / "b.tif", "--set", "output.png=false")
    assert open_cube(tmp_path / "b.tif").read_lonlat(9, 10) == pytest.approx(
        np.nan_to_num(lonlat.transpose(1, 2, 0)[9:10], nan=-9999)
    )


def test_control_points_around_a_pole_are_polar():
    x, y = np.meshgrid(np.arange(-20, 20) + 0.5, np.arange(-15, 16) + 0.5)
    lonlat = np.transpose(transform("EPSG:3031", "EPSG:4326", 1e3 * x.ravel(), 1e3 * y.ravel()))
    cube = replace(
        open_cube(CUBE, axes="byx"), read_lonlat=lambda a, b: lonlat.reshape(31, 40, 2)[a:b]
    )
    points = np.array(cube.location().gcps.points)
    np.testing.assert_allclose(points[:, 2:4], 1e3 * (points[:, :2] - (20, 15)), atol=1e-3)


@pytest.mark.parametrize("suffix", [".tif", ".img"])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_pixel_size_is_read_back(tmp_path, suffix, depth):
    size = PixelSize(2.5e-9, 4e-5, 3e-6 if depth > 1 and suffix == ".tif" else None)
    path = write(tmp_path / f"a{suffix}", Location(pixel_size=size), depth)
    found = open_cube(path).pixel_size
    np.testing.assert_allclose(np.array(found, float), np.array(size, float))
    if suffix == ".tif":
        with tifffile.TiffFile(path) as file:
            per_meter = np.multiply(file.pages.first.resolution, 100 if depth == 1 else 1e6)
        np.testing.assert_allclose(1 / per_meter, size[:2])


@pytest.mark.parametrize(
    "system",
    [
        "+proj=utm +zone=33 +ellps=intl +towgs84=-87,-98,-121",
        "+proj=geos +h=35786023 +lon_0=-75 +sweep=x +ellps=GRS80",
    ],
)
def test_envi_keeps_a_custom_system_and_a_half_turn(tmp_path, system):
    grid = Affine(10, 0, 5e5, 0, -10, 4e6) @ Affine.rotation(179.99999999999997)
    place = Georeference(CRS.from_proj4(system).to_wkt(), tuple(grid)[:6])
    with rasterio.open(path := write(tmp_path / "a.img", Location(place))) as file:
        found = open_cube(path).georeference
        for crs, affine in ((file.crs, tuple(file.transform)[:6]), (found.crs, found.transform)):
            assert affine == pytest.approx(place.transform, abs=1e-9)
            here, there = (transform(each, "EPSG:4326", [5e5], [4e6]) for each in (crs, system))
            np.testing.assert_allclose(here, there, rtol=1e-10)


def test_a_place_that_cannot_be_carried_is_named_once(tmp_path, caplog):
    location = Location(gcps=ControlPoints(None, ((0, 0, 1, 2, 0), (4, 4, 9, 8, 0))))
    assert open_cube(write(tmp_path / "a.tif", location)).gcps == location.gcps
    write(tmp_path / "b.img", location), write(tmp_path / "c.img", location)
    assert caplog.text.count("ENVI cannot hold control points") == 1
