"""Files of bare arrays: which one is the cube, which way it lies, and where its axis is."""

import logging
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.files import MOST_BANDS
from somrpm._typing import Array
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers.axis import NO_UNIT, counts_bands, labeled_axis
from somrpm.io.readers.lazy_cube import flagged_bad, make_cube
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Shape, Source, folded, in_memory, line_major
from somrpm.io.readers.variables.band_axis import likelier_band_axis
from somrpm.io.readers.variables.dimensions import AXIS_NAME, Attributes, is_settled, named_axes
from somrpm.io.readers.variables.fold_order import is_folded_wrongly
from somrpm.io.readers.variables.packing import unpacked

log = logging.getLogger(__name__)

COMPANION_NAME = re.compile(
    r"(?:^|_)(?:unc|uncertainty|err|errors?|std|sigma|variance|flags?|mask|quality|qa|qc)(?:_|$)"
)
COORDINATE_NAMES = ("lat", "latitude", "lon", "longitude")
PICTURE_CHANNELS = 4
TESTED_ON_OPENING = 1 << 26  # bytes; a larger packed array is tested when it is decoded anyway
MOST_LISTED = 12
NDIM = {"cube": (3, 4), "plane": (2, 3), "reference": (1, 2, 3)}


class Dimension(NamedTuple):
    name: str
    path: str  # the name that its coordinate variable has, or would have
    role: str = ""


@dataclass(frozen=True)
class Variable:
    name: str
    shape: Shape
    source: Callable[[], Source]
    axes: str | None = None  # where the file says
    unit: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)  # fields of the Cube
    guessed: bool = False  # whether `axes` is only the format's custom
    dimensions: tuple[Dimension, ...] = ()
    attributes: Attributes = field(default_factory=dict)
    numeric: bool = True
    auxiliary: bool = False  # whether it is known not to be the cube

    @classmethod
    def group(cls, name: str, attributes: Attributes) -> Variable:
        """Stand for something that has attributes, but no values to read."""
        return cls(name, (), lambda: in_memory(np.empty(0)), attributes=attributes)

    @property
    def roles(self) -> list[str]:
        return [each.role for each in self.dimensions] or [""] * len(self.shape)

    def values(self) -> Array:
        """Read a short list, in physical units."""
        source = self.source()
        if source.dtype.kind in "uif":
            source = unpacked(source, self.attributes)
        return np.ravel(source.whole())

    def lies_along(self, dimension: Dimension) -> bool:
        return [each.path for each in self.dimensions] == [dimension.path]

    def squeezed(self, count: int) -> Variable:
        """Drop dimensions of length 1, the least telling first, until `count` are left."""
        singles = [place for place, length in enumerate(self.shape) if length == 1]
        singles.sort(key=lambda place: "tzbyx".find(self.roles[place] or "t"))
        dropped = singles[: max(0, len(self.shape) - count)]
        if not dropped or self.axes is not None:
            return self
        kept = [place for place in range(len(self.shape)) if place not in dropped]
        shape = tuple(self.shape[place] for place in kept)

        def source() -> Source:
            whole = self.source()

            def get(region: Region) -> Array:
                parts = dict(zip(kept, region, strict=True))
                full = tuple(parts.get(place, slice(0, 1)) for place in range(len(self.shape)))
                return whole.get(full).squeeze(tuple(dropped))

            return replace(whole, shape=shape, get=get)

        dimensions = tuple(each for place, each in enumerate(self.dimensions) if place in kept)
        return replace(self, shape=shape, source=source, dimensions=dimensions)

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


def coordinate_of(dimension: Dimension, variables: list[Variable]) -> Variable | None:
    named = (each for each in variables if each.name == dimension.path)
    return next((each for each in named if each.lies_along(dimension)), None)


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
            f"{request.path} has no single numeric variable named '{name}'{also}. "
            f"Set {setting} to one of: {_listed(found or variables)}."
        )
    return found[0]


def _not_a_cube(request: Request, chosen: Variable, variables: list[Variable]) -> InputError:
    wanted = " or ".join(map(str, NDIM[request.role]))
    count = "1 dimension" if len(chosen.shape) == 1 else f"{len(chosen.shape)} dimensions"
    message = f"{request.path}: {chosen} has {count}, not {wanted}."
    if request.role == "cube" and len(chosen.shape) == 2:
        grids = [other.shape[:2] for other in variables if len(other.shape) > 1]
        grids += [(math.isqrt(max(chosen.shape)),) * 2]
        fitting = [grid for grid in grids if math.prod(grid) in chosen.shape and min(grid) > 1]
        shape = "{},{}".format(*fitting[0]) if fitting else "ROWS,COLS"
        message += (
            f" If it is a table of spectra, give the image's size: `input.shape=[{shape}]`."
            " If it is an image of one band: `input.axes=yx`."
        )
    if len(chosen.shape) > 4:
        message += " Save a part of it that has one dimension fewer."
    if len(variables) > 1:
        message += f" For another array, set input.variable to one of: {_listed(variables)}."
    return InputError(message)


def _is_picture(variable: Variable) -> bool:
    lengths = [length for length in variable.shape if length > 1]
    return len(lengths) < 3 or (len(lengths) == 3 and min(lengths) <= PICTURE_CHANNELS)


def _candidates(request: Request, variables: list[Variable]) -> list[Variable]:
    """Leave out what the file shows not to be meant."""
    lists = [each for each in variables if AXIS_NAME.fullmatch(each.leaf)]
    found = [each for each in variables if not AXIS_NAME.fullmatch(each.leaf)]
    if request.role == "plane":  # labels often share a file with their cube
        found = [each for each in found if each.leaf not in COORDINATE_NAMES]
        return [each for each in found if len(each.shape) == 2 and not each.is_vector] or found
    found = [each for each in found if not each.auxiliary]
    shapes = {each.shape for each in found if not COMPANION_NAME.search(each.leaf)}
    found = [
        each for each in found if not (each.shape in shapes and COMPANION_NAME.search(each.leaf))
    ]
    lengths = {each.size for each in lists if each.is_vector and each.size > PICTURE_CHANNELS}

    def is_spectral(variable: Variable) -> bool:
        named = "b" in variable.roles and not _is_picture(variable)
        return named or not lengths.isdisjoint(variable.shape)

    if request.config.shape or not any(len(each.shape) > 2 and is_spectral(each) for each in found):
        return found
    return [each for each in found if is_spectral(each) or not _is_picture(each)]


def _is_rival(other: Variable, largest: Variable) -> bool:
    """Tell whether this array could also be the cube.

    A color preview may be far larger than the cube that it shows.
    """
    return 2 * other.size >= largest.size or (_is_picture(largest) and not _is_picture(other))


def _choose(request: Request, variables: list[Variable]) -> Variable:
    config = request.config
    if not variables:
        raise InputError(f"{request.path} holds no numeric array. Save the data as a plain array.")
    stated = 2 if config.shape else len(config.axes or "")
    dimensions = (stated,) if stated else NDIM[request.role]
    if config.variable is not None:
        chosen = _named(request, variables, "variable", config.variable)
    else:
        candidates = _candidates(request, variables) or variables
        chosen, *others = sorted(candidates, key=lambda variable: -variable.size)
        rivals = [
            each for each in others if len(each.shape) in dimensions and _is_rival(each, chosen)
        ]
        if len(chosen.shape) in dimensions and rivals:
            remedy = "Set input.variable to" if request.role == "cube" else "Name, or save alone,"
            raise InputError(
                f"{request.path} has more than one variable that could be meant. "
                f"{remedy} one of: {_listed(variables)}."
            )
    if not stated and len(chosen.shape) not in dimensions:
        raise _not_a_cube(request, chosen, variables)
    return chosen


def _tested(source: Source, test: Callable[[], None]) -> Source:
    """Run a test of a guess, which raises an error if the values speak against it."""
    once = cache(test)

    def get(region: Region) -> Array:
        once()
        return source.get(region)

    if source.decoded and math.prod(source.shape) * source.dtype.itemsize > TESTED_ON_OPENING:
        return replace(source, get=get)
    test()
    return source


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
    table = chosen.source() if fitting == ["pb"] else chosen.source().reversed()
    other = "F" if order == "C" else "C"

    def test() -> None:
        if is_folded_wrongly(table, *(shape if order == "C" else shape[::-1])):
            raise InputError(
                f"{request.path}: folded in order {order}, {chosen} gives a scrambled image. "
                f"Use `input.order={other}`, or swap the rows and columns of input.shape. "
                f"If the image is right as it is, use `input.order={order}`."
            )

    return folded(table if request.config.order else _tested(table, test), *shape, order)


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
    if is_settled(chosen.roles) or "t" in chosen.roles:
        return named_axes(chosen.roles)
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


def _is_guess(request: Request, chosen: Variable, axis_lengths: set[int]) -> bool:
    stated = request.config.axes or request.config.shape or (chosen.axes and not chosen.guessed)
    fitting = sum(length in axis_lengths for length in chosen.shape)
    settled = stated or is_settled(chosen.roles) or (fitting == 1 and not chosen.axes)
    return request.role == "cube" and len(chosen.shape) > 2 and not settled


def _test_axes(request: Request, chosen: Variable, source: Source, axes: str) -> None:
    place = likelier_band_axis(source, axes.index("b"))
    if place is not None:
        others = [length for at, length in enumerate(source.shape) if at != place]
        depth = others.index(min(others))  # a volume has fewer slices than rows, as a rule
        spatial = "yx" if len(others) == 2 else "yx"[:depth] + "z" + "yx"[depth:]
        raise InputError(
            f"{request.path}: {chosen} does not say which of its dimensions holds the bands, "
            f"and its values look like spectra along dimension {place + 1}, not "
            f"{axes.index('b') + 1}. Use `input.axes={spatial[:place]}b{spatial[place:]}`, or "
            f"`input.axes={axes}` if it does have {source.shape[axes.index('b')]} bands."
        )


def _spectral_axis(variable: Variable, variables: list[Variable]) -> SpectralAxis:
    def values(of: Variable) -> Array:
        return of.values().real.astype(float)

    widths = [each for each in variables if each.leaf == "fwhm" and each.size == variable.size]
    fwhm = values(widths[0]) if len(widths) == 1 else None
    return labeled_axis(values(variable), variable.leaf, fwhm, variable.unit)


def _lists_along(
    dimension: Dimension, lists: list[Variable], variables: list[Variable]
) -> list[Variable]:
    """Narrow the lists of the right length down to those that the file ties to the bands."""
    along = [each for each in lists if each.lies_along(dimension)]
    if dimension.role in ("t", "z"):
        return along
    if own := coordinate_of(dimension, variables):
        measured = own.unit.lower() not in (*NO_UNIT, "1") or AXIS_NAME.fullmatch(own.leaf)
        if measured and not (along and counts_bands(own.values())):
            return [own]
    return along or lists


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


@dataclass(frozen=True)
class Selection:
    """The array that is the cube, and what has been learned about it."""

    variable: Variable
    source: Source
    axes: str
    metadata: dict[str, Any]  # fields of the Cube

    def dimension(self, letter: str) -> Dimension | None:
        dimensions = self.variable.dimensions
        named = len(dimensions) == len(self.axes)  # a folded table has lost its dimensions
        return dimensions[self.axes.index(letter)] if named and letter in self.axes else None

    def cube(self, request: Request, kind: str) -> Cube:
        source, axes = line_major(request.path, request.scratch, self.source, self.axes)
        return make_cube(request.path, kind, source, axes, **self.metadata)


def select(request: Request, variables: list[Variable], order: str = "C") -> Selection:
    """Choose the cube among a file's variables, with its axes and its metadata.

    `order` is how the format's users fold a table of spectra.
    """
    config = request.config
    count = 2 if config.shape else len(config.axes or "yxb")
    variables = [
        each.squeezed(count) for each in variables if each.numeric and each.shape and each.size
    ]
    chosen = _choose(request, variables)
    lists = _axis_lists(request, variables, chosen)
    lengths = {each.size for each in lists}
    source, axes = _laid_out(request, chosen, lengths, order)
    if _is_guess(request, chosen, lengths):
        source = _tested(source, partial(_test_axes, request, chosen, source, axes))
    selection = Selection(chosen, source, axes, dict(chosen.metadata))
    bands = source.shape[axes.index("b")] if "b" in axes else 1
    lists = [each for each in lists if each.size == bands]
    if request.axis_variable is not None and not lists:
        raise InputError(
            f"input.wavelengths: '{request.axis_variable}' is not a list of {bands} values, one "
            f"for each band of {chosen} in {request.path}. Check it, and input.axes."
        )
    if request.axis_variable is None and (dimension := selection.dimension("b")):
        lists = _lists_along(dimension, lists, variables)
    if lists and all(np.array_equal(each.values(), lists[0].values()) for each in lists[1:]):
        selection.metadata["axis"] = _spectral_axis(lists[0], variables)
    elif lists and config.wavelengths is None:
        log.warning("%s: set input.wavelengths to one of %s", request.path, _listed(lists))
    flags = [each for each in variables if each.leaf in ("bbl", "good_wavelengths")]
    if len(flags) == 1 and flags[0].size == bands:
        selection.metadata["bad_bands"] = flagged_bad(flags[0].source().whole())
    return selection


def read_variables(
    request: Request, kind: str, variables: list[Variable], order: str = "C"
) -> Cube:
    return select(request, variables, order).cube(request, kind)
