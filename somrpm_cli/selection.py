"""The shapes and masks that `roi` is given, and the pixels that they cover."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from somrpm._runtime.scratch import Scratch
from somrpm._typing import Allocate, Array
from somrpm.analysis.regions import SAME_PLACE, map_frame, shape_of
from somrpm.cube import Cube
from somrpm.engine.masks import placed_mask, read_mask
from somrpm.engine.scene import Scene
from somrpm.errors import ConfigError, InputError
from somrpm.io.rasterize import burn
from somrpm.io.readers.shapes import holds_shapes, read_shapes
from somrpm.scene_map import strips

log = logging.getLogger(__name__)

AXES = "zyx"
REGION_MASK = "mask.tif"


@dataclass(frozen=True)
class Selection:
    shapes: Sequence[tuple[str, Sequence[float]]]  # rect, circle or polygon, and its numbers
    on_map: bool  # whether those numbers are map coordinates
    shape_files: Sequence[Path]
    mask_files: Sequence[Path]
    cut: tuple[str, int] | None  # the axis and place of the slice that shapes are drawn on

    def slices(self, volume: Array) -> Array:
        """Return a view of the slices that shapes are drawn on: the one named, or else all."""
        if self.cut is None:
            return volume
        axis, index = self.cut
        return np.moveaxis(volume, AXES.index(axis), 0)[index : index + 1]


def rasterize(selection: Selection, scene: Scene, allocate: Allocate) -> tuple[Array, list[Path]]:
    """Return which pixels are drawn, valid or not, and the files that were read for that."""
    _check(selection, scene)
    drawn = allocate(scene.shape, bool)
    drawn[...] = False
    slices = selection.slices(drawn)
    _, rows, cols = slices.shape
    if len(slices) > 1 and (selection.shapes or selection.shape_files):
        log.info("With no --slice, shapes reach through all %d slices", len(slices))
    for kind, numbers in selection.shapes:
        _draw_shape(slices, kind, numbers, _frame(selection, scene))
    scratch = Scratch()
    files: list[Path] = []
    for path in selection.shape_files:
        plane = burn(read_shapes(path), scene.location, rows, cols, scratch)
        for _, part in strips((1, rows, cols)):
            slices[:, part] |= plane.read(part.start, part.stop)[..., 0] != 0
        files += plane.files
    for path in selection.mask_files:
        plane = placed_mask(read_mask(path, "draw"), "draw", scene.cube, scene.config.bin, scratch)
        _draw_mask(drawn, plane, scene)
        files += plane.files
    return drawn, files


def rasterize_other(
    boxes: Sequence[tuple[str, Sequence[float]]], paths: Sequence[Path], like: Selection,
    scene: Scene, allocate: Allocate,
) -> tuple[Array, list[Path]]:  # fmt: skip
    """Rasterize the region of --versus, in the coordinates and on the slice of the first one."""
    shapes, masks = [], []
    for path in paths:
        if holds_shapes(path):
            shapes.append(path)
        elif not path.is_dir():
            masks.append(path)
        elif (path / REGION_MASK).is_file():
            masks.append(path / REGION_MASK)
        else:
            raise InputError(
                f"--versus {path} holds no {REGION_MASK}. Give a folder that `somrpm roi` wrote, "
                "a mask, a file of shapes or a rectangle."
            )
    other = replace(like, shapes=boxes, shape_files=shapes, mask_files=masks)
    return rasterize(other, scene, allocate)


def _check(selection: Selection, scene: Scene) -> None:
    if selection.cut is not None:
        axis, index = selection.cut
        length = scene.shape[AXES.index(axis)]
        if axis != "z" and scene.shape[0] == 1:
            raise ConfigError(f"--slice {axis}={index} needs a volume, and this cube is flat.")
        if index >= length:
            raise ConfigError(f"--slice {axis}={index}: {axis} runs from 0 to {length - 1}.")
        if axis != "z" and (
            selection.on_map or (selection.shape_files and scene.location.on_ground)
        ):
            raise ConfigError(f"map coordinates lie on a z slice, not on {axis}={index}.")
    if selection.on_map and scene.georeference is None:
        raise ConfigError(
            f"{scene.cube.path} has no georeferencing. Leave out --map, and give rows and columns."
        )


def _frame(selection: Selection, scene: Scene) -> Array:
    place = scene.georeference
    return map_frame(place.transform) if place and selection.on_map else SAME_PLACE


def _draw_shape(slices: Array, kind: str, numbers: Sequence[float], frame: Array) -> None:
    shape, (_, rows, cols), holds_any = shape_of(kind, numbers, frame), slices.shape, False
    for _, part in strips((1, rows, cols)):
        covered = shape.covers(np.arange(part.start, part.stop), cols)
        slices[:, part] |= covered
        holds_any |= bool(covered.any())
    if not holds_any:
        typed = ",".join(f"{number:.10g}" for number in numbers)
        raise ConfigError(
            f"--{kind} {typed:.80} holds no pixel's centre. {_extent(frame, rows, cols)}"
        )


def _extent(frame: Array, rows: int, cols: int) -> str:
    corners = frame @ [[0, 0, rows - 1, rows - 1], [0, cols - 1, 0, cols - 1], [1, 1, 1, 1]]
    first, second = (f"from {values.min():.10g} to {values.max():.10g}" for values in corners)
    if frame is SAME_PLACE:
        return f"Those lie at rows {first} and columns {second}. For map coordinates, add --map."
    return f"Those lie at x {first} and y {second}."


def _draw_mask(drawn: Array, mask: Cube, scene: Scene) -> None:
    """Draw the pixels that a mask marks. A binned pixel is drawn if any of its parts is marked."""
    size, holds_any = scene.config.bin, False
    depth, rows, cols = drawn.shape
    for z, part in strips((depth, rows, cols * size**2)):
        marked = scene.marked(mask, z, part)
        if size > 1:
            for axis in (0, 1):
                marked = np.logical_or.reduceat(marked, range(0, marked.shape[axis], size), axis)
        drawn[z, part] |= marked
        holds_any |= bool(marked.any())
    if not holds_any:
        raise InputError(
            f"{mask.path} marks no pixel of the cube: all are 0 or no-data. Mark the region in it."
        )
