"""CF's rules for stored values: unsigned integers, missing values, valid ranges and scaling."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.io.readers.sources import Source
from somrpm.io.readers.variables.dimensions import Attributes, numbers, text

MISSING_KEYS = ("missing_value", "data_ignore_value", "nodata", "_fillvalue")
LIMIT_KEYS = ("valid_range", "valid_min", "valid_max")
DEFAULT_FILLS = {  # bytes have none, as any of their values may be data
    "i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295,
    "i8": -9223372036854775806, "u8": 18446744073709551614,
    "f4": 9.969209968386869e36, "f8": 9.969209968386869e36,
}  # fmt: skip


def _is_unsigned(attributes: Attributes, dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "i" and text(attributes, "_unsigned").lower() == "true"


def with_default_fill(attributes: Attributes, dtype: np.dtype[Any]) -> Attributes:
    """Add netCDF's default fill value, unless the variable states its own.

    netCDF fills what was never written, whether or not the variable says with what.
    """
    fill = DEFAULT_FILLS.get(dtype.str[1:])
    if fill is None or "_fillvalue" in attributes:
        return attributes
    return {**attributes, "_fillvalue": dtype.type(fill)}


def _changed(source: Source, dtype: np.dtype[Any], change: Callable[[Array], Array]) -> Source:
    return replace(source, dtype=dtype, get=lambda region: change(source.get(region)))


def _held(attributes: Attributes, key: str, dtype: np.dtype[Any]) -> list[Any]:
    """Return an attribute's values as the data hold them, or none if the type cannot."""
    values = numbers(attributes, key)
    if values is None or dtype.kind == "b":
        return []
    with np.errstate(all="ignore"):
        held = values.astype(dtype)
    if dtype.kind == "f":
        return list(held)
    # An unsigned variable's attributes may be written as signed, like its values.
    wrapped = dtype.kind == "u" and text(attributes, "_unsigned").lower() == "true"
    signed = held.view(dtype.str.replace("u", "i")) if wrapped else held
    return list(held) if ((held == values) | (signed == values)).all() else []


def _is_unpacked_range(attributes: Attributes, dtype: np.dtype[Any]) -> bool:
    """Tell whether the valid range is of unpacked values.

    Programs that pack an array often leave its valid range as it was, in physical units.
    """
    gain, offset = numbers(attributes, "scale_factor"), numbers(attributes, "add_offset")
    limits = [each for key in LIMIT_KEYS if (each := numbers(attributes, key)) is not None]
    if gain is None or dtype.kind not in "iu" or not any(each.dtype.kind == "f" for each in limits):
        return False
    reach = np.abs(np.concatenate(limits) - (0 if offset is None else offset[0])).max()
    return bool(abs(gain[0]) < 1 and reach <= abs(gain[0]) * 2.0 ** (8 * dtype.itemsize))


def valid_range(attributes: Attributes, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the lowest and highest valid value, as stored. Either may be infinite."""
    if _is_unpacked_range(attributes, dtype):
        return -np.inf, np.inf
    both, low, high = (_held(attributes, key, dtype) for key in LIMIT_KEYS)
    return (both[0], both[1]) if len(both) == 2 else ([*low, -np.inf][0], [*high, np.inf][0])


def as_declared(source: Source, attributes: Attributes) -> Source:
    """Classic netCDF has no unsigned types, and marks signed ones that stand for them."""
    if not _is_unsigned(attributes, source.dtype):
        return source
    dtype = np.dtype(source.dtype.str.replace("i", "u"))
    return _changed(source, dtype, lambda values: values.view(dtype))


def with_one_nodata(source: Source, attributes: Attributes) -> tuple[Source, Any]:
    """Turn all that is missing or out of range into one value, and give that value too."""
    dtype = source.dtype
    listed = [each for key in MISSING_KEYS for each in _held(attributes, key, dtype)]
    missing = list(dict.fromkeys(each.item() for each in listed if np.isfinite(each)))
    low, high = valid_range(attributes, dtype)
    least, most = (-np.inf, np.inf)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    beyond = [least] * bool(low > least) + [most] * bool(high < most)
    nodata: Any = [*missing, *beyond, None][0]
    if len(missing) < 2 and not beyond:
        return source, nodata

    def masked(values: Array) -> Array:
        invalid = (values < low) | (values > high)
        for value in missing[1:]:
            invalid |= values == value
        out = values.copy("K")
        out[invalid] = nodata if np.isfinite(nodata) else np.nan
        return out

    return _changed(source, dtype, masked), nodata


def scaling(attributes: Attributes) -> dict[str, Array | None]:
    found = numbers(attributes, "scale_factor"), numbers(attributes, "add_offset")
    gain, offset = (None if each is None else each.astype(float) for each in found)
    # NEON, which its name for no-data gives away, divides by its factor.
    if gain is not None and "data_ignore_value" in attributes and (gain > 1).all():
        gain = 1 / gain
    return {"gain": gain, "offset": offset}


def unpacked(source: Source, attributes: Attributes) -> Source:
    """Return physical values, with NaN for those that are missing."""
    source, nodata = with_one_nodata(as_declared(source, attributes), attributes)
    gain, offset = scaling(attributes).values()

    def physical(stored: Array) -> Array:
        values = np.where(stored == nodata, np.nan, stored.astype(float))
        return values * (1 if gain is None else gain[0]) + (0 if offset is None else offset[0])

    return _changed(source, np.dtype(float), physical)
