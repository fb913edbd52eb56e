"""What a cube's header says, as plain data. It needs no compiler, so `info` is quick."""

from pathlib import Path
from typing import Any

from somrpm_cli.config.schema import Config
from somrpm_cli.readers import open_cube
from somrpm_cli.scratch import Scratch

Facts = dict[str, Any]


def describe_cube(path: Path, config: Config) -> Facts:
    with Scratch() as scratch:
        cube = open_cube(path, config.input, scratch)
    axis, place = cube.axis, cube.georeference
    nanometres = None if axis is None else axis.nanometres
    return {
        "kind": "cube",
        "format": cube.format,
        "files": [str(file) for file in cube.files],
        "rows": cube.rows,
        "cols": cube.cols,
        "depth": cube.depth,
        "bands": cube.bands,
        "dtype": cube.dtype.name,
        "nodata": cube.nodata,
        "bad_bands": [band + 1 for band in cube.bad_bands],
        "crs": place and place.crs_name,
        "transform": place and list(place.transform),
        "wavelengths_nm": None if nanometres is None else nanometres.tolist(),
        "axis": axis and axis.values.tolist(),
        "axis_unit": axis and axis.unit,
        "band_names": cube.band_names and list(cube.band_names),
    }
