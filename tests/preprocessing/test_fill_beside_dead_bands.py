"""A border is found whatever the dead bands hold, and `info --stats` counts as `run` does."""

import json

import cubes
import numpy as np
import pytest

from somrpm.model import read_model

DIAGONAL = np.add.outer(np.arange(30), np.arange(40))
NARROW, WIDE = (np.abs(DIAGONAL - 33.5) > reach for reach in (18, 6))
FACTORS = np.random.default_rng(0).uniform(0.5, 2, 24)
FILLS = {"-9999": -9999, "0": 0, "-1": -1, "65535": 65535, "scaled": -9999 * FACTORS}
FILLS["scaled and small"] = -FACTORS


def bordered(fill, dead, border):
    cube = cubes.materials()
    cube[border] = fill
    cube[..., 3 : 3 + len(dead)] = dead
    return cube


@pytest.mark.parametrize("border", [NARROW, WIDE], ids=["narrow", "most pixels"])
@pytest.mark.parametrize("dead", [[], [0], [7], [np.nan], [-9999], [0, 7, np.nan]], ids=str)
@pytest.mark.parametrize("fill", FILLS)
def test_the_statistics_are_those_of_the_data(somrpm, tmp_path, fill, dead, border):
    cube = bordered(FILLS[fill], dead, border)
    result = somrpm("info", cubes.saved(tmp_path, cube), "--stats", "--json")
    facts, data = json.loads(result.stdout), np.delete(cube[~border], range(3, 3 + len(dead)), 1)
    assert (facts["valid_pixels"], facts["good_bands"]) == data.shape
    assert (facts["min"], facts["max"]) == (data.min(), data.max())


@pytest.mark.parametrize("fill", ["-9999", "scaled and small"])
def test_the_border_is_no_part_of_the_model(run, somrpm, tmp_path, pipeline, fill):
    path = cubes.saved(tmp_path, bordered(FILLS[fill], [0], NARROW))
    result = somrpm("run", path, "-o", tmp_path / "out", *cubes.small(pipeline))
    assert "used as data" not in result.stderr
    assert cubes.metrics(tmp_path / "out")["pixels"]["valid"] == (~NARROW).sum()
    clean = run(bordered(np.nan, [0], NARROW), pipeline)
    found, expected = (read_model(each / "model.npz") for each in (tmp_path / "out", clean))
    np.testing.assert_array_equal(found.som.weights, expected.som.weights)
    np.testing.assert_array_equal(found.preparation.brightness, expected.preparation.brightness)


def test_info_takes_the_settings_of_bands_and_keeps_dead_ones_in_a_spectrum(somrpm, tmp_path):
    cube = bordered(-9999, [7], NARROW)
    options = "info", cubes.saved(tmp_path, cube), "--json", "--stats", "--pixel"
    facts = json.loads(somrpm(*options, "15,20", "--set", "bands.exclude=[1]").stdout)
    assert facts["dropped_bands"] == {"excluded": "1", "constant": "4"}
    assert facts["spectrum"] == cube[15, 20, 1:].tolist()
    assert json.loads(somrpm(*options, "0,0").stdout)["spectrum"] is None


@pytest.mark.parametrize("level", [650, 5000], ids=["centered", "negative throughout"])
def test_negative_data_are_no_fill(somrpm, tmp_path, level):
    cube = cubes.materials() - level
    cube[:8] = cube[:8, ::2].repeat(2, axis=1) - 500
    facts = json.loads(somrpm("info", cubes.saved(tmp_path, cube), "--stats", "--json").stdout)
    assert facts["valid_pixels"] == 1200
