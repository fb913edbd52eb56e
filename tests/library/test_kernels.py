"""Calling kernels from Python. The oracle is the same function, not compiled."""

from typing import NamedTuple

import numpy as np
import pytest

from somrpm._runtime.jit import bare_kernel, kernel


class Weighted(NamedTuple):
    values: np.ndarray
    weight: float | None


def corner(given):
    return given.values[1, 0], given.values.shape, given.weight


def test_each_kind_of_argument_gets_its_own_code():
    compiled, values = bare_kernel(corner), np.arange(12.0).reshape(3, 4)
    frozen = np.broadcast_to(values, values.shape)
    cases = [
        Weighted(values, 0.5),
        Weighted(np.asfortranarray(values), 0.5),
        Weighted(values[:, ::-2], 0.5),
        Weighted(frozen, 0.5),
        Weighted(values.astype(np.int64), 0.5),
        Weighted(values, None),
        Weighted(values, np.float64(0.25)),
    ]
    for case in cases + cases[::-1]:
        assert compiled(case) == corner(case)
    for wrong in (Weighted(values.astype(">f8"), 0.5), Weighted(values, "heavy")):
        with pytest.raises(Exception, match=r"f8|cannot take a str"):
            compiled(wrong)


@kernel
def table(rows):
    made = np.empty((rows, 2), np.int16)
    for row in range(rows):
        made[row, 0], made[row, 1] = row, -row
    return made, rows > 0


def test_arrays_and_errors_come_back():
    made, filled = table(3)
    assert made.tolist() == [[0, 0], [1, -1], [2, -2]] and made.dtype == np.int16
    assert filled is True and made.flags.writeable
    assert table(0)[0].shape == (0, 2)
    with pytest.raises(ValueError, match="negative dimensions"):
        table(-1)
    with pytest.raises(OverflowError):
        table(1 << 70)
