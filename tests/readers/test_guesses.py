"""Where a bare array's order, or the choice among arrays, is a guess that the data may refute."""

from pathlib import Path

import numpy as np
import pytest

from somrpm.errors import InputError
from somrpm.io.readers import open_cube
from somrpm.io.readers.variables import selection

CHANCE = np.random.default_rng(0)
NOISE = CHANCE.normal(size=(40, 50, 30))
COUNTS = CHANCE.poisson(CHANCE.exponential(0.4, 60) ** 3, (64, 64, 60))


@pytest.fixture(scope="module")
def pines():
    cube = open_cube(Path(__file__).parents[2] / "sample_data" / "indian_pines.hdr")
    return np.array(cube.read(0, 60)[:, :70], float)


@pytest.mark.parametrize(("place", "axes"), [(0, "byx"), (1, "ybx")])
def test_the_wrong_order_is_refused_with_the_right_one(pines, place, axes):
    for cube in pines, pines[..., ::40], COUNTS:
        turned = np.moveaxis(cube, 2, place)
        with pytest.raises(InputError, match=f"Use `input.axes={axes}`"):
            open_cube(turned)
        assert open_cube(turned, axes=axes).bands == cube.shape[2]
        assert open_cube(turned, axes="yxb").bands == cube.shape[1]


def test_good_cubes_are_not_refused(pines):
    bordered = pines.copy()
    bordered[:, :30] = -9999
    for cube in (
        pines, bordered, COUNTS, NOISE, pines[:1], pines[:, :3], pines[:4, :4], pines[..., :3],
        (pines - pines.mean((0, 1))) / pines.std((0, 1)),
        CHANCE.permutation(pines.reshape(-1, 200)).reshape(pines.shape),
        CHANCE.random((5, 30)).repeat(10, 0) + NOISE / 50,  # stripes
        NOISE + np.linspace(0, 9, 50)[:, None],  # uneven light
        (NOISE + 3) * np.linspace(1, 4, 50)[:, None],
        np.ones((20, 20, 20)), np.full((20, 20, 20), np.nan),
    ):  # fmt: skip
        assert open_cube(cube).bands == cube.shape[2]


def test_a_large_packed_array_is_tested_when_it_is_read(opened, pines, monkeypatch):
    monkeypatch.setattr(selection, "TESTED_ON_OPENING", 0)
    cube = opened({"x.npz": lambda path: np.savez_compressed(path, pines.T[::4].astype("u2"))})
    with pytest.raises(InputError, match=r"input\.axes"):
        cube.read(0, 1)


def test_a_table_folded_the_wrong_way_is_refused(pines):
    with pytest.raises(InputError, match=r"input\.order=F"):
        open_cube(pines.reshape(-1, 200, order="F"), shape=(60, 70))
    assert open_cube(pines.reshape(-1, 200, order="F"), shape=(60, 70), order="C").rows == 60
    for cube in pines, NOISE, NOISE + np.arange(40)[:, None, None], NOISE + np.arange(50)[:, None]:
        assert open_cube(cube.reshape(-1, cube.shape[2]), shape=cube.shape[:2]).rows == len(cube)


def test_a_larger_preview_is_not_the_cube(opened):
    arrays = {"cube": NOISE, "rgb": np.ones((300, 300, 3), "u1")}
    with pytest.raises(InputError, match=r"input\.variable"):
        opened({"x.npz": lambda path: np.savez(path, **arrays)})
    arrays["wavelengths"] = np.linspace(400, 900, 30)
    assert opened({"x.npz": lambda path: np.savez(path, **arrays)}).bands == 30


def test_a_batch_of_one_is_a_cube():
    np.testing.assert_array_equal(open_cube(NOISE[None]).read(0, 40), NOISE)
