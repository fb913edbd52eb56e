"""Areas and polygons of class rasters, against geodesic areas and by burning them back."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely

from somrpm._runtime.scratch import Scratch
from somrpm.analysis.areas import class_areas
from somrpm.cube import ControlPoints, Georeference, Location, PixelSize
from somrpm.io import ground
from somrpm.io.rasterize import burn
from somrpm.io.readers import open_cube
from somrpm.io.readers.shapes import read_shapes
from somrpm.io.writers import polygons

ROWS, COLS = 18, 10
CLASSES = np.random.default_rng(0).choice(4, (1, ROWS, COLS), p=[0.1, 0.6, 0.2, 0.1])
LEGEND = {3: ("=1+1", (255, 0, 16)), 1: ("Grünland", (0, 0, 0)), 2: (None, None)}
GRIDS = {
    "feet": ("EPSG:2227", (10, 0, 6e6, 0, -10, 2e6)),
    "web": ("EPSG:3857", (3000, 0, 4e5, 0, -3000, 84e5)),
    "degrees": ("EPSG:4326", (0.5, 0, 10, 0, -0.5, 70)),
    "grads": ("EPSG:4807", (0.01, 0, 1, 0, -0.01, 50)),
    "polar": ("EPSG:3413", (1e3, 0, -5e3, 0, -1e3, 9e3)),
    "custom": ("+proj=laea +lat_0=47.3 +lon_0=8.1 +ellps=GRS80", (20, 5, 0, 5, -20, 0)),
}


def on_grid(crs, transform):
    crs = pyproj.CRS(crs)
    to_angles = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform
    scale = np.degrees(crs.geodetic_crs.axis_info[0].unit_conversion_factor)

    def degrees(col, row):
        return scale * np.array(to_angles(*np.reshape(transform, (2, 3)) @ [col, row, 1]))

    return Location(Georeference(crs.to_wkt(), transform)), degrees


def swath(west, bin=1, holes=()):
    def degrees(col, row):
        return west + col / 100 + row / 500 + col**2 / 1e4, 50 - row / 100 + col / 400

    lonlat = np.stack(degrees(*np.mgrid[: ROWS * bin, : COLS * bin][::-1] + 0.5), axis=-1)
    for where in holes:
        lonlat[where] = -9999
    cube = open_cube(np.zeros((ROWS * bin, COLS * bin, 3)))
    cube = replace(cube, read_lonlat=lambda start, stop: lonlat[start:stop])
    return cube.location(bin), lambda col, row: degrees(col * bin, row * bin)


def by_control_points():
    place, degrees = on_grid(*GRIDS["custom"])
    matrix = np.reshape(place.georeference.transform, (2, 3))
    points = [(c, r, *matrix @ [c, r, 1], 0) for c in (0, COLS) for r in (0, ROWS)]
    return Location(gcps=ControlPoints(place.georeference.crs, tuple(points))), degrees


PLACES = {name: lambda grid=grid: on_grid(*grid) for name, grid in GRIDS.items()} | {
    "swath": lambda: swath(10),
    "binned swath": lambda: swath(10, 2),
    "antimeridian": lambda: swath(179.95),
    "control points": by_control_points,
}


def measured(location, classes=CLASSES):
    return class_areas(lambda z, start, stop: classes[z, start:stop], classes.shape, location, 4)


def written(path, location, classes=CLASSES):
    read = lambda z, start, stop: classes[z, start:stop]  # noqa: E731
    polygons.write_polygons(path, read, classes.shape, location=location, legend=LEGEND)
    return read_shapes(path)


def burnt(shapes, location):
    plane = burn(shapes, location, ROWS, COLS, Scratch())
    return np.append(0, shapes.fields["class"])[plane.read(0, ROWS)[..., 0]]


@pytest.mark.parametrize("name", PLACES)
def test_areas_are_true_and_polygons_burn_back(name, tmp_path, monkeypatch):
    monkeypatch.setattr(ground, "STRIP_PIXELS", 1)
    location, degrees = PLACES[name]()
    truth, globe = np.zeros(4), pyproj.Geod(ellps="WGS84")
    for row, col in np.ndindex(ROWS, COLS):
        ring = [degrees(col + x, row + y) for x, y in ((0, 0), (0, 1), (1, 1), (1, 0))]
        truth[CLASSES[0, row, col]] += abs(globe.polygon_area_perimeter(*np.transpose(ring))[0])
    np.testing.assert_allclose(measured(location).area, truth, 2e-3)

    shapes = written(tmp_path / "classes.gpkg", location)
    assert shapely.is_valid(shapes.geometries).all()
    np.testing.assert_array_equal(burnt(shapes, location), CLASSES[0])
    areas = np.bincount(shapes.fields["class"], shapes.fields["area_m2"])
    np.testing.assert_allclose(areas[1:], truth[1:], 2e-3)
    if location.georeference:
        assert pyproj.CRS(shapes.crs).equals(location.georeference.crs, ignore_axis_order=True)


@pytest.mark.parametrize(
    ("location", "each"),
    [
        (on_grid("EPSG:32633", (30, 0, 4e5, 0, -30, 58e5))[0], 900),
        (on_grid("EPSG:32633+5773", (30, 0, 4e5, 0, -30, 58e5))[0], 900),
        (Location(pixel_size=PixelSize(2e-5, 5e-5)), 1e-9),
        (Location(Georeference(None, (30, 0, 0, 0, -30, 0))), np.nan),
        (Location(), np.nan),
    ],
)
def test_equal_pixels(location, each):
    areas = measured(location)
    np.testing.assert_allclose(areas.area, each * np.bincount(CLASSES.ravel()), 1e-12)
    assert list(areas.columns(1)) == ["area_m2"]


def test_a_volume_has_polygons_in_each_slice(tmp_path):
    location, classes = Location(pixel_size=PixelSize(2, 3, 5)), CLASSES.reshape(3, -1, COLS)
    count = np.count_nonzero(classes == 2)
    assert measured(location, classes).columns(2) == {"area_m2": 6 * count, "volume_m3": 30 * count}
    fields = written(tmp_path / "classes.gpkg", location, classes).fields
    assert (np.bincount(fields["slice"], fields["pixels"]) == (classes > 0).sum((1, 2))).all()


@pytest.mark.parametrize(
    "folder", ["a!b", *["zip:", "\udcff"] * (sys.platform == "linux")], ids=ascii
)
def test_strips_and_batches_give_the_same_bytes_each_time(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(ground, "STRIP_PIXELS", 1)
    monkeypatch.setattr(polygons, "MOST_BENDS", 20)
    monkeypatch.setattr(polygons, "FEATURES_AT_ONCE", 16)
    monkeypatch.chdir(tmp_path)
    Path(folder).mkdir()
    paths = Path("classes.gpkg"), Path(folder, "classes.gpkg")
    shapes, _ = (written(path, Location()) for path in paths)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    np.testing.assert_array_equal(burnt(shapes, Location()), CLASSES[0])
    assert (shapely.area(shapes.geometries) == shapes.fields["pixels"]).all()
    assert np.isnan(shapes.fields["area_m2"]).all()
    assert set(zip(*(shapes.fields[key] for key in ("class", "name", "color")), strict=True)) == {
        (1, "Grünland", "#000000"), (2, None, None), (3, "=1+1", "#ff0010"),
    }  # fmt: skip


def test_pixels_without_a_place_get_no_polygon(tmp_path, caplog):
    location, _ = swath(10, holes=[slice(0, 3), (8, 4)])  # neighbors place a lone pixel
    fields = written(tmp_path / "classes.gpkg", location).fields
    assert fields["pixels"].sum() == np.count_nonzero(CLASSES[0, 3:])
    assert "no place on the ground" in caplog.text
    np.testing.assert_allclose(measured(location).area, measured(swath(10)[0]).area, 0.02)


def test_an_empty_map_gives_an_empty_layer(tmp_path):
    shapes = written(tmp_path / "classes.gpkg", Location(), 0 * CLASSES)
    assert (len(shapes.geometries), "area_m2" in shapes.fields) == (0, True)
