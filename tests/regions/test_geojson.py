"""GeoJSON as GIS programs save it."""

import json

import numpy as np
import pytest
from rasterio.crs import CRS
from rasterio.warp import transform_geom

from somrpm._runtime.scratch import Scratch
from somrpm.cube import Georeference, Location
from somrpm.errors import InputError
from somrpm.io.rasterize import burn
from somrpm.io.readers.shapes import read_shapes

UTM = Georeference(CRS.from_epsg(32616).to_wkt(), (20, 0, 500_000, 0, -20, 4_480_000))
BOX = np.zeros((10, 12), bool)
BOX[2:5, 3:9] = True


def polygon(transform, corners=((3, 2), (9, 2), (9, 5), (3, 5), (3, 2))):
    a, _, c, _, e, f = transform
    return {"type": "Polygon", "coordinates": [[[a * x + c, e * y + f] for x, y in corners]]}


def collection(*geometries, crs=None):
    features = [{"type": "Feature", "geometry": each, "properties": None} for each in geometries]
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return {"type": "FeatureCollection", "features": features, **named}


def burnt(tmp_path, document, place):
    path = tmp_path / "shapes.geojson"
    path.write_text(document if isinstance(document, str) else json.dumps(document), "utf-8-sig")
    plane = burn(read_shapes(path), Location(place), *BOX.shape, Scratch())
    return 300 * plane.read(0, plane.rows)[..., 0].astype(int)


OWN = polygon(UTM.transform)
DEGREES = transform_geom("EPSG:32616", "EPSG:4326", OWN)
MERCATOR = transform_geom("EPSG:32616", "EPSG:3857", OWN)
SAME_BOX = {
    "standard": (collection(DEGREES), UTM),
    "CRS84": (collection(DEGREES, crs="urn:ogc:def:crs:OGC:1.3:CRS84"), UTM),
    "4326": (collection(DEGREES, crs="EPSG:4326"), UTM),
    "named": (collection(OWN, crs="urn:ogc:def:crs:EPSG::32616"), UTM),
    "another system": (collection(MERCATOR, crs="urn:ogc:def:crs:EPSG::3857"), UTM),
    "own system, unnamed": (collection(None, OWN), UTM),
    "bare geometry": (OWN, UTM),
    "map without a system": (OWN, Georeference(None, UTM.transform)),
    "small map numbers": (
        polygon((1, 0, 0, 0, -1, 10)),
        Georeference(UTM.crs, (1, 0, 0, 0, -1, 10)),
    ),
    "multi": ({"type": "MultiPolygon", "coordinates": [OWN["coordinates"]]}, UTM),
    "collection": ({"type": "GeometryCollection", "geometries": [OWN]}, UTM),
    "open ring": ({"type": "Polygon", "coordinates": [OWN["coordinates"][0][:4]]}, UTM),
    "heights": ({**OWN, "coordinates": [[[*xy, 9] for xy in OWN["coordinates"][0]]]}, UTM),
    "pixels": (polygon((1, 0, 0, 0, 1, 0)), None),
    "pixels from QGIS": (polygon((1, 0, 0, 0, -1, 0)), None),
}


@pytest.mark.parametrize("form", SAME_BOX)
def test_every_form_covers_the_same_pixels(tmp_path, form):
    np.testing.assert_array_equal(burnt(tmp_path, *SAME_BOX[form]), 300 * BOX)


def test_holes_points_and_order(tmp_path):
    holed = polygon(UTM.transform)
    holed["coordinates"] += polygon(UTM.transform, [(4, 3), (6, 3), (6, 4), (4, 4)])["coordinates"]
    point = {"type": "Point", "coordinates": [500_000 + 20 * 8.5, 4_480_000 - 20 * 2.5]}
    expected = 300 * BOX
    expected[3, 4:6], expected[2, 8] = 0, 600
    np.testing.assert_array_equal(burnt(tmp_path, collection(holed, point), UTM), expected)


@pytest.mark.parametrize(
    ("document", "place", "words"),
    [
        (polygon((20, 0, 9e5, 0, -20, 4e6)), UTM, "hold no pixel's centre.*EPSG:32616"),
        (collection(OWN, crs="EPSG:4326"), UTM, "hold no pixel's centre"),
        (OWN, None, "hold no pixel's centre.*in pixels"),
        (collection(OWN, crs="EPSG:32616"), None, "the cube has none"),
        (collection(OWN, crs="EPSG:1"), UTM, "unknown coordinate system"),
        (collection(OWN, crs="a/file.prj"), UTM, "unknown coordinate system"),
        (collection(None), UTM, "holds no shape"),
        ("<kml>", UTM, "not GeoJSON"),
        ([1], UTM, "not GeoJSON"),
        ({"type": "Polygon"}, UTM, "lacks 'coordinates'"),
        ({"type": "Polygon", "coordinates": [[[0, 0], [1, None], [2, 2]]]}, UTM, "two numbers"),
        ({"type": "Polygon", "coordinates": [[0, 0], [1, 1], [2, 2]]}, UTM, "not GeoJSON"),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, document, place, words):
    with pytest.raises(InputError, match=words):
        burnt(tmp_path, document, place)
