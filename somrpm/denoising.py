"""The passes that fit `auto` and `denoise`: the noise, the directions, and the features' scales."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from somrpm._typing import Array
from somrpm.config.schema import NoiseKind
from somrpm.engine.averaging import Averager, Read
from somrpm.engine.dataset import Dataset
from somrpm.engine.memory import Budget
from somrpm.engine.scene import Block, Scene
from somrpm.errors import ConfigError, InputError
from somrpm.preprocessing.bands import BandChoice, band_numbers
from somrpm.preprocessing.denoiser import Choices, Denoiser
from somrpm.preprocessing.directions import Signal, find_signal
from somrpm.preprocessing.features import fit_features
from somrpm.preprocessing.noise_kinds import (
    LEAST_BANDS_TO_TELL,
    are_peak_areas,
    is_jagged,
    is_poisson,
    noise_kind,
)
from somrpm.preprocessing.noise_model import NoiseModel, Unpredictable, fit_noise_model
from somrpm.preprocessing.pairs import without_copies
from somrpm.preprocessing.preparation import LARGEST, TOO_LARGE
from somrpm.preprocessing.rare import Outliers, Rare, outlier_detector, rare_directions
from somrpm.preprocessing.sampling import Extremes, Reservoir, ReservoirKeys, sample_size, thinned
from somrpm.preprocessing.smoothing import Averaged, Smoother
from somrpm.preprocessing.spikes import without
from somrpm.preprocessing.statistics import group_sums
from somrpm.preprocessing.steps import hides_noise_level, steps_before_denoising
from somrpm.preprocessing.stray_values import StrayValues
from somrpm.preprocessing.water_vapor import water_vapor_bands
from somrpm.preprocessing.window import choose_window

log = logging.getLogger(__name__)

TILE = 4  # pixels a side
OUTLIERS = 128
LOADING_PIXELS = 4096


class Denoising(NamedTuple):
    denoiser: Denoiser
    averager: Averager
    sample: Array  # a table of averaged pixels


def fit_denoiser(
    dataset: Dataset, read: Read, sample: Array, pairs: tuple[Array, Array], bands: BandChoice,
    auto: bool,
) -> Denoising:  # fmt: skip
    """Fit the denoiser to the cubes. Without `auto`, no features are fitted.

    `sample` holds pixels as `read` gives them, and `pairs` hold such pixels that are neighbors.
    """
    if max(sample.max(), -sample.min()) >= LARGEST:
        raise InputError(TOO_LARGE)
    config = dataset.config.denoise
    if auto and config.brightness == "auto" and "continuum" in dataset.config.preprocess:
        config = replace(config, brightness="ignore")  # what is left of it is the hull's noise
    pairs, spacing = without_copies(*pairs)
    if spacing > 1:
        log.info("%.0f%% of neighbours are equal, and taken as copies", 100 - 100 / spacing)
    noise = _fit_noise(dataset, sample, pairs, bands, auto)
    # The logarithm of peak areas has tamed their stray values already.
    strays = None if noise.kind == "multiplicative" else StrayValues.fit(sample, *pairs)
    read_sound = strays and partial(_strays_as_spikes, read, strays)
    if strays:
        sample, pairs = _without_strays(strays, sample, *pairs)
        noise = _fit_noise(dataset, sample, pairs, bands, auto)

    def tile_halves() -> list[Array]:
        work = partial(_tile_halves, read_sound or read, noise)
        halves = _sampled(dataset, work, sample_size(sample.shape[1]), "Seeking signal")
        for half in halves:
            half -= half.sum(axis=0) / max(len(half), 1)
        return halves

    count = None if config.directions == "auto" else config.directions
    own_noise = hides_noise_level(dataset.config.preprocess, int(np.count_nonzero(noise.scale)))
    signal = find_signal(
        noise, noise.evened(sample) if own_noise else sample, pairs, tile_halves, count
    )
    rare = _find_rare(dataset, read, noise, signal, sample)
    directions = np.hstack([signal.directions, rare.directions])
    few, common = thinned(sample, LOADING_PIXELS), signal.directions.shape[1]
    scores = noise.project(few, directions)[:, :-1].astype(float)
    window = choose_window(noise, signal, scores[:, :common], directions.shape[1], spacing, config)
    smoother = Smoother(noise, directions, replace(window, own_noise=own_noise))
    averager = Averager(read, smoother, Budget(dataset.plan.averaged).allocate)
    size = sample_size(directions.shape[1] if auto else sample.shape[1])
    (averaged,) = _sampled(dataset, partial(_averaged, averager, read_sound), size, "Averaging")

    loadings = np.linalg.pinv(scores, 1e-6) @ noise.residuals(few)
    features, brightness = None, float(config.brightness != "ignore")
    if auto:
        weight = 0.0 if config.brightness == "ignore" else config.brightness
        features, brightness = fit_features(
            Averaged.of(averaged, len(loadings)), smoother, signal, rare.spectra,
            loadings[:common] * noise.deviations, None if weight == "auto" else weight,
        )  # fmt: skip
    ignored = bands.used[noise.scale == 0]
    choices = Choices(
        noise.kind,
        signal.in_shape or (signal.in_brightness and brightness > 0) or len(rare.spectra) > 0,
        common if count or signal.in_shape else 0, len(rare.spectra), max(window.radii, default=0),
        round(brightness, 2), band_numbers(ignored) if len(ignored) else "",
    )  # fmt: skip
    log.info("%s", choices.sentence())
    if not choices.signal:
        log.warning("Nothing rose above the noise: no part of the cube differs from the rest.")
    return Denoising(Denoiser(smoother, loadings, features, choices), averager, averaged)


def _without_strays(
    strays: StrayValues, sample: Array, first: Array, second: Array
) -> tuple[Array, tuple[Array, Array]]:
    found, in_pairs = strays.find(sample), strays.find(first) | strays.find(second)
    log.info(
        "About %.2g%% of the pixels have stray values, and may show as dots", 100 * found.mean()
    )
    return without(sample, found), (without(first, in_pairs), without(second, in_pairs))


def _strays_as_spikes(
    read: Read, strays: StrayValues, scene: Scene, z: int, rows: slice
) -> tuple[Array, Array, Array]:
    valid, values, spikes = read(scene, z, rows)
    return valid, values, spikes | strays.find(values)


def _fit_noise(
    dataset: Dataset, sample: Array, pairs: tuple[Array, Array], bands: BandChoice, auto: bool
) -> NoiseModel:
    config, errors = dataset.config.denoise, Unpredictable(sample)
    kind = _kind(sample, errors, pairs, bands) if config.noise == "auto" else config.noise
    means = sample.mean(axis=0, dtype=float)
    if kind != "optical" and (means.min() < -0.01 * means.max() or means.sum() <= 0):
        raise ConfigError(
            f"denoise.noise={kind} needs positive intensities, and some bands are negative on "
            "average. Use optical, or leave out the step of `preprocess` that centres them."
        )
    ignored = np.zeros(len(means), bool)
    if config.water_vapor == "ignore" or (config.water_vapor == "auto" and auto):
        told = config.water_vapor == "ignore"
        ignored = water_vapor_bands(bands.used_axis, means, np.sqrt(errors.variances), told)
    earlier = steps_before_denoising(dataset.config.preprocess)
    if "continuum" in earlier:  # it has made the bands in water vapor even, if it found any
        wet = water_vapor_bands(bands.used_axis, means, np.sqrt(errors.variances), told=True)
        ignored |= wet & (not errors.variances[wet].any())
    return fit_noise_model(kind, sample, errors, pairs, ignored, "baseline" in earlier)


def _kind(
    sample: Array, errors: Unpredictable, pairs: tuple[Array, Array], bands: BandChoice
) -> NoiseKind:
    """Return the kind of noise: counts, multiplicative or optical.

    The texture of an optical scene is proportional too, so only peaks get the second test.
    """
    kind = noise_kind(sample, errors.variances)
    if kind == "multiplicative" or sample.min() < 0:
        return kind
    if not (picked := bands.axis and bands.axis.picking) and is_poisson(sample, errors.variances):
        return kind  # its neighbors may differ by texture alone
    if picked and kind == "optical":
        return "multiplicative" if sample.shape[1] >= LEAST_BANDS_TO_TELL else kind
    peaks = kind == "counts" or holds_masses(bands) or is_jagged(sample)
    return "multiplicative" if peaks and are_peak_areas(pairs) else kind


def holds_masses(bands: BandChoice) -> bool:
    return bands.axis is not None and bands.axis.unit == "m/z"


def _find_rare(
    dataset: Dataset, read: Read, noise: NoiseModel, signal: Signal, sample: Array
) -> Rare:
    pixels = sum(scene.pixels for scene in dataset.scenes)
    detector, outliers = outlier_detector(noise, signal, sample, pixels), Extremes(OUTLIERS)
    for _, found in dataset.map(partial(_outliers, read, detector), "Seeking rare materials"):
        outliers.add(*found)
    return rare_directions(detector, outliers.rows)


def _sampled(
    dataset: Dataset, draw: Callable[..., tuple[Array, ...]], size: int, doing: str
) -> list[Array]:
    """Make a pass in which `draw` gives a block's keys and rows for a reservoir sample."""
    reservoir = Reservoir(size, dataset.config.seed)
    for _, part in dataset.map(partial(draw, reservoir.reservoir_keys), doing):
        reservoir.add(*part)
    return reservoir.columns()


def _tiles(valid: Array, spikes: Array) -> tuple[Array, Array]:
    """Return each usable pixel's tile, and its color on a chessboard. Low blocks get wide tiles."""
    row, col = (without(each, spikes) for each in np.nonzero(valid))
    width = TILE * TILE // min(TILE, len(valid))
    return row // TILE * math.ceil(valid.shape[1] / width) + col // width, (row + col) % 2


def _tile_halves(
    read: Read, noise: NoiseModel, keys: ReservoirKeys, scene: Scene, block: Block
) -> tuple[Array, ...]:
    """Draw tiles, and give the mean residual of each half, scaled to unit noise."""
    valid, values, spikes = read(scene, block.z, block.rows)
    tiles, colors = _tiles(valid, spikes)
    groups, count = 2 * tiles + colors, 2 * int(tiles.max(initial=0)) + 2
    sizes = np.bincount(groups, minlength=count)
    # The logarithm of a mean would make a new direction of every edge.
    values, linear = without(values, spikes), noise.floor is None
    means = group_sums(values if linear else noise.residuals(values), groups, count, values.dtype)
    means /= np.maximum(sizes, 1).astype(values.dtype)[:, None]
    variances = noise.brightness(means) if noise.kind == "counts" else np.ones(count)
    whole = 2 * np.flatnonzero((sizes * variances > 0).reshape(-1, 2).all(axis=1))
    drawn, own = keys.draw(block.number, len(whole))
    halves = np.append(whole[drawn], whole[drawn] + 1)
    means = means.take(halves, axis=0)
    residuals = noise.residuals(means) if linear else means
    residuals *= np.sqrt(sizes[halves] / variances[halves]).astype(values.dtype)[:, None]
    return own, *np.split(residuals.astype(np.float32, copy=False), 2)


def _outliers(read: Read, detector: Outliers, scene: Scene, block: Block) -> tuple[Array, Array]:
    """Return the scores and spectra of the pixels that the common directions explain least.

    With few counts, a grain shows only in the sum of its pixels. So tiles are scored too.
    """
    valid, values, spikes = read(scene, block.z, block.rows)
    groups, found = [without(values, spikes)], Extremes(OUTLIERS)
    if detector.noise.kind == "counts":
        tiles, _ = _tiles(valid, spikes)
        groups.append(group_sums(groups[0], tiles, int(tiles.max(initial=0)) + 1, values.dtype))
    for spectra in groups:
        scores = detector.scores(spectra)
        found.add(scores[scores > detector.least], spectra[scores > detector.least])
    return found.scores, found.rows


def _averaged(
    averager: Averager, read_sound: Read | None, keys: ReservoirKeys, scene: Scene, block: Block
) -> tuple[Array, ...]:
    spikes, table = averager.block(scene, block)
    if read_sound:
        *_, spikes = read_sound(scene, block.z, block.rows)
    drawn, own = keys.draw(block.number, len(table))
    return own[~spikes[drawn]], table[drawn[~spikes[drawn]]]
