"""A cube with its masks and reference captures, and how it is read in blocks of whole lines."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.limits import Resources
from somrpm._runtime.scratch import Scratch
from somrpm._runtime.threads import use_threads
from somrpm._typing import Array
from somrpm.config.schema import Config, InputConfig, PeaksConfig
from somrpm.cube import Cube, Georeference, Location
from somrpm.engine.masks import Use, mask_values, placed_mask, read_mask
from somrpm.engine.patterns import path_for
from somrpm.engine.references import check_capture, frame_lines, mean_line
from somrpm.errors import ConfigError
from somrpm.io.readers import PICKED, CubeLike, open_cubes, open_reference
from somrpm.preprocessing.bands import MARKED_BAD, BandChoice
from somrpm.preprocessing.gaps import GapFiller, gap_sample_size
from somrpm.preprocessing.masking import StoredBlock, ValidPixels, valid_pixels
from somrpm.preprocessing.noise_kinds import differ_as_counts
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.sentinels import find_sentinels
from somrpm.preprocessing.tissue import OffTissue, fit_off_tissue, sample_rows

BLOCK_VALUES = 1 << 20  # fixed, as it fixes the order of every floating-point sum
LEAST_BANDS = 16  # a pixel of fewer counts as this many values: its results take room too
SURVEY_VALUES = 1 << 18
SURVEY_LINES = (6, 64)
MOST_LINES = 1 << 14  # to look through for a sample, where few hold valid pixels
PICKING_BYTES = 1 << 27  # of the memory limit, for each thread that looks for peaks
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

    def block_rows(self, config: Config) -> int:
        """Return the rows in a block, after binning.

        Denoising takes blocks twice as high, as it makes more passes and needs a margin of rows.
        """
        _, rows, cols = self.shape
        row_values = self.cube.cols * self.cube.bands * self.config.bin
        values = BLOCK_VALUES * (2 if config.denoises else 1)
        fitting = min(values // row_values, BLOCK_VALUES // (LEAST_BANDS * cols))
        return min(max(1, fitting), rows)

    def read(
        self, z: int, rows: slice, bands: Array, zero_is_fill: bool, negative_is_fill: bool,
        fill: bool = True, flawless: bool = False,
    ) -> ValidPixels:  # fmt: skip
        """Return the valid pixels of some rows of one slice of the picture. See `valid_pixels`."""
        rules = bands, zero_is_fill, negative_is_fill
        stored = self._stored(z, rows, *self._survey)
        off_tissue = self.off_tissue if self.config.drop_off_tissue else None
        stored = replace(stored, off_tissue=off_tissue, flawless=flawless)
        return valid_pixels(stored, *rules, partial(self._fill, *rules) if fill else None)

    @cached_property
    def off_tissue(self) -> OffTissue | None:
        """Return what finds the pixels off this scene's tissue, if some of its lines have any."""
        rows = (row.measured()[1] for row in self._seeded_rows(NO_SENTINELS, False))
        return fit_off_tissue(*sample_rows(rows, self.shape[0] * self.shape[1], self.cube.bands))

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
                usable = np.flatnonzero(~found.saturated)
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
        return find_sentinels(sample), differ_as_counts(sample[pairs], sample[pairs + 1])

    def _seeded_rows(self, sentinels: Array, holds_counts: bool) -> Iterator[StoredBlock]:
        """Yield the picture's rows in a fixed random order, not to be binned."""
        depth, rows, _ = self.shape
        random = np.random.default_rng(0)
        for line in random.choice(depth * rows, min(depth * rows, MOST_LINES), replace=False):
            z, row = divmod(int(line), rows)
            yield replace(self._stored(z, slice(row, row + 1), sentinels, holds_counts), bin=1)

    def lines(self, z: int, rows: slice) -> tuple[int, int]:
        """Return the cube's first line behind some rows of the picture, and the end."""
        first, size = z * self.cube.rows, self.config.bin
        return first + rows.start * size, first + min(rows.stop * size, self.cube.rows)

    def _stored(self, z: int, rows: slice, sentinels: Array, holds_counts: bool) -> StoredBlock:
        """Read what lies behind some rows of one slice of the picture."""
        cube, size = self.cube, self.config.bin
        start, stop = self.lines(z, rows)
        mask = None if cube.read_mask is None else cube.read_mask(start, stop)
        for plane, wanted in ((self.keep_mask, True), (self.drop_mask, False)):
            if plane is not None:
                kept = self.marked(plane, z, rows) == wanted
                mask = kept if mask is None else mask & kept
        dark_line, white_line = self._reference_lines
        dark = frame_lines(self.dark, start, stop) if dark_line is None else dark_line
        white = frame_lines(self.white, start, stop) if white_line is None else white_line
        return StoredBlock(
            cube.read(start, stop), mask, cube.nodata, cube.settings.nodata is not False,
            self.bands.used, cube.gain, cube.offset, dark, white, size, sentinels, holds_counts,
        )  # fmt: skip

    def plane_values(self, plane: Cube, z: int, rows: slice) -> Array:
        return mask_values(plane, self.cube, self.config.bin, z, rows)

    def marked(self, plane: Cube, z: int, rows: slice) -> Array:
        return self.plane_values(plane, z, rows) != 0

    @cached_property
    def _reference_lines(self) -> list[Array | None]:
        return [mean_line(capture, self.cube) for capture in (self.dark, self.white)]


def open_scenes(
    cubes: Sequence[CubeLike], config: InputConfig, peaks: PeaksConfig = PICKED,
    resources: Resources | None = None, **options: Any,
) -> list[Scene]:  # fmt: skip
    """Open each cube once, with its masks and references. `options` are those of `open_cubes`."""
    threads = min(resources.threads, resources.memory // PICKING_BYTES + 1) if resources else 1
    with use_threads(threads):
        opened = open_cubes(cubes, config, peaks, **options)
    distinct: dict[object, Cube] = {}
    for given, cube in zip(cubes, opened, strict=True):
        files = frozenset(file.resolve() for file in cube.files)  # `*` names header and data both
        distinct.setdefault(files if isinstance(given, str | os.PathLike) else id(given), cube)
    return scenes_of(list(distinct.values()), config)


def scenes_of(cubes: Sequence[Cube], config: InputConfig) -> list[Scene]:
    """Add their masks and references to open cubes."""
    scratch = Scratch()
    # A file that serves all the cubes is opened once.
    opened_mask, opened_reference = cache(read_mask), cache(open_reference)

    def mask(cube: Cube, use: Use) -> Cube | None:
        name, values, bits = (getattr(config, f"{use}_{key}") for key in ("mask", "values", "bits"))
        if name is None:
            if values or bits:
                key = f"input.{use}_{'values' if values else 'bits'}"
                raise ConfigError(f"{key} needs input.{use}_mask, the quality layer.")
            return None
        found = opened_mask(path_for(cube.path, f"input.{use}_mask", name), use, values, bits)
        return placed_mask(found, use, cube, config.bin, scratch, quality=bool(values or bits))

    def capture(cube: Cube, key: str) -> Cube | None:
        if (name := getattr(config, key)) is None:
            return None
        found = opened_reference(path_for(cube.path, f"input.{key}", name), config.axes)
        check_capture(found, cube)
        return found

    return [
        Scene(
            cube, config, mask(cube, "keep"), mask(cube, "drop"),
            capture(cube, "dark"), capture(cube, "white"),
        )
        for cube in cubes
    ]  # fmt: skip


class Block(NamedTuple):
    number: int  # among all blocks of the dataset; it seeds this block's random choices
    scene: int
    z: int
    rows: slice  # of the picture, so after binning
    step: int  # from the first row of one of the scene's blocks to that of the next


def blocks_of(scenes: Sequence[Scene], config: Config) -> list[Block]:
    steps = [scene.block_rows(config) for scene in scenes]
    places = [
        (index, z, slice(start, min(start + step, scene.shape[1])), step)
        for index, (scene, step) in enumerate(zip(scenes, steps, strict=True))
        for z in range(scene.shape[0])
        for start in range(0, scene.shape[1], step)
    ]
    return [Block(number, *place) for number, place in enumerate(places)]
