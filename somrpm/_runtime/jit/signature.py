"""What a kernel is compiled for: the kinds of its arguments, and its options."""

from typing import Any, NamedTuple

import numpy as np


class Options(NamedTuple):
    reorders: bool = False  # it holds for all that the kernel calls
    allocates: bool = True
    unrolls: bool = True


class ArrayKind(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    layout: str  # C, F, or A for any other
    writable: bool


class TupleKind(NamedTuple):
    cls: type
    items: tuple[Kind, ...]


type Kind = ArrayKind | TupleKind | np.dtype[Any] | None


def describe(arguments: tuple[Any, ...]) -> tuple[TupleKind, tuple[Any, ...]]:
    """Return the signature, and the class of each value, depth first. Arrays add their dtype."""
    classes: list[Any] = []

    def kind_of(value: Any) -> Any:
        classes.append(type(value))
        if isinstance(value, np.ndarray):
            classes.append(value.dtype)
            flags = value.flags
            layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
            return ArrayKind(value.dtype, value.ndim, layout, flags.writeable)
        if isinstance(value, tuple):
            return TupleKind(type(value), tuple(map(kind_of, value)))
        if isinstance(value, int | float | np.number | np.bool):
            return np.dtype(type(value))
        if value is not None:
            raise TypeError(f"a kernel cannot take a {type(value).__name__}")
        return None

    return kind_of(arguments), tuple(classes)
