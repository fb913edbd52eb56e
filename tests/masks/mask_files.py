"""A small georeferenced cube, and rasters and shapes that lie on it."""

import warnings

import cubes
import numpy as np
import pyogrio.raw
import rasterio
import shapely
from rasterio.transform import Affine

from somrpm.config.schema import Config
from somrpm.config.text import changed, changes_in
from somrpm.engine.scene import open_scenes

UTM = "EPSG:32633"
GRID = Affine(10, 0, 400_000, 0, -10, 5_800_000)
ROWS, COLS = 30, 40
BOX = np.zeros((ROWS, COLS), bool)
BOX[4:12, 6:20] = True


def write_raster(path, values, transform=GRID, crs=UTM, **options):
    values = np.moveaxis(np.atleast_3d(values), 2, 0)
    count, height, width = values.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, values.dtype, **options
    ) as file:
        file.write(values)
    return path


def write_cube(path, seed=0):
    return write_raster(path, cubes.materials(ROWS, COLS, 8, seed))


def on_map(geometry, grid=GRID):
    """Move a geometry from columns and rows onto the map."""
    return shapely.affinity.affine_transform(geometry, grid.to_shapely())


def write_shapes(path, geometries, crs=UTM, layer=None, **fields):
    with warnings.catch_warnings(action="ignore"):  # of a missing CRS
        pyogrio.raw.write(
            path, shapely.to_wkb(np.array(geometries, object)),
            [np.array(values) for values in fields.values()], list(fields),
            geometry_type="Unknown", crs=crs, layer=layer,
        )  # fmt: skip
    return path


def scene_of(cube, **settings):
    config = changed(Config(), changes_in({"input": settings}))
    return open_scenes([cube], config.input)[0]


def used(cube, **settings):
    """Return which pixels the masks leave."""
    scene = scene_of(cube, **settings)
    left = np.ones((scene.cube.rows, scene.cube.cols), bool)
    for plane, wanted in ((scene.keep_mask, True), (scene.drop_mask, False)):
        if plane is not None:
            left &= scene.marked(plane, 0, slice(0, scene.shape[1])) == wanted
    return left


def mapped(folder):
    return cubes.raster(folder / "bmu.tif").squeeze() != np.iinfo(np.uint16).max
