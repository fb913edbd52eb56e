"""Files of bare arrays: which one is the cube, which way it lies, and where its axis is."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from somrpm._runtime.files import MOST_BANDS
from somrpm._typing import Array
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.axis import labeled_axis
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import (
    Shape,
    Source,
    flagged_bad,
    folded,
    in_memory,
    line_major,
    make_cube,
)

log = logging.getLogger(__name__)

AXIS_NAME = re.compile(
    r"(?:(?:cent(?:er|re|ral)|band)_?)?"
    r"(?:wave_?(?:length|number)s?|wave|wls?|wvls?|lambda|m_?zs?|mz_?(?:values|axis)|mass(?:es)?"
    r"|raman_?shifts?|energy(?:_?loss)?|energies)"
    r"(?:_[^_]{1,4})?"
)
MOST_LISTED = 12
NDIM = {"cube": (3, 4), "plane": (2, 3), "reference": (1, 2, 3)}


@dataclass(frozen=True)
class Variable:
    name: str
    shape: Shape
    source: Callable[[], Source]
    axes: str | None = None  # where the file says
    unit: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)  # fields of the Cube

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def leaf(self) -> str:
        return re.split(r"[/.]", self.name)[-1].lower()

    @property
    def is_vector(self) -> bool:
        return self.size == max(self.shape, default=0)

    def __str__(self) -> str:
        return f"{self.name} ({' x '.join(map(str, self.shape))})"


def _listed(variables: list[Variable]) -> str:
    largest = sorted(variables, key=lambda variable: -variable.size)
    more = f" and {len(largest) - MOST_LISTED} smaller" if len(largest) > MOST_LISTED else ""
    return ", ".join(map(str, largest[:MOST_LISTED])) + more


def _named(request: Request, variables: list[Variable], key: str, name: str) -> Variable:
    found = [variable for variable in variables if variable.name == name.strip("/")] or [
        variable for variable in variables if variable.leaf == name.lower()
    ]
    if len(found) != 1:
        also = ", and there is no such file" if key == "wavelengths" else ""
        setting = "`label_field`" if request.role == "plane" else f"input.{key}"
        raise InputError(
            f"{request.path} has no one numeric variable named '{name}'{also}. "
            f"Set {setting} to one of: {_listed(found or variables)}."
        )
    return found[0]


def _not_a_cube(request: Request, chosen: Variable, variables: list[Variable]) -> InputError:
    wanted = " or ".join(map(str, NDIM[request.role]))
    message = f"{request.path}: {chosen} has {len(chosen.shape)} dimensions, not {wanted}."
    if request.role == "cube" and len(chosen.shape) == 2:
        grids = [other.shape[:2] for other in variables if len(other.shape) > 1]
        grids += [(math.isqrt(max(chosen.shape)),) * 2]
        fitting = [grid for grid in grids if math.prod(grid) in chosen.shape and min(grid) > 1]
        shape = "{},{}".format(*fitting[0]) if fitting else "ROWS,COLS"
        message += (
            f" If it is a table of spectra, give the image's size: `input.shape=[{shape}]`."
            " If it is an image of one band: `input.axes=yx`."
        )
    if len(variables) > 1:
        message += f" For another array, set input.variable to one of: {_listed(variables)}."
    return InputError(message)


def _choose(request: Request, variables: list[Variable]) -> Variable:
    config = request.config
    if not variables:
        raise InputError(f"{request.path} holds no numeric array. Save the data as a plain array.")
    stated = 2 if config.shape else len(config.axes or "")
    dimensions = (stated,) if stated else NDIM[request.role]
    if config.variable is not None:
        chosen = _named(request, variables, "variable", config.variable)
    else:
        candidates = [each for each in variables if not AXIS_NAME.fullmatch(each.leaf)]
        if request.role == "plane":  # labels often share a file with their cube
            flat = [each for each in candidates if len(each.shape) == 2 and not each.is_vector]
            candidates = flat or candidates
        chosen, *others = sorted(candidates or variables, key=lambda variable: -variable.size)
        rivals = [each for each in others if len(each.shape) in dimensions]
        if len(chosen.shape) in dimensions and rivals and 2 * rivals[0].size >= chosen.size:
            remedy = "Set input.variable to" if request.role == "cube" else "Name, or save alone,"
            raise InputError(
                f"{request.path} has more than one variable that could be meant. "
                f"{remedy} one of: {_listed(variables)}."
            )
    if not stated and len(chosen.shape) not in dimensions:
        raise _not_a_cube(request, chosen, variables)
    return chosen


def _fold(request: Request, chosen: Variable, shape: tuple[int, int], order: str) -> Source:
    axes, pixels = request.config.axes, math.prod(shape)
    fitting = [
        letters
        for letters, length in zip(("pb", "bp"), chosen.shape, strict=False)
        if length == pixels and axes in (None, letters)
    ]
    if len(chosen.shape) != 2 or not fitting:
        raise ConfigError(
            f"input.shape folds a 2-D table of {pixels:,} spectra (input.axes: pb or bp), but "
            f"{request.path} has {chosen}. Correct input.shape, input.axes or input.variable."
        )
    if len(fitting) > 1:
        raise ConfigError(
            f"{request.path}: {chosen} is square. Set input.axes to pb if each row is a spectrum, "
            "or to bp if each column is."
        )
    table = chosen.source()
    return folded(table if fitting == ["pb"] else table.reversed(), *shape, order)


def _axes(request: Request, chosen: Variable, axis_lengths: set[int]) -> str:
    count, axes = len(chosen.shape), request.config.axes
    if axes is not None:
        if sorted(axes.lower()) != sorted("yxbz"[:count]) or not 2 <= count <= 4:
            raise ConfigError(
                f"input.axes is '{axes}', but {request.path} has {chosen}. Give a letter for each "
                "dimension: y and x, then b (bands) for a third and z for a fourth, in any order."
            )
        return axes.lower()
    if chosen.axes is not None:
        return chosen.axes
    # The bands come last, unless the length of the spectral axis shows otherwise.
    places = [place for place, length in enumerate(chosen.shape) if length in axis_lengths]
    spatial = "yxz"[: count - 1]
    if count == 2:
        return "yx"
    if not places or count - 1 in places:
        return spatial + "b"
    if len(places) > 1 or count == 4:
        raise InputError(
            f"{request.path}: the spectral axis does not fit the last dimension of {chosen}. "
            "Set input.axes to its order, such as byx or bzyx."
        )
    axes = spatial[: places[0]] + "b" + spatial[places[0] :]
    log.info("%s: reading %s as %s, to fit its spectral axis", request.path, chosen, axes)
    return axes


def _spectral_axis(variable: Variable, variables: list[Variable]) -> SpectralAxis:
    def values(of: Variable) -> Array:
        return np.array(of.source().whole().real, float).ravel()

    widths = [each for each in variables if each.leaf == "fwhm" and each.size == variable.size]
    fwhm = values(widths[0]) if len(widths) == 1 else None
    return labeled_axis(values(variable), variable.leaf, fwhm, variable.unit)


def _axis_lists(request: Request, variables: list[Variable], chosen: Variable) -> list[Variable]:
    """List the variables that may be the spectral axis, whatever their length."""
    if request.axis_variable is not None:
        lists = [_named(request, variables, "wavelengths", request.axis_variable)]
    else:
        lists = [
            each for each in variables if AXIS_NAME.fullmatch(each.leaf) and each is not chosen
        ]
    return [each for each in lists if each.is_vector and each.size <= MOST_BANDS]


def _laid_out(
    request: Request, chosen: Variable, axis_lengths: set[int], order: str
) -> tuple[Source, str]:
    config = request.config
    if config.shape is not None:
        return _fold(request, chosen, config.shape, config.order or order), "yxb"
    if config.order is not None:
        raise ConfigError("input.order says how input.shape folds a table. Set both, or neither.")
    if request.role == "reference" and len(chosen.shape) < 3:
        bands = chosen.size if chosen.is_vector else chosen.shape[1]
        return in_memory(np.array(chosen.source().whole()).reshape(1, -1, bands)), "yxb"
    return chosen.source(), _axes(request, chosen, axis_lengths)


def read_variables(
    request: Request, kind: str, variables: list[Variable], order: str = "C"
) -> Cube:
    """`order` is how the format's users fold a table of spectra."""
    variables = [variable for variable in variables if variable.shape and variable.size]
    chosen = _choose(request, variables)
    lists = _axis_lists(request, variables, chosen)
    source, axes = _laid_out(request, chosen, {each.size for each in lists}, order)
    bands = source.shape[axes.index("b")] if "b" in axes else 1
    lists = [each for each in lists if each.size == bands]
    if request.axis_variable is not None and not lists:
        raise InputError(
            f"input.wavelengths: '{request.axis_variable}' is not a list of {bands} values, one "
            f"for each band of {chosen} in {request.path}. Check it, and input.axes."
        )
    metadata = dict(chosen.metadata)
    if len(lists) == 1:
        metadata["axis"] = _spectral_axis(lists[0], variables)
    elif lists and request.config.wavelengths is None:
        log.warning("%s: set input.wavelengths to one of %s", request.path, _listed(lists))
    flags = [each for each in variables if each.leaf in ("bbl", "good_wavelengths")]
    if len(flags) == 1 and flags[0].size == bands:
        metadata["bad_bands"] = flagged_bad(flags[0].source().whole())
    source, axes = line_major(request.path, request.scratch, source, axes)
    return make_cube(request.path, kind, source, axes, **metadata)
