"""The fitted `auto` or `denoise` step, what it chose, and its place in an archive."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct, structs

from somrpm._typing import Array
from somrpm.config.schema import NoiseKind, StepName
from somrpm.io.archive import Archive
from somrpm.preprocessing.features import Features
from somrpm.preprocessing.noise_model import NoiseModel
from somrpm.preprocessing.smoothing import Averaged, Smoother
from somrpm.preprocessing.window import Window

NOISE_WORDS = {"counts": "counting", "optical": "optical", "multiplicative": "multiplicative"}


class Choices(Struct, frozen=True):
    """What users are told. metrics.json has it under `denoise`."""

    noise: NoiseKind
    signal: bool  # whether anything rose above the noise
    directions: int
    rare_directions: int
    radius: int
    brightness: float
    water_vapor_bands: str

    def sentence(self) -> str:
        rare = f" and {self.rare_directions} of rare materials" * bool(self.rare_directions)
        parts = [
            f"{NOISE_WORDS[self.noise].capitalize()} noise",
            f"{self.directions} direction{'s' * (self.directions != 1)} of signal{rare}",
            f"similar neighbours averaged within {self.radius} px"
            if self.radius
            else "no averaging",
            f"brightness weighs {self.brightness:g}" if self.brightness else "brightness ignored",
        ]
        if self.water_vapor_bands:
            parts.append(f"water vapour ignored in bands {self.water_vapor_bands}")
        return "; ".join(parts)

    def summary(self) -> dict[str, Any]:
        return structs.asdict(self)


@dataclass(frozen=True)
class Denoiser:
    """`auto` gives features. `denoise` has none, and gives spectra that other steps can take."""

    smoother: Smoother
    loadings: Array  # (scores, bands): the residual that goes with each score
    features: Features | None
    choices: Choices

    @property
    def name(self) -> StepName:
        return "denoise" if self.features is None else "auto"

    def result(self, table: Array) -> Array:
        """Return float32 rows for a table of averaged pixels."""
        if self.features is not None:
            return self.features.of(table, self.smoother)
        pixels, smoother = Averaged.of(table, len(self.loadings)), self.smoother
        scores, brightness = pixels.scores.astype(float), pixels.brightness
        if not self.choices.brightness:
            scores, brightness = scores / smoother.divisor(brightness)[:, None], np.ones(len(table))
        with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
            return smoother.noise.spectra(scores @ self.loadings, brightness).astype(np.float32)


class DenoiserText(Struct):
    choices: Choices
    window: Window
    features: tuple[float, float] | None  # their `unusual` and `noise`


NOISE_ARRAYS = ("scale", "mean", "to_brightness", "floor")
FEATURE_ARRAYS = ("center", "matrix", "thresholds", "gains", "whitening")


def pack_denoiser(denoiser: Denoiser) -> tuple[DenoiserText, dict[str, Array | None]]:
    smoother, features = denoiser.smoother, denoiser.features
    arrays = {"directions": smoother.directions, "loadings": denoiser.loadings}
    arrays |= {name: getattr(smoother.noise, name) for name in NOISE_ARRAYS}
    numbers = None
    if features is not None:
        arrays |= {name: getattr(features, name) for name in FEATURE_ARRAYS}
        numbers = features.unusual, features.noise
    text = DenoiserText(denoiser.choices, smoother.window, numbers)
    return text, {f"denoise_{name}": array for name, array in arrays.items()}


def unpack_denoiser(text: DenoiserText, archive: Archive, bands: int) -> Denoiser:
    def array(name: str, *shape: int | None) -> Array:
        return archive.array(f"denoise_{name}", shape)

    window, kind, rare = text.window, text.choices.noise, text.choices.rare_directions
    if not all(0 < radius <= 64 for radius in window.radii):
        raise ValueError("its radii are out of range")
    if not 0 <= window.brightness_round <= len(window.radii):
        raise ValueError("its rounds of averaging disagree")
    floor = array("floor", bands) if kind == "multiplicative" else None
    scale, mean, to_brightness = (array(name, bands) for name in NOISE_ARRAYS[:3])
    directions = array("directions", bands, None)
    scores, features = directions.shape[1], None
    if text.features is not None:
        common = scores - rare + 1
        features = Features(
            array("center", scores + 1), array("matrix", common, common), array("thresholds", rare),
            array("gains", rare), array("whitening", scores, scores), *text.features,
        )  # fmt: skip
    smoother = Smoother(NoiseModel(kind, scale, mean, to_brightness, floor), directions, window)
    return Denoiser(smoother, array("loadings", scores, bands), features, text.choices)
