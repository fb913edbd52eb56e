"""A small scene of square fields, and the files in which users bring its labels."""

import json

import numpy as np
import rasterio
from rasterio.transform import Affine

PLACE = {"crs": "EPSG:32633", "transform": Affine(30, 0, 400_000, 0, -30, 5_800_000)}
IDS = (2, 5, 11, 40)
NAMES = {2: "barley", 5: "Forêt", 11: "maize", 40: "water"}
FIELD = 8


def fields(rows=32, cols=40, bands=12, noise=1.0, seed=0):
    """Return a cube and every pixel's class. The classes' spectra are the same for any seed."""
    row, col = np.indices((rows, cols)) // FIELD
    members = (row + 3 * col) % len(IDS)
    spectra = 50 + 2 * np.random.RandomState(0).normal(size=(len(IDS), bands))
    cube = spectra[members] + noise * np.random.RandomState(seed).normal(size=(rows, cols, bands))
    return cube.astype(np.float32), np.array(IDS, np.uint8)[members]


def write_tiff(path, values, **options):
    values = np.moveaxis(np.atleast_3d(values), 2, 0)
    count, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=values.dtype, **PLACE | options
    ) as file:
        file.write(values)
    return path


def read_raster(path):
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(), 0, 2).squeeze()


def write_shapes(path, labels, properties):
    """Write a polygon for each labelled field. `properties` takes a class's id."""
    features = []
    for row, col in np.argwhere(labels[::FIELD, ::FIELD]) * FIELD:
        corners = [(0, 0), (FIELD, 0), (FIELD, FIELD), (0, FIELD), (0, 0)]
        ring = [[400_000 + 30 * int(col + x), 5_800_000 - 30 * int(row + y)] for x, y in corners]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        own = properties(int(labels[row, col]))
        features.append({"type": "Feature", "properties": own, "geometry": geometry})
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return path


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())
