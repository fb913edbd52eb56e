"""What a reader is asked for, and how the user's settings are applied to what it gives."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.config.schema import InputConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.axis import from_names, normalized_axis


@dataclass(frozen=True)
class Request:
    path: Path
    config: InputConfig
    scratch: Scratch
    role: Literal["cube", "plane", "reference"] = "cube"
    wavelengths: Array | None = None  # given as numbers; they replace the cube's own axis

    @property
    def axis_variable(self) -> str | None:
        """`input.wavelengths`, unless it names a text file."""
        name = self.config.wavelengths
        return None if name is None or Path(name).is_file() else name

    def refuse_array_settings(self, kind: str) -> None:
        """Refuse the settings for arrays, in a format that holds one and states its layout."""
        for key in ("variable", "axes", "shape", "order"):
            if getattr(self.config, key) is not None:
                raise ConfigError(
                    f"input.{key} does not apply to {self.path}: {kind} files hold one array "
                    "and state its layout. Remove the setting."
                )
        if self.axis_variable is not None:
            raise ConfigError(
                f"input.wavelengths: there is no file {self.axis_variable}, and {kind} files have "
                "no variables. Name a text file with one value a band."
            )


def _as_stored(value: float | None, dtype: np.dtype[Any]) -> float | None:
    """Return a no-data value as this type holds it, or None if it cannot.

    None also stands for NaN and infinity, which are missing whatever the file says.
    """
    if value is None or not math.isfinite(value):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            held = float(dtype.type(value))
        return held if math.isfinite(held) else None
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if value == float(high):  # a float cannot hold the largest 64-bit integers
        return high
    return int(value) if value == int(value) and low <= value <= high else None


def _nodata(cube: Cube, setting: float | bool | None) -> float | None:
    if setting is True:
        raise ConfigError("input.nodata cannot be true. Give the no-data value, or false for none.")
    if setting is False:
        return None
    held = _as_stored(cube.nodata if setting is None else setting, cube.dtype)
    if held is None and setting is not None and math.isfinite(setting):
        raise ConfigError(
            f"input.nodata is {setting:g}, which cannot occur in the {cube.dtype.name} values of "
            f"{cube.path}. Give the value as it is stored, before any scaling."
        )
    return held


def _axis(cube: Cube, request: Request) -> SpectralAxis | None:
    config, axis = request.config, cube.axis or from_names(cube.band_names)
    if config.wavelengths is not None and request.axis_variable is None:
        from somrpm.io.readers.text_tables import read_axis

        axis = read_axis(Path(config.wavelengths), cube.bands)
    if (given := request.wavelengths) is not None:
        if given.shape != (cube.bands,) or not np.isfinite(given).all():
            raise InputError(f"`wavelengths` must be {cube.bands} finite numbers, one a band.")
        axis = SpectralAxis(given, "")
    if axis is not None:
        axis = normalized_axis(replace(axis, unit=config.unit or axis.unit), cube.bands, cube.path)
    if axis is None and config.wavelengths is not None:
        raise InputError(
            f"input.wavelengths: {config.wavelengths} holds band numbers or gaps, not a spectral "
            "axis. Give one position a band, and input.unit if they do run 1, 2, 3."
        )
    if axis is None and config.unit is not None:
        raise ConfigError(
            f"input.unit is set, but {cube.path} has no spectral axis. "
            "Set input.wavelengths too, or remove input.unit."
        )
    return axis


def _per_band(values: Array | None, identity: float, name: str, cube: Cube) -> Array | None:
    if values is None or (values == identity).all():
        return None
    if values.size not in (1, cube.bands) or not np.isfinite(values).all():
        raise InputError(
            f"{cube.path} gives {np.isfinite(values).sum()} {name} values for {cube.bands} bands. "
            "Correct its metadata."
        )
    return np.broadcast_to(values.ravel(), cube.bands).astype(float)


def finished(cube: Cube, request: Request) -> Cube:
    names = cube.band_names
    usable = names is not None and len(names) == cube.bands and any(names)
    cube = replace(cube, band_names=names if usable else None)
    axis_file = request.config.wavelengths if request.axis_variable is None else None
    cube = replace(
        cube,
        files=(*cube.files, Path(axis_file)) if axis_file else cube.files,
        settings=request.config,
        changed=request.wavelengths is not None,
        nodata=_nodata(cube, request.config.nodata),
        axis=_axis(cube, request),
        gain=_per_band(cube.gain, 1, "gain", cube),
        offset=_per_band(cube.offset, 0, "offset", cube),
    )
    # Compiled kernels take neither truth values nor half or extended floats.
    wider = {"?": np.uint8, "e": np.float32, "g": np.float64}.get(cube.dtype.char)
    if wider is None:
        return cube
    stored = cube.read
    return replace(
        cube, dtype=np.dtype(wider), read=lambda start, stop: stored(start, stop).astype(wider)
    )
