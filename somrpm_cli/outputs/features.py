"""What `reduce` writes: a cube of features, and a sheet of their images."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from somrpm._runtime.files import writing
from somrpm._runtime.progress import seconds_by_stage
from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.engine.scene import Scene
from somrpm.errors import ConfigError
from somrpm.io.writers import check_raster, write_lonlat, write_raster
from somrpm.io.writers.rasters import TIFF_SUFFIXES
from somrpm.reduction.classifier import Extractor
from somrpm.reduction.mapping import scan_features
from somrpm.reduction.training import TrainingSet
from somrpm_cli.outputs.staging import OutputFile

log = logging.getLogger(__name__)

SHEET_VALUES, SHEET_SIDE = 1 << 21, 600  # the most of all its images, and the pixels of one


def write_features(
    file: OutputFile, sheet: OutputFile, training: TrainingSet, method: MethodName,
    extractor: Extractor,
) -> None:  # fmt: skip
    scene, rows = training.dataset.scene, _Rows(training, extractor)
    names = [f"{method} {index + 1}" for index in range(rows.features)]
    _write_cube(file.stage(), rows, scene, names)
    if training.config.output.png:
        from somrpm_cli.figures.sheets import component_sheet

        title = f"{scene.cube.path.name}: {method}"
        picture = component_sheet(title, rows.preview(), extractor.projection.components)
        with writing(sheet.path):
            sheet.stage().write_bytes(picture)
        sheet.commit()
    file.commit()
    log.info("Wrote %s in %.1f s", file.path, seconds_by_stage()["total"])


def checked_output(output: Path, scene: Scene) -> Path:
    """Return the file that will hold the values, if its format can hold this scene."""
    if output.suffix.lower() == ".hdr":
        output = output.with_suffix("" if Path(output.stem).suffix else ".img")  # x.dat.hdr, x.hdr
    if output.suffix.lower() != ".npy":
        check_raster(output, scene.location)
    elif scene.location.on_ground:
        log.warning("%s cannot hold the cube's georeferencing; a .tif can", output.name)
    if scene.cube.depth > 1 and output.suffix.lower() not in TIFF_SUFFIXES:
        raise ConfigError(
            "a volume keeps its slices only in a TIFF. End the output's name in .tif."
        )
    return output


class _Rows:
    """Hands the features to a writer in the rows that it asks for, which come in order."""

    def __init__(self, training: TrainingSet, extractor: Extractor) -> None:
        self.features = len(extractor.projection.weights)
        self._shape = training.dataset.scene.shape
        _, rows, cols = self._shape
        by_values = math.sqrt(rows * cols * self.features / SHEET_VALUES)
        self._step = math.ceil(max(by_values, max(rows, cols) / SHEET_SIDE))
        self._shown: list[Array] = []
        self._lines = self._scan(training, extractor)

    def _scan(self, training: TrainingSet, extractor: Extractor) -> Iterator[Array]:
        depth, _, cols = self._shape
        for block, places, values in scan_features(training.dataset, training.reader, extractor):
            shape = (block.rows.stop - block.rows.start, cols, self.features)
            plane = np.full(shape, np.nan, np.float32)
            plane.reshape(-1, self.features)[places] = values
            if block.z == depth // 2:
                first = -block.rows.start % self._step
                self._shown.append(plane[first :: self._step, :: self._step].copy())
            yield from plane

    def __call__(self, z: int, start: int, stop: int) -> Array:
        return np.stack([next(self._lines) for _ in range(start, stop)])

    def preview(self) -> Array:
        """Return the middle slice, thinned for the sheet, once all rows are written."""
        return np.concatenate(self._shown)


def _write_cube(path: Path, rows: _Rows, scene: Scene, names: list[str]) -> None:
    shape = (*scene.shape, len(names))
    if path.suffix.lower() != ".npy":
        location = write_lonlat(path.with_name(f"{path.stem}_lonlat.tif"), scene.location)
        write_raster(
            path, rows, shape, np.float32,
            location=location, nodata=np.nan, band_names=names,
        )  # fmt: skip
        return
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape[1:]}
    with writing(path), path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for row in range(shape[1]):
            file.write(rows(0, row, row + 1).data)
