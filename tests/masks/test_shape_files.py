"""GeoPackage, shapefile and GeoJSON as masks, regions and labels."""

import http.server
import json
import sys
import threading
import zipfile

import cubes
import h5py
import numpy as np
import pytest
import shapely
from mask_files import (
    BOX,
    COLS,
    GRID,
    ROWS,
    UTM,
    mapped,
    on_map,
    scene_of,
    used,
    write_cube,
    write_raster,
    write_shapes,
)
from rasterio.control import GroundControlPoint
from rasterio.features import rasterize
from rasterio.rpc import RPC
from rasterio.warp import transform, transform_geom

from somrpm.config.schema import Config
from somrpm.errors import ConfigError, InputError
from somrpm.io import regrid
from somrpm.reduction.labels import read_labels

SQUARE = on_map(shapely.box(6, 4, 20, 12))


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    return write_cube(tmp_path_factory.mktemp("cube") / "cube.tif")


def in_system(crs):
    return shapely.geometry.shape(transform_geom(UTM, crs, SQUARE))


def zipped(folder):
    write_shapes(folder / "a.shp", [SQUARE])
    with zipfile.ZipFile(folder / "b.zip", "w") as archive:
        for part in folder.glob("a.*"):
            archive.write(part, f"export/{part.name}")
        archive.writestr("__MACOSX/export/._a.shp", "")
    return folder / "b.zip"


def in_capitals(folder):
    write_shapes(folder / "a.shp", [in_system("EPSG:3857")], "EPSG:3857")
    stem = "A!#" if sys.platform == "win32" else "A!?"
    for part in list(folder.glob("a.*")):
        part.rename(folder / f"{stem}{part.suffix.upper()}")
    return folder / f"{stem}.SHP"


def in_layers(folder):
    write_shapes(folder / "a.gpkg", [on_map(shapely.box(0, 0, 3, 3))], layer="other")
    return write_shapes(folder / "a.gpkg", [SQUARE], layer="the box")


FORMS = {
    "package": lambda at: write_shapes(at / "a.gpkg", [None, SQUARE]),
    "heights": lambda at: write_shapes(at / "a.gpkg", [shapely.force_3d(SQUARE, 9)]),
    "latitude first": lambda at: write_shapes(at / "a.gpkg", [in_system("EPSG:4326")], "EPSG:4326"),
    "northing first": lambda at: write_shapes(at / "a.shp", [in_system("EPSG:3035")], "EPSG:3035"),
    "package without a system": lambda at: write_shapes(at / "a.gpkg", [SQUARE], None),
    "no .prj": lambda at: write_shapes(at / "a.shp", [SQUARE, None], None),
    "no .prj, in degrees": lambda at: write_shapes(at / "a.shp", [in_system("EPSG:4326")], None),
    "GeoJSON": lambda at: write_shapes(at / "a.geojson", [SQUARE]),
    "zipped": zipped,
    "capitals": in_capitals,
    "layer": lambda at: f"{in_layers(at)}:the box",
    "layer from QGIS": lambda at: f"{in_layers(at)}|layername=the box",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_masks_the_same_pixels(cube, tmp_path, form):
    path = FORMS[form](tmp_path)
    np.testing.assert_array_equal(used(cube, keep_mask=path), BOX)
    np.testing.assert_array_equal(used(cube, drop_mask=path), ~BOX)


def test_strips_do_not_show(cube, tmp_path, monkeypatch):
    monkeypatch.setattr("somrpm.io.regrid.STRIP_PIXELS", 3 * COLS)
    texts = [
        "POLYGON ((1.2 1.1, 20.3 3.4, 9.7 25.2, 1.2 1.1), (7 6, 11 6, 9 12, 7 6))",
        "MULTILINESTRING ((22.3 -4.1, 38.2 28.4), (3.3 28.2, 44.1 20.7))",
        "GEOMETRYCOLLECTION (MULTIPOINT (30.5 2.5, 39.9 0.1), POINT (0.5 29.5))",
    ]
    shapes = [on_map(each) for each in shapely.from_wkt(texts)]
    expected = rasterize([*shapes[:2], *shapes[2].geoms], (ROWS, COLS), transform=GRID)
    found = used(cube, keep_mask=write_shapes(tmp_path / "a.gpkg", shapes))
    np.testing.assert_array_equal(found, expected)


def test_a_shape_as_wide_as_the_world_keeps_its_edge(cube, tmp_path):
    rows, cols = np.indices((ROWS, COLS)) + 0.5
    latitudes = np.reshape(
        transform(UTM, "EPSG:4326", *GRID @ (cols.ravel(), rows.ravel()))[1], BOX.shape
    )
    shapes = [shapely.box(-180, latitudes.mean(), 180, 90), shapely.Point(105, 0)]
    found = used(cube, keep_mask=write_shapes(tmp_path / "a.gpkg", shapes, "EPSG:4326"))
    assert (found != (latitudes > latitudes.mean())).sum() <= 2


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
def test_only_a_drop_mask_may_have_no_features(cube, tmp_path, name):
    path = write_shapes(tmp_path / name, [])
    assert used(cube, drop_mask=path).all()
    with pytest.raises(InputError, match="holds no shape"):
        used(cube, keep_mask=path)


def changing(part, change):
    def make(folder):
        write_shapes(folder / "a.shp", [SQUARE, SQUARE], name=[1, 2])
        change(folder / f"a{part}")
        return folder / "a.shp"

    return make


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (in_layers, "several layers.*a.gpkg:other.*the box"),
        (lambda at: f"{in_layers(at)}:roads", "no layer 'roads'"),
        (lambda at: write_shapes(at / "a.gpkg", [SQUARE], "EPSG:32632"), "no pixel's centre"),
        (changing(".shx", lambda file: file.unlink()), "lacks its .shx"),
        (changing(".shp", lambda file: file.write_bytes(file.read_bytes()[:-20])), "truncated"),
        (changing(".dbf", lambda file: file.write_bytes(file.read_bytes()[:-20])), "truncated"),
        (lambda at: at / "none.gpkg", "none.gpkg"),
        (lambda at: at / "none.shp", "does not exist"),
    ],
)
def test_unusable_shapes_are_refused(cube, tmp_path, make, words):
    with pytest.raises(InputError, match=words):
        used(cube, drop_mask=make(tmp_path))


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
def test_shapes_are_no_cube(tmp_path, name):
    with pytest.raises(InputError, match="holds shapes, not pixels"):
        scene_of(write_shapes(tmp_path / name, [SQUARE]))


def test_shapes_are_no_quality_layer(cube, tmp_path):
    with pytest.raises(ConfigError, match="holds shapes"):
        used(cube, drop_mask=FORMS["package"](tmp_path), drop_values=[3])


def test_no_file_makes_us_fetch(cube, tmp_path):
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            asked.append(self.raw_requestline)
            return False

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.geojson"
        link = {"type": "link", "properties": {"href": address}}
        square = shapely.geometry.mapping(SQUARE)
        virtual = (
            f"<OGRVRTDataSource><OGRVRTLayer name='a'><SrcDataSource>{address}</SrcDataSource>"
            "</OGRVRTLayer></OGRVRTDataSource>"
        )
        refused = {"link.json": json.dumps(square | {"crs": link}), "b.shx": "", "c.json": address}
        refused |= dict.fromkeys(["b.shp", "b.gpkg", "b.geojson", "b.zip"], virtual)
        for name, text in refused.items():
            (tmp_path / name).write_text(text)
        for path in [address, f"/vsicurl/{address}", *(tmp_path / name for name in refused)]:
            with pytest.raises(InputError):
                used(cube, keep_mask=path)
        feature = {"properties": {"a": virtual}, "type": "Feature", "CRS": link}
        (tmp_path / "d.json").write_text(json.dumps(feature | {"geometry": square | {"crs": link}}))
        np.testing.assert_array_equal(used(cube, keep_mask=tmp_path / "d.json"), BOX)
        server.shutdown()
    assert not asked


def test_sidecars_are_inputs_of_a_run(somrpm, run, cube, tmp_path):
    path = write_shapes(tmp_path / "a.shp", [SQUARE])
    folder = run(cube, {"input.drop_mask": path})
    np.testing.assert_array_equal(mapped(folder), ~BOX)
    corner = f"{in_layers(tmp_path)}:other"
    for option in ("--shapes", "--mask"):
        region = "roi", folder, "-o", tmp_path / "roi", option, corner, "--mode=selection"
        assert somrpm(*region).exit_code == 0
        assert cubes.metrics(tmp_path / "roi")["pixels"]["selected"] == 9
    with path.with_suffix(".prj").open("a") as file:
        file.write("\n")
    assert "has changed" in somrpm(*region).stderr


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
@pytest.mark.parametrize("classes", [["Forêt", "water", "Forêt"], [1, 2, 1], [1.0, 2.0, 1.0]])
def test_labels_know_their_shapes(cube, tmp_path, name, classes):
    boxes = [on_map(shapely.box(col, 0, col + 2, 1)) for col in (0, 4, 8)]
    path = write_shapes(tmp_path / name, boxes, area=[7, 8, 9], CLASS=classes)
    labels = read_labels(path, None, scene_of(cube), Config())
    assert labels.places.tolist() == [0, 1, 4, 5, 8, 9]
    assert labels.ids.tolist() == [1, 1, 2, 2, 1, 1]
    assert labels.shapes.tolist() == [1, 1, 2, 2, 3, 3]
    assert labels.legend.get(1, [classes[0]])[0] == classes[0]


@pytest.mark.parametrize(("start", "junk"), [(0, bytes(60)), (8, b"\x63"), (44, b"\xff" * 8)])
def test_a_damaged_record_is_not_skipped(cube, tmp_path, start, junk):
    path = write_shapes(tmp_path / "a.shp", [SQUARE, None, SQUARE, SQUARE])
    np.testing.assert_array_equal(used(cube, keep_mask=path), BOX)
    offset = 2 * np.fromfile(tmp_path / "a.shx", ">u4", offset=100)[4]
    with path.open("r+b") as file:
        file.seek(offset + start)
        file.write(junk)
    with pytest.raises(InputError, match="shape 3 cannot be read"):
        used(cube, keep_mask=path)


def degrees(cols, rows):
    """A sheared swath, whose pixels are counted from the first one's outer corner."""
    return 13 + cols / 100 + rows / 500, 52 - rows / 100


def in_degrees(geometry):
    return shapely.transform(geometry, degrees, interleaved=False)


def swath(folder, kind):
    values = cubes.materials(ROWS, COLS, 8, 0)
    if kind == "arrays":
        with h5py.File(folder / "swath.h5", "w") as file:
            file["cube"] = values
            file["lon"], file["lat"] = degrees(*np.mgrid[0.5:ROWS, 0.5:COLS][::-1])
        return folder / "swath.h5"
    if kind == "gcps":
        corners = [(0, 0), (COLS, 0), (0, ROWS), (COLS, ROWS)]
        place = {"gcps": [GroundControlPoint(row, col, *degrees(col, row)) for col, row in corners]}
    else:  # the terms begin with 1, longitude and latitude
        one, lon, lat = np.eye(3, 20)
        place = {
            "rpcs": RPC(
                0, 1, 52, 1, list(one), list(-lat), -0.5, 100, 13, 1, list(one),
                list(lon + lat / 5), -0.5, 100,
            )
        }  # fmt: skip
    return write_raster(folder / "swath.tif", values, None, "EPSG:4326", **place)


@pytest.mark.parametrize("kind", ["arrays", "gcps", "rpcs"])
def test_shapes_lie_on_a_swath_by_its_place(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(regrid, "STRIP_PIXELS", 7 * COLS)
    cube, expected = swath(tmp_path, kind), BOX.copy()
    expected[21, 39] = expected[24:29, 0] = True
    drawn = [
        in_degrees(shapely.box(6, 4, 20, 12)),
        in_degrees(shapely.Point(39.9, 21.1)),
        in_degrees(shapely.LineString([(0.3, 24.5), (0.3, 28.5)])),
    ]
    projected = [shapely.geometry.shape(transform_geom("EPSG:4326", UTM, each)) for each in drawn]
    for path in (
        write_shapes(tmp_path / "a.geojson", drawn, None),
        write_shapes(tmp_path / "a.gpkg", projected),
    ):
        np.testing.assert_array_equal(used(cube, keep_mask=path), expected)
    elsewhere = write_shapes(tmp_path / "b.geojson", [shapely.box(6, 4, 20, 12)], None)
    with pytest.raises(InputError, match="If x and y count pixels"):
        used(cube, keep_mask=elsewhere)
