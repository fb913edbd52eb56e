"""The passes before training: find the usable bands and pixels, and fit the preprocessing."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from somrpm._runtime.progress import stage
from somrpm._typing import Array
from somrpm.config.schema import DENOISING_STEPS, Config, InputConfig, StepName
from somrpm.denoising import fit_denoiser, holds_masses
from somrpm.engine.dataset import Dataset
from somrpm.engine.kept_signal import kept_signals
from somrpm.engine.reader import BlockReader
from somrpm.engine.references import same_axis
from somrpm.engine.scene import Block, Scene
from somrpm.errors import ConfigError, InputError
from somrpm.preprocessing.bands import (
    CONSTANT,
    EXCLUDED,
    MARKED_BAD,
    MISSING,
    NOISY,
    BandChoice,
    excluded_bands,
)
from somrpm.preprocessing.baseline import with_direction
from somrpm.preprocessing.masking import (
    ALL_ZERO,
    BORDER,
    FILL_BANDS,
    FILLED,
    FLAT_NEGATIVE,
    GAP,
    NO_DATA,
    RARE_ZEROS,
    WITH_DATA,
    PixelCounts,
    largest_value,
    negatives_are_rare,
)
from somrpm.preprocessing.matching import BandMatch, brightness
from somrpm.preprocessing.pairs import (
    neighbor_differences,
    neighbor_pairs,
    noisy_bands,
    usable_rows,
)
from somrpm.preprocessing.preparation import Preparation
from somrpm.preprocessing.sampling import Reservoir, ReservoirKeys, sample_size, thinned
from somrpm.preprocessing.scales import check_common_scale
from somrpm.preprocessing.spikes import SpikeRule, without
from somrpm.preprocessing.statistics import Moments, transformed
from somrpm.preprocessing.steps import FITTED_STEPS, Step, removes_scale

log = logging.getLogger(__name__)

EXPECTED_VALID = 0.4  # of the pixels, at least: with fewer, the samples take another pass
LEVEL_PIXELS = 251  # of a block
NAMED_CUBES = 20
OFFERED_SCENES = 4  # only the first are searched for matrix, unless it is to be left out
OFFERED_SHARE = 0.03  # a smaller region, such as a hole, takes few of the colors
FLAT_SHARE = 0.02
BIN_ROUNDING = 64 * np.finfo(float).eps  # the mean of equal values may be off in its last digits


@dataclass(frozen=True)
class CubeStatistics:
    """What the first pass finds."""

    bands: BandChoice
    zero_is_fill: bool
    negative_is_fill: bool
    moments: Moments  # of the valid pixels in the used bands, spikes and all
    sample: Array  # of those pixels
    pairs: list[Array]  # two arrays of such pixels that are neighbors, if they will be denoised
    by_scene: list[PixelCounts]
    levels: list[Array]  # for each scene, a column with the brightness of some pixels
    unfilled: bool  # whether pixels were left out whose gaps can be filled
    saturated: bool  # whether any is saturated throughout
    short: bool  # whether the samples are too small, as fewer pixels were valid than expected

    @property
    def counts(self) -> PixelCounts:
        whole = PixelCounts.empty(self.bands.total)
        for counts in self.by_scene:
            whole.add(counts)
        return whole

    def without_constant(self, constant: Array) -> CubeStatistics:
        sample, *pairs = (part.compress(~constant, axis=1) for part in (self.sample, *self.pairs))
        bands = self.bands.dropping(self.bands.used[constant], CONSTANT)
        moments = self.moments.of_bands(~constant)
        return replace(self, bands=bands, moments=moments, sample=sample, pairs=pairs)


class _Rules(NamedTuple):
    """The arguments of `Scene.read`."""

    bands: Array
    zero_is_fill: bool
    negative_is_fill: bool
    fill: bool


def inspect_cubes(
    dataset: Dataset, bands: BandChoice, seed: int, training: bool = False
) -> CubeStatistics:
    """Find the bands and pixels that hold data. For `training`, the moments hold only the ranges.

    It takes one pass, and another whenever its findings may change how a pixel is judged: a band
    is missing, say, or flat pixels are data. So the last pass judges as all later ones do.
    """
    guessed = len(bands.used) > 0 and _looks_sparse(dataset, bands.used)
    zero_is_fill, negative_is_fill = not guessed, True
    fill = False  # most gaps go with the bands that are dropped
    expected = EXPECTED_VALID * sum(scene.pixels for scene in dataset.scenes)
    while True:
        if not len(bands.used):
            reasons = "; ".join(f"{why}: {which}" for why, which in bands.dropped().items())
            raise InputError(f"{name_of(dataset)} has no band left, so no valid pixel ({reasons}).")
        rules = _Rules(bands.used, zero_is_fill, negative_is_fill, fill)
        found = _inspect_pass(dataset, bands, rules, seed, training, expected)
        whole, constant = found.counts, _constant(found.moments, dataset.config.input)
        if (fewer := _without_missing(bands, found.by_scene, constant)) is not bands:
            bands = fewer
            continue
        if guessed:  # it must hold without the zeros of the empty pixels
            guessed, empty = False, whole.pixels[ALL_ZERO] / max(whole.pixels[WITH_DATA], 1)
            if zero_is_fill := whole.zero_share(bands.used) - empty < RARE_ZEROS:
                continue
        if found.unfilled:
            fill = True
            continue
        if zero_is_fill and whole.zero_share(bands.used) >= RARE_ZEROS:
            zero_is_fill = False
            if whole.pixels[ALL_ZERO]:
                continue
        if found.short:
            expected = 0
            continue
        if negative_is_fill and not negatives_are_rare(found.sample):
            negative_is_fill = False
            if whole.pixels[FLAT_NEGATIVE]:
                continue
        if constant.all() or not constant.any():
            break
        if not _may_hide_fill(dataset, found, constant):
            found = found.without_constant(constant)
            break
        # A dead band hides that a border is flat, and that border has swayed the two rules.
        bands, negative_is_fill = bands.dropping(bands.used[constant], CONSTANT), True
        zero_is_fill |= bool(found.moments.low[constant].any())
    if not found.moments.count:
        raise no_valid_pixel(name_of(dataset))
    for scene, counts in zip(dataset.scenes, found.by_scene, strict=True):
        if not counts.pixels[WITH_DATA]:
            log.warning("%s has no valid pixel", scene.cube.path)
    return replace(found, zero_is_fill=bool(zero_is_fill), negative_is_fill=negative_is_fill)


def _looks_sparse(dataset: Dataset, bands: Array) -> bool:
    """Guess from one line that empty pixels are data, which saves counts a second pass."""
    depth, rows, _ = (scene := dataset.scenes[0]).shape
    found = scene.read(depth // 2, slice(rows // 2, rows // 2 + 1), bands, True, True, fill=False)
    return found.counts.zero_share(bands) > 2 * RARE_ZEROS


def _may_hide_fill(dataset: Dataset, found: CubeStatistics, constant: Array) -> bool:
    """Tell whether any pixel might be judged otherwise without the constant bands.

    None is if the others' ranges rule out that one is negative, empty or saturated throughout.
    """
    low, high, used = found.moments.low, found.moments.high, found.bands.used
    if calibrations(dataset.config.input) or np.count_nonzero(~constant) < FILL_BANDS:
        return True
    for cube in (scene.cube for scene in dataset.scenes):
        gain = np.ones(len(used)) if cube.gain is None else cube.gain[used]
        if cube.offset is not None or gain.min() <= 0:
            return True
        if (high / gain)[~constant].min() > 0.999 * largest_value(cube.dtype):
            return True
    floor = low[~constant].max()
    may_be_empty = floor == 0 and low[constant].any()  # beside dead bands of 0, it was seen as such
    return bool(floor < 0 or may_be_empty or found.counts.pixels[[FILLED, GAP]].any())


def _constant(moments: Moments, config: InputConfig) -> Array:
    """Return which bands have one value; all of them if there is no pixel."""
    if not moments.count:
        return np.ones(len(moments.low), bool)
    rounding = BIN_ROUNDING if config.bin > 1 else 0
    return moments.high <= moments.low + rounding * np.abs(moments.low)


def _without_missing(bands: BandChoice, by_scene: list[PixelCounts], constant: Array) -> BandChoice:
    """Drop bands that most pixels lack, unless those may be a border with values in dead bands."""
    missing = np.any([counts.mostly_missing[bands.used] for counts in by_scene], axis=0)
    if not missing.any():
        return bands
    if constant[~missing].all():
        empty = np.any([c.missing[bands.used] >= max(c.pixels[WITH_DATA], 1) for c in by_scene], 0)
        if empty.any():
            missing = empty
        elif not (constant.all() or missing.all()):
            return bands.dropping(bands.used[~missing], CONSTANT)
    return bands.dropping(bands.used[missing], MISSING)


def name_of(dataset: Dataset) -> str:
    count = len(dataset.scenes)
    return str(dataset.scenes[0].cube.path) if count == 1 else f"the set of {count} cubes"


def no_valid_pixel(name: object) -> InputError:
    return InputError(
        f"{name} has no valid pixel: each is no-data, border fill, masked, or has many gaps. "
        "Check input.nodata and the masks."
    )


def _inspect_pass(
    dataset: Dataset, choice: BandChoice, rules: _Rules, seed: int, training: bool, expected: float
) -> CubeStatistics:
    levels: list[list[Array]] = [[] for _ in dataset.scenes]
    by_scene = [PixelCounts.empty(scene.cube.bands) for scene in dataset.scenes]
    moments = Moments.range_of(np.empty((0, len(choice.used))))
    unfilled = saturated = False
    # A pass that is repeated without constant or noisy bands draws the same pixels.
    size = sample_size(len(choice.keeping(CONSTANT).keeping(NOISY).used))
    sample, pairs = Reservoir(size, seed, expected), Reservoir(size // 2, seed, expected)
    pair_keys = pairs.reservoir_keys if training and dataset.config.denoises else None
    look = partial(_inspect_block, rules, training, sample.reservoir_keys, pair_keys)
    for block, part in dataset.map(look, "Checking"):
        by_scene[block.scene].add(part.counts)
        levels[block.scene].append(part.levels)
        moments += part.moments
        unfilled, saturated = unfilled or part.unfilled, saturated or part.saturated
        sample.add(*part.sample)
        if part.pairs:
            pairs.add(*part.pairs)
    (pixels,), neighbors = sample.columns(), pairs.columns()
    short = len(pixels) < size < expected
    short |= bool(neighbors) and len(neighbors[0]) < size // 2 < expected
    return CubeStatistics(
        choice, rules.zero_is_fill, rules.negative_is_fill, moments, pixels, neighbors, by_scene,
        list(map(np.concatenate, levels)), unfilled, saturated, short,
    )  # fmt: skip


class _InspectedBlock(NamedTuple):
    counts: PixelCounts
    moments: Moments
    sample: tuple[Array, Array]  # keys for the reservoir, and pixels
    pairs: tuple[Array, Array, Array] | None
    levels: Array
    unfilled: bool
    saturated: bool


def _inspect_block(
    rules: _Rules, training: bool, keys: ReservoirKeys, pair_keys: ReservoirKeys | None,
    scene: Scene, block: Block,
) -> _InspectedBlock:  # fmt: skip
    found = scene.read(block.z, block.rows, *rules)
    unfilled = bool(found.counts.pixels[FILLED]) and not rules.fill
    if unfilled and not found.counts.mostly_missing[rules.bands].any():
        found, unfilled = scene.read(block.z, block.rows, *rules._replace(fill=True)), False
    values, pairs = found.values, None
    drawn, own = keys.draw(block.number, len(values))
    usable = ~found.saturated[drawn]
    sample = own[usable], values.take(drawn[usable], axis=0)
    if pair_keys:
        first, second = neighbor_pairs(usable_rows(found.valid, found.saturated))
        drawn, own = pair_keys.draw(block.number, len(first))
        pairs = own, values.take(first[drawn], axis=0), values.take(second[drawn], axis=0)
    with np.errstate(over="ignore"):  # a spike may overflow
        levels = np.abs(thinned(values, LEVEL_PIXELS)).mean(axis=1, dtype=float, keepdims=True)
    moments = Moments.range_of(values) if training else Moments.of(values)
    saturated = bool(found.saturated.any())
    return _InspectedBlock(found.counts, moments, sample, pairs, levels, unfilled, saturated)


@dataclass(frozen=True)
class Cleaned:
    reader: BlockReader
    valid_pixels: int
    sample: Array  # seeded training pixels, as `Preparation.pixels` takes them
    counts: PixelCounts
    spectra: Array  # a few pixels in physical units
    pairs: Sequence[Array] = ()  # of neighbors in physical units, until a denoiser is fitted


def calibrations(config: InputConfig) -> tuple[str, ...]:
    given = {"dark": config.dark, "white": config.white, "bin": config.bin > 1}
    return tuple(name for name in given if given[name])


def inspect_dataset(dataset: Dataset, training: bool = False) -> CubeStatistics:
    """Find the bands and pixels that training would use, with the dataset's settings."""
    config = dataset.config
    bands = _common_bands(dataset, config)
    bands = bands.dropping(excluded_bands(config.bands, bands.total, bands.axis), EXCLUDED)
    if not len(bands.used) and EXCLUDED in bands.reasons:
        raise ConfigError("bands.exclude and bands.exclude_ranges leave no band.")
    found = inspect_cubes(dataset, bands, config.seed, training)
    if config.bands.drop_noisy and not _constant(found.moments, config.input).all():
        noisy = _noisy(dataset, _cleaned(found, config).reader, config.bands.min_snr)
        if len(noisy):
            found = inspect_cubes(
                dataset, found.bands.dropping(noisy, NOISY), config.seed, training
            )
    return found


def choose_bands(dataset: Dataset) -> Cleaned:
    """Clean the bands and find the spikes. No preprocessing step is fitted yet."""
    config, found = dataset.config, inspect_dataset(dataset, training=True)
    if _constant(found.moments, config.input).all():
        count = found.moments.count
        what = "only one valid pixel" if count == 1 else f"{count:,} valid pixels, all identical"
        raise InputError(
            f"{name_of(dataset)} has {what}: no band varies, so there is nothing to colour."
        )
    _check_not_tiny(dataset, found)
    bands, cleaned = found.bands, _cleaned(found, config)
    if config.bands.check_scale and not removes_scale(config.preprocess):
        paths = [scene.cube.path for scene in dataset.scenes]
        check_common_scale(paths, found.levels, partial(_some_pixels, dataset, cleaned.reader))
    _warn_of_flat_pixels(cleaned.sample, config.input)
    log_off_tissue(dataset)
    for reason, numbers in bands.dropped().items():
        count = bands.reasons.count(reason)
        log.info("Dropped %d of %d bands, %s: %s", count, bands.total, reason, numbers)
    return cleaned


def _check_not_tiny(dataset: Dataset, found: CubeStatistics) -> None:
    """Refuse float32 values whose spread, or the far smaller noise, has no float32 reciprocal."""
    least = 1e-33 if dataset.config.denoises else 1e-38
    largest = np.abs([found.moments.low, found.moments.high]).max()
    if found.sample.dtype == np.float32 and largest < least:
        raise InputError(
            f"{name_of(dataset)} holds values too small to compute with (below {least:g}). "
            "Integers look so if the header calls them floats. Check its data type and byte "
            "order, or store the cube in a smaller unit."
        )


def log_off_tissue(dataset: Dataset) -> None:
    """Say where none was found although it was to be left out, or else offer to leave it out."""
    if dataset.config.input.drop_off_tissue:
        for scene in dataset.scenes:
            if scene.off_tissue is None:
                log.info("No off-tissue region found in %s: nothing is left out", scene.cube.path)
    elif "auto" in dataset.config.preprocess:
        for scene in dataset.scenes[:OFFERED_SCENES]:
            found = scene.off_tissue if holds_masses(scene.bands) else None
            if found and found.share > OFFERED_SHARE:
                log.info(
                    "About %.0f%% of %s looks like matrix off the tissue. To give the tissue all "
                    "the colours, set input.drop_off_tissue=true.",
                    100 * found.share, scene.cube.path,
                )  # fmt: skip
                break


def _some_pixels(dataset: Dataset, reader: BlockReader, scene: int) -> Array:
    """Read a scene until it has given enough pixels to tell its kind of noise."""
    parts: list[Array] = []
    wanted = sample_size(len(reader.match.bands)) // 8
    for block in dataset.blocks:
        if block.scene == scene and sum(map(len, parts)) < wanted:
            found, spikes = reader.read(dataset.scenes[scene], block)
            parts.append(without(found.values, spikes | ~found.values.any(axis=1)))
    return np.concatenate(parts)


@stage("read")
def clean_dataset(dataset: Dataset, max_pixels: int | None = None) -> Cleaned:
    """Choose the bands, and fit the preprocessing steps, with a pass for each that needs one."""
    with stage("read"):
        kept_signals(dataset)
    chosen = choose_bands(dataset)
    reader, sample = chosen.reader, chosen.sample
    if max_pixels is not None and max_pixels < chosen.valid_pixels:
        reader = replace(reader, quotas=_quotas(dataset, reader, max_pixels))
    for name in dataset.config.preprocess:
        if name in DENOISING_STEPS:
            reader, sample = _with_denoiser(dataset, reader, chosen, auto=name == "auto")
            continue
        step = Step(name)
        if name in FITTED_STEPS:
            parts = dataset.map(partial(_moments, reader, name), f"Fitting {name}")
            step = Step.fit(name, reduce(add, (part for _, part in parts)))
        if name == "continuum":  # water vapor shows best as it was measured
            step = Step.continuum(chosen.sample, reader.preparation.bands, dataset.config.denoise)
        preparation = replace(reader.preparation, steps=(*reader.preparation.steps, step))
        if name == "baseline":
            few = reader.preparation.preprocessed(thinned(sample, 1024))
            baseline = with_direction(dataset.config.baseline, few, preparation.bands.positions)
            preparation = replace(preparation, baseline=baseline)
        reader = replace(reader, preparation=preparation)
    preparation = reader.preparation.pivoted(sample).with_novelty(chosen.sample)
    return replace(chosen, reader=replace(reader, preparation=preparation), sample=sample, pairs=())


def _with_denoiser(
    dataset: Dataset, reader: BlockReader, chosen: Cleaned, auto: bool
) -> tuple[BlockReader, Array]:
    """Return a reader that denoises after the steps so far, and a sample of what it reads."""
    preparation = replace(reader.preparation, steps=(), earlier_steps=reader.preparation.steps)
    read = replace(reader, preparation=preparation).to_denoise
    sample, first, second = (
        transformed(preparation.before_denoising, part) if preparation.earlier_steps else part
        for part in (chosen.sample, *chosen.pairs)
    )
    denoiser, averager, sample = fit_denoiser(
        dataset, read, sample, (first, second), preparation.bands, auto
    )
    preparation = replace(preparation, denoiser=denoiser)
    return replace(reader, preparation=preparation, averager=averager), sample


def _common_bands(dataset: Dataset, config: Config) -> BandChoice:
    first = next((scene for scene in dataset.scenes if scene.cube.axis), dataset.scenes[0])
    bands = first.bands
    odd = [
        f"{scene.cube.path} ({_band_summary(scene)})"
        for scene in dataset.scenes
        if scene.cube.bands != bands.total
        or not same_axis(bands.axis, scene.cube.axis, config.bands)
    ]
    if odd:
        more = f" and {len(odd) - NAMED_CUBES} more" if len(odd) > NAMED_CUBES else ""
        raise InputError(
            f"the bands of {', '.join(odd[:NAMED_CUBES])}{more} differ from those of "
            f"{first.cube.path} ({_band_summary(first)}). Train on cubes with the same bands."
        )
    bad = {band for scene in dataset.scenes for band in scene.cube.bad_bands}
    return bands.dropping(bad, MARKED_BAD)


def _band_summary(scene: Scene) -> str:
    bands = scene.bands
    span = f" from {bands.label(0)} to {bands.label(bands.total - 1)}" if bands.axis else ""
    return f"{bands.total} bands{span}"


def _cleaned(found: CubeStatistics, config: Config) -> Cleaned:
    bands, sample, pairs = found.bands, found.sample, found.pairs
    spikes = SpikeRule.fit(sample)
    if has_spikes := not spikes.excludes(found.moments.low, found.moments.high):
        sample, faulty = without(sample, spikes.find(sample)), list(map(spikes.find, pairs))
        pairs = [without(part, np.any(faulty, axis=0)) for part in pairs]
    preparation = Preparation(
        bands, found.zero_is_fill, calibrations(config.input), spikes,
        brightness(sample, [0.01, 0.5, 0.99]), config.savgol,
        negative_is_fill=found.negative_is_fill,
    )  # fmt: skip
    flawless = not (found.saturated or found.counts.pixels[[FILLED, NO_DATA, BORDER, GAP]].any())
    reader = BlockReader(
        preparation, BandMatch(bands.used), seed=config.seed, flawless=flawless,
        has_spikes=has_spikes,
    )  # fmt: skip
    spectra = thinned(sample, 256).copy()
    return Cleaned(reader, found.moments.count, sample, found.counts, spectra, pairs)


def _warn_of_flat_pixels(sample: Array, config: InputConfig) -> None:
    """Warn if many pixels have one and the same value in every band.

    Some products fill their borders with a value that could also be a measurement.
    """
    few = thinned(sample, 2048)
    levels = few[(few == few[:, :1]).all(axis=1) & (few[:, 0] != 0), 0]
    if config.nodata is None and few.shape[1] >= FILL_BANDS and len(levels):
        values, counts = np.unique(levels, return_counts=True)
        if counts.max() > max(FLAT_SHARE * len(few), 1):
            log.warning(
                "%.0f%% of the pixels are %s in every band, and are used as data. "
                "If that is fill, set input.nodata to the value that the file stores.",
                100 * counts.max() / len(few), str(values[counts.argmax()]),
            )  # fmt: skip


def _noisy(dataset: Dataset, reader: BlockReader, min_snr: float) -> Array:
    used = reader.preparation.bands.used
    pixels = differences = Moments.of(np.empty((0, len(used))))
    for _, (own, between) in dataset.map(partial(_noise_moments, reader), "Measuring noise"):
        pixels, differences = pixels + own, differences + between
    return used[noisy_bands(pixels, differences, min_snr)]


def _noise_moments(reader: BlockReader, scene: Scene, block: Block) -> tuple[Moments, Moments]:
    found, spikes = reader.read(scene, block)
    differences = neighbor_differences(usable_rows(found.valid, spikes), found.values)
    return Moments.of(without(found.values, spikes)), differences


def _quotas(dataset: Dataset, reader: BlockReader, pixels: int) -> Array:
    """Share a seeded sample of that many pixels out among the blocks."""
    counts = np.array([count for _, count in dataset.map(partial(_count, reader), "Counting")])
    random = np.random.default_rng(reader.seed)
    drawn = random.choice(counts.sum(), min(pixels, counts.sum()), replace=False)
    owners = np.searchsorted(np.cumsum(counts), drawn, side="right")
    return np.bincount(owners, minlength=len(counts))


def _count(reader: BlockReader, scene: Scene, block: Block) -> int:
    return len(reader.training_values(scene, block))


def _moments(reader: BlockReader, name: StepName, scene: Scene, block: Block) -> Moments:
    return Step.moments(name, reader.preparation.preprocessed(reader.training_values(scene, block)))
