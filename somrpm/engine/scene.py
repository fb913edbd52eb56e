"""A cube with its masks and reference captures, and how it is read in blocks of whole lines."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import BandsConfig, InputConfig
from somrpm.cube import Cube, Georeference, Location, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers import CubeLike, open_cubes, open_plane, open_reference
from somrpm.preprocessing.bands import MARKED_BAD, BandChoice
from somrpm.preprocessing.gaps import GapFiller, gap_sample_size
from somrpm.preprocessing.masking import StoredBlock, ValidPixels, look_like_counts, valid_pixels
from somrpm.preprocessing.matching import comparable, nearest_bands
from somrpm.preprocessing.sentinels import find_sentinels
from somrpm.preprocessing.statistics import thinned

BLOCK_VALUES = 1 << 20  # fixed, as it fixes the order of every floating-point sum
LEAST_BANDS = 16  # a pixel of fewer counts as this many values: its results take room too
GRID_TOLERANCE = 0.1  # pixels
SURVEY_VALUES = 1 << 18
SURVEY_LINES = (6, 64)
MOST_LINES = 1 << 14  # to look through for a sample, where few hold valid pixels
NO_SENTINELS = np.empty((0, 2))


@dataclass(frozen=True)
class Scene:
    cube: Cube
    config: InputConfig
    keep_mask: Cube | None = None
    drop_mask: Cube | None = None
    dark: Cube | None = None
    white: Cube | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        parts = (self.cube, self.keep_mask, self.drop_mask, self.dark, self.white)
        return tuple(file for part in parts if part is not None for file in part.files)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Return depth, rows and columns after binning."""
        cube, size = self.cube, self.config.bin
        return cube.depth, math.ceil(cube.rows / size), math.ceil(cube.cols / size)

    @property
    def pixels(self) -> int:
        depth, rows, cols = self.shape
        return depth * rows * cols

    @property
    def georeference(self) -> Georeference | None:
        return self.cube.georeference and self.cube.georeference.binned(self.config.bin)

    @cached_property
    def location(self) -> Location:
        return self.cube.location(self.config.bin)

    @cached_property
    def bands(self) -> BandChoice:
        every = BandChoice(("",) * self.cube.bands, self.cube.axis, self.cube.band_names)
        return every.dropping(self.cube.bad_bands, MARKED_BAD)

    @property
    def block_rows(self) -> int:
        """Return the rows in a block, after binning."""
        _, rows, cols = self.shape
        row_values = self.cube.cols * self.cube.bands * self.config.bin
        fitting = min(BLOCK_VALUES // row_values, BLOCK_VALUES // (LEAST_BANDS * cols))
        return min(max(1, fitting), rows)

    def read(
        self, z: int, rows: slice, bands: Array, zero_is_fill: bool, negative_is_fill: bool,
        fill: bool = True,
    ) -> ValidPixels:  # fmt: skip
        """Return the valid pixels of some rows of one slice of the picture. See `valid_pixels`."""
        rules = bands, zero_is_fill, negative_is_fill
        stored = self._stored(z, rows, *self._survey)
        return valid_pixels(stored, *rules, partial(self._fill, *rules) if fill else None)

    def _fill(
        self, bands: Array, zero_is_fill: bool, negative_is_fill: bool, values: Array
    ) -> None:
        """Fill gaps. The filler is fitted at the first one, so a cube without any pays nothing."""
        key = bands.tobytes(), zero_is_fill, negative_is_fill
        if key not in self._fillers:
            size, random = gap_sample_size(len(bands)), np.random.default_rng(0)
            share = math.ceil(size / min(self.shape[0] * self.shape[1], SURVEY_LINES[1]))
            parts, held = [], 0
            for row in self._seeded_rows(*self._survey):
                found = valid_pixels(row, bands, zero_is_fill, negative_is_fill, lambda _: None)
                usable = np.flatnonzero(~found.blinded)
                parts.append(found.values[random.permutation(usable)[:share]])
                if (held := held + len(parts[-1])) >= size:
                    break
            self._fillers[key] = GapFiller.fit(np.concatenate(parts))
        self._fillers[key].fill(values)

    @cached_property
    def _fillers(self) -> dict[tuple[bytes, bool, bool], GapFiller]:
        return {}

    @cached_property
    def _survey(self) -> tuple[Array, bool]:
        """Return the cube's sentinels and whether it holds counts, judged by a few lines."""
        cube, bands = self.cube, self.bands.used
        if cube.settings.nodata is False or not len(bands):
            return NO_SENTINELS, False
        count = int(np.clip(SURVEY_VALUES // (cube.cols * cube.bands), *SURVEY_LINES))
        number = np.float32 if np.can_cast(cube.dtype, np.float32) else np.float64
        lines = []
        for row in islice(self._seeded_rows(NO_SENTINELS, False), count):
            line = row.lines[0] if row.mask is None else row.lines[0, row.mask[0]]
            lines.append(thinned(line, max(SURVEY_VALUES // cube.bands, 1))[:, bands])
        sample = np.concatenate(lines, dtype=number)
        if cube.nodata:
            sample[sample == cube.nodata] = np.nan
        usable = np.fmax.reduce(sample, axis=1) > np.fmin.reduce(sample, axis=1)
        pairs = thinned(np.flatnonzero(usable[:-1] & usable[1:]), 256)
        return find_sentinels(sample), look_like_counts(sample[pairs], sample[pairs + 1])

    def _seeded_rows(self, sentinels: Array, holds_counts: bool) -> Iterator[StoredBlock]:
        """Yield the picture's rows in a fixed random order, not to be binned."""
        depth, rows, _ = self.shape
        random = np.random.default_rng(0)
        for line in random.choice(depth * rows, min(depth * rows, MOST_LINES), replace=False):
            z, row = divmod(int(line), rows)
            yield replace(self._stored(z, slice(row, row + 1), sentinels, holds_counts), bin=1)

    def _stored(self, z: int, rows: slice, sentinels: Array, holds_counts: bool) -> StoredBlock:
        """Read what lies behind some rows of one slice of the picture."""
        cube, size = self.cube, self.config.bin
        start = z * cube.rows + rows.start * size
        stop = z * cube.rows + min(rows.stop * size, cube.rows)
        mask = None if cube.read_mask is None else cube.read_mask(start, stop)
        for plane, wanted in ((self.keep_mask, True), (self.drop_mask, False)):
            if plane is not None:
                kept = self.marked(plane, z, rows) == wanted
                mask = kept if mask is None else mask & kept
        dark_line, white_line = self._reference_lines
        dark = _frame_lines(self.dark, start, stop) if dark_line is None else dark_line
        white = _frame_lines(self.white, start, stop) if white_line is None else white_line
        return StoredBlock(
            cube.read(start, stop), mask, cube.nodata, cube.settings.nodata is not False,
            self.bands.used, cube.gain, cube.offset, dark, white, size, sentinels, holds_counts,
        )  # fmt: skip

    def plane_values(self, plane: Cube, z: int, rows: slice) -> Array:
        """Read a mask or label raster behind some rows of the picture, in the cube's own pixels.

        It may lie on the binned grid, and one plane serves every slice. No data becomes 0.
        """
        cube, size = self.cube, self.config.bin
        step = size if (plane.rows, plane.cols) == (cube.rows, cube.cols) else 1
        first = z * plane.rows if plane.depth > 1 else 0
        start, stop = first + rows.start * step, first + min(rows.stop * step, plane.rows)
        values = _known(plane, start, stop)[..., 0]
        values[np.isnan(values)] = 0
        if step < size:
            values = values.repeat(size, axis=0).repeat(size, axis=1)
        return values[: cube.rows - rows.start * size, : cube.cols]

    def marked(self, plane: Cube, z: int, rows: slice) -> Array:
        return self.plane_values(plane, z, rows) != 0

    @cached_property
    def _reference_lines(self) -> list[Array | None]:
        """Return the mean scan line of each capture that is not a full frame, or one a slice."""
        frames = ((self.cube.lines, self.cube.cols), (self.cube.rows, self.cube.cols))
        return [
            _mean_line(capture) if capture and (capture.lines, capture.cols) not in frames else None
            for capture in (self.dark, self.white)
        ]


def _known(cube: Cube, start: int, stop: int) -> Array:
    """Read lines as stored, in float64, with NaN where the file has no data."""
    stored = cube.read(start, stop)
    values = stored.astype(float)
    if cube.nodata:
        values[stored == cube.nodata] = np.nan
    if cube.read_mask is not None:
        values[~cube.read_mask(start, stop)] = np.nan
    return values


def _physical(cube: Cube, start: int, stop: int) -> Array:
    values = _known(cube, start, stop) * (1 if cube.gain is None else cube.gain)
    return values if cube.offset is None else values + cube.offset


def _frame_lines(capture: Cube | None, start: int, stop: int) -> Array | None:
    """Read a full frame at these lines of the cube. One frame may serve every slice."""
    if capture is None:
        return None
    return _physical(capture, start % capture.lines, (stop - 1) % capture.lines + 1)


def _mean_line(capture: Cube) -> Array:
    sums, counts = np.zeros((2, capture.cols, capture.bands))
    for line in range(capture.lines):
        values = _physical(capture, line, line + 1)[0]
        sums += np.where(np.isfinite(values), values, 0)
        counts += np.isfinite(values)
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)[None]


def open_scenes(
    cubes: Sequence[CubeLike], config: InputConfig, mass_axis: SpectralAxis | None = None,
    **options: Any,
) -> list[Scene]:  # fmt: skip
    """Open each cube once, with its masks and references. `options` are those of `open_cubes`."""
    distinct: dict[object, Cube] = {}
    for given, cube in zip(cubes, open_cubes(cubes, config, mass_axis, **options), strict=True):
        files = frozenset(file.resolve() for file in cube.files)  # `*` names header and data both
        distinct.setdefault(files if isinstance(given, str | os.PathLike) else id(given), cube)
    masks = [
        open_plane(Path(name)) if name else None for name in (config.keep_mask, config.drop_mask)
    ]
    captures = [
        open_reference(Path(name), config.axes) if name else None
        for name in (config.dark, config.white)
    ]
    scenes = [Scene(cube, config, *masks, *captures) for cube in distinct.values()]
    for scene in scenes:
        for mask in filter(None, masks):
            check_grid(mask, scene)
        for capture in filter(None, captures):
            _check_capture(capture, scene.cube)
    return scenes


def check_grid(plane: Cube, scene: Scene) -> None:
    """Refuse a mask or label raster that lies neither on the cube's grid nor on the binned one."""
    cube = scene.cube
    grids = {scene.shape[1:]: scene.georeference, (cube.rows, cube.cols): cube.georeference}
    size = (plane.rows, plane.cols)
    if not (size in grids and plane.depth in (1, cube.depth) and _same_place(plane, grids[size])):
        raise InputError(
            f"{plane.path} is on another grid ({_grid(plane)}) than {cube.path} ({_grid(cube)}). "
            "Resample it onto the cube's grid."
        )


def _same_place(plane: Cube, wanted: Georeference | None) -> bool:
    own = plane.georeference
    if own is None or wanted is None:
        return True
    corners = np.array([[0, plane.cols, 0], [0, 0, plane.rows], [1, 1, 1]])
    ours, theirs = (np.reshape(place.transform, (2, 3)) for place in (own, wanted))
    if np.abs((ours - theirs) @ corners).max() > GRID_TOLERANCE * np.abs(theirs[:, :2]).max():
        return False
    return own.crs is None or wanted.crs is None or own.crs_name == wanted.crs_name


def _grid(cube: Cube) -> str:
    slices = f" x {cube.depth}" if cube.depth > 1 else ""
    size = f"{cube.rows} x {cube.cols}{slices} pixels"
    if (place := cube.georeference) is None:
        return size
    a, _, x, d, _, y = place.transform
    where = f" in {place.crs_name}" if place.crs else ""
    return f"{size} of {np.hypot(a, d):g} from ({x:.10g}, {y:.10g}){where}"


def _check_capture(capture: Cube, cube: Cube) -> None:
    if capture.bands != cube.bands or capture.cols not in (1, cube.cols):
        raise InputError(
            f"the reference {capture.path} has {capture.cols} columns and {capture.bands} bands, "
            f"but {cube.path} has {cube.cols} and {cube.bands}. Give a full frame, scan lines as "
            "wide as the cube, or one spectrum, all with the cube's bands."
        )
    if not same_axis(cube.axis, capture.axis, BandsConfig()):
        raise InputError(
            f"the bands of the reference {capture.path} lie elsewhere on the spectral axis than "
            f"those of {cube.path}. Capture both with the same settings."
        )


def same_axis(first: SpectralAxis | None, second: SpectralAxis | None, config: BandsConfig) -> bool:
    """Tell whether two axes agree band by band. An unknown axis agrees with any."""
    if first is None or second is None:
        return True
    if comparable(first, second) is None:
        return False
    return np.array_equal(nearest_bands(first, second, config), np.arange(len(second.values)))


class Block(NamedTuple):
    number: int  # among all blocks of the dataset; it seeds this block's random choices
    scene: int
    z: int
    rows: slice  # of the picture, so after binning


def blocks_of(scenes: Sequence[Scene]) -> list[Block]:
    places = [
        (index, z, slice(start, min(start + scene.block_rows, scene.shape[1])))
        for index, scene in enumerate(scenes)
        for z in range(scene.shape[0])
        for start in range(0, scene.shape[1], scene.block_rows)
    ]
    return [Block(number, *place) for number, place in enumerate(places)]
