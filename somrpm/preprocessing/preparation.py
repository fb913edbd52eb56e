"""All that training learned about turning a cube's values into the pixels that the SOM sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from somrpm._typing import Array
from somrpm.config.schema import (
    DENOISING_STEPS,
    BaselineConfig,
    PeaksConfig,
    SavgolConfig,
    StepName,
)
from somrpm.cube import Picking, SpectralAxis
from somrpm.io.archive import Archive
from somrpm.preprocessing.bands import BandChoice
from somrpm.preprocessing.denoiser import Denoiser, DenoiserText, pack_denoiser, unpack_denoiser
from somrpm.preprocessing.features import Features
from somrpm.preprocessing.novelty import Extent, NoveltyRule, pack_novelty, unpack_novelty
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.spikes import SpikeRule
from somrpm.preprocessing.steps import (
    BACKGROUND_STEPS,
    SCALE_FREE_STEPS,
    Step,
    apply_step,
    rescale,
    stored_parts,
)

LARGEST = float(np.finfo(np.float32).max)
TOO_LARGE = (
    "the cube holds values too large to compute with (3e38 or more). "
    "If they mark missing data, set input.nodata."
)
FAR_OFFSET = 256  # in standard deviations: from here on, float32 would lose digits that matter


@dataclass(frozen=True)
class Preparation:
    """`pixels` gives float32 values that differ from the preprocessed ones by `origin`.

    No distance depends on that shift. Leaving it out keeps sparse data sparse under a step that
    subtracts a mean, and keeps the digits of data on a large offset.
    """

    bands: BandChoice
    zero_is_fill: bool
    calibrations: tuple[str, ...]  # which of input.dark, .white and .bin the training cubes had
    spikes: SpikeRule
    brightness: Array  # low, usual and high mean absolute value of a pixel, in physical units
    savgol: SavgolConfig
    steps: tuple[Step, ...] = ()
    pivot: Array | None = None  # subtracted before the last, affine steps
    negative_is_fill: bool = False
    # With a denoiser, `steps` are those after it, and `pixels` takes a table of averaged pixels.
    earlier_steps: tuple[Step, ...] = ()
    denoiser: Denoiser | None = None
    novelty: NoveltyRule | None = None  # it takes `for_novelty`; older archives have none
    baseline: BaselineConfig = field(default_factory=BaselineConfig)

    @property
    def step_names(self) -> tuple[StepName, ...]:
        middle = [self.denoiser.name] if self.denoiser else []
        return *(s.name for s in self.earlier_steps), *middle, *(s.name for s in self.steps)

    @property
    def features(self) -> Features | None:
        return self.denoiser.features if self.denoiser else None

    @property
    def sees_brightness(self) -> bool:
        if self.denoiser and not self.denoiser.choices.brightness:
            return False
        return not set(self.step_names) & set(SCALE_FREE_STEPS)

    @property
    def removes_background(self) -> bool:
        """Tell whether a step takes out a factor or a baseline, which then makes no pixel novel."""
        return bool(set(self.step_names) & set(BACKGROUND_STEPS))

    def for_novelty(self, values: Array, pixels: Array | None = None) -> Array:
        """Return what novelty is judged on. Give the values' `pixels` if they are at hand."""
        if not self.removes_background:
            return values
        if self.denoiser:
            return self.before_denoising(values)
        return self.pixels(values) if pixels is None else pixels

    def own_pixels(self, values: Array, judged: Array, rows: Array | slice) -> Array:
        """Return what the SOM would see of these rows if the denoiser did not average.

        `judged` is from `for_novelty`, which may have done the slow steps already.
        """
        assert self.denoiser is not None
        spectra = judged[rows] if self.removes_background else self.before_denoising(values[rows])
        return self.pixels(self.denoiser.smoother.channels(spectra))

    def with_novelty(self, sample: Array) -> Preparation:
        """Add a rule that still lacks its extent. `sample` is in physical units."""
        ignored = np.zeros(sample.shape[1], bool)
        if self.denoiser:
            ignored = self.denoiser.smoother.noise.scale == 0
        judged = self.for_novelty(thinned(sample, 2048))
        return replace(self, novelty=NoveltyRule.fit(judged, ignored))

    def with_extent(self, extent: Extent) -> Preparation:
        return replace(self, novelty=self.novelty and replace(self.novelty, extent=extent))

    def extent_of(self, judged: Array, spikes: Array) -> Extent:
        """Return the extremes of pixels that come from `for_novelty`."""
        assert self.novelty is not None
        return self.novelty.extent_of(judged, spikes)

    def marked(self, judged: Array, spikes: Array) -> Array:
        """Return which of the pixels from `for_novelty` lie far beyond all training pixels."""
        if self.novelty is None:
            return np.zeros(len(judged), bool)
        return self.novelty.find(judged, spikes, self.sees_brightness)

    @property
    def dimensions(self) -> int:
        """Return how many values the SOM sees of a pixel: its features, or else its bands."""
        return len(self.features or self.bands.used)

    @cached_property
    def _affine_tail(self) -> tuple[int, Array, Array]:
        """Merge the last, affine steps. Return the count of the others, the scale and the shift."""
        count, bands = len(self.steps), self.dimensions
        scale, shift = np.ones(bands), np.zeros(bands)
        while count and (step := self.steps[count - 1]).is_affine:
            assert step.scale is not None and step.shift is not None
            count, scale = count - 1, scale * step.scale
            shift = shift - step.shift * scale
        return count, scale, shift

    @property
    def origin(self) -> Array:
        _, scale, shift = self._affine_tail
        return shift if self.pivot is None else self.pivot * scale + shift

    def preprocessed(self, values: Array, steps: int | None = None) -> Array:
        """Apply the first `steps`, or all, keeping the values' type."""
        values = self.denoiser.result(values) if self.denoiser else values
        return self._apply(self.steps[:steps], values)

    def before_denoising(self, values: Array) -> Array:
        return self._apply(self.earlier_steps, values)

    def without_neighbors(self, values: Array) -> Array:
        """Return what `pixels` takes, for pixels in physical units that are not averaged."""
        if self.denoiser is None:
            return values
        return self.denoiser.smoother.channels(self.before_denoising(values))

    def _apply(self, steps: Sequence[Step], values: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
            for step in steps:
                values = apply_step(step, values, self.bands, self.savgol, self.baseline)
        return values

    def pixels(self, values: Array) -> Array:
        if values.dtype == np.float32 and not self.steps and self.pivot is None:
            return self.preprocessed(values)
        count, scale, _ = self._affine_tail
        values = self.preprocessed(values, count)
        pixels = np.empty(values.shape, np.float32)
        pivot = np.zeros(len(scale)) if self.pivot is None else self.pivot
        rescale(values, pivot, scale, LARGEST, pixels)
        return pixels

    def pivoted(self, sample: Array) -> Preparation:
        """Choose a pivot for the bands that lie far from zero."""
        count = self._affine_tail[0]
        if self.denoiser or (count and sample.dtype == np.float32):  # it is rounded already
            return self
        few = self.preprocessed(thinned(sample, 1024), count)
        far = np.abs(few[0]) > FAR_OFFSET * few.std(axis=0, dtype=np.float64)
        return replace(self, pivot=np.where(far, few[0], 0.0).astype(float) if far.any() else None)


class PickingText(Struct):
    config: PeaksConfig
    tolerance: Annotated[float, Meta(ge=1e-9)]
    reach: Annotated[float, Meta(ge=0, le=1)]


class PreparationText(Struct):
    band_reasons: tuple[str, ...]
    band_names: tuple[str, ...] | None
    band_unit: str | None
    zero_is_fill: bool
    calibrations: tuple[str, ...]
    steps: tuple[StepName, ...]
    savgol: SavgolConfig
    negative_is_fill: bool = False  # archives without it took such pixels as data
    denoiser: DenoiserText | None = None
    band_quantity: str = ""
    band_unit_assumed: bool | None = None
    picking: PickingText | None = None
    baseline: BaselineConfig = BaselineConfig()


def pack_preparation(preparation: Preparation) -> tuple[PreparationText, dict[str, Array]]:
    bands, axis, denoiser = preparation.bands, preparation.bands.axis, preparation.denoiser
    denoiser_text, arrays = pack_denoiser(denoiser) if denoiser else (None, {})
    picking = axis.picking if axis else None
    text = PreparationText(
        bands.reasons,
        bands.names,
        axis.unit if axis else None,
        preparation.zero_is_fill,
        preparation.calibrations,
        preparation.step_names,
        preparation.savgol,
        preparation.negative_is_fill,
        denoiser_text,
        axis.quantity if axis else "",
        axis.assumed if axis else None,
        PickingText(picking.config, picking.tolerance, picking.reach) if picking else None,
        baseline=preparation.baseline,
    )
    arrays |= {
        "used_bands": bands.used,
        "band_positions": None if axis is None else axis.values,
        "band_widths": None if axis is None else axis.widths,
        "reference_peaks": picking.reference if picking else None,
        "median": preparation.spikes.median,
        "spike_radius": np.array(preparation.spikes.radius),
        "brightness": preparation.brightness,
        "pivot": preparation.pivot,
    }
    if preparation.novelty:
        arrays |= pack_novelty(preparation.novelty)
    for index, step in enumerate(preparation.earlier_steps + preparation.steps):
        arrays |= {f"step_{index}_shift": step.shift, f"step_{index}_scale": step.scale}
    return text, {name: array for name, array in arrays.items() if array is not None}


def unpack_preparation(text: PreparationText, archive: Archive) -> Preparation:
    total, used = (len(text.band_reasons),), (text.band_reasons.count(""),)
    if not used[0] or len(text.band_names or text.band_reasons) != total[0]:
        raise ValueError("its lists of bands disagree")
    axis = None
    if text.band_unit is not None:
        positions = archive.array("band_positions", total)
        widths, assumed = archive.optional("band_widths", total), text.band_unit_assumed
        axis = SpectralAxis(positions, text.band_unit, widths, text.band_quantity, assumed)
        if how := text.picking:
            reference = np.ascontiguousarray(archive.array("reference_peaks", (2, None)), float)
            axis = replace(axis, picking=Picking(how.config, reference, how.tolerance, how.reach))
    steps = tuple(
        Step(name, **{p: archive.array(f"step_{index}_{p}", used) for p in stored_parts(name)})
        for index, name in enumerate(name for name in text.steps if name not in DENOISING_STEPS)
    )
    earlier = next((at for at, name in enumerate(text.steps) if name in DENOISING_STEPS), 0)
    if (text.denoiser is None) != (len(steps) == len(text.steps)):
        raise ValueError("its steps and its denoising disagree")
    return Preparation(
        BandChoice(text.band_reasons, axis, text.band_names),
        text.zero_is_fill,
        text.calibrations,
        SpikeRule(
            archive.array("median", used), archive.array("spike_radius", (), finite=False).item()
        ),
        archive.array("brightness", (3,), finite=False),
        text.savgol,
        steps[earlier:],
        archive.optional("pivot", used),
        text.negative_is_fill,
        steps[:earlier],
        unpack_denoiser(text.denoiser, archive, *used) if text.denoiser else None,
        unpack_novelty(archive, *used),
        baseline=text.baseline,
    )
