"""Units of the spectral axis: stated, implied by a name, assumed, or absent."""

import json
from dataclasses import replace

import numpy as np
import pytest

from somrpm.config.schema import BandsConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers import open_cube
from somrpm.preprocessing.matching import nearest_bands

LANDSAT = [443, 482, 561, 655, 865, 1609, 2201, 10895, 12005]


def axis_of(values, **settings):
    return open_cube(np.ones((2, 2, len(values))), wavelengths=values, **settings).axis


@pytest.mark.parametrize(
    ("values", "factor"),
    [
        (np.linspace(380, 2500, 200), 1),
        (np.linspace(1000, 400, 50), 1),
        (np.linspace(900, 1800, 50), 1),
        (np.linspace(0.4, 2.5, 50), 1e3),
        (np.linspace(7.5, 12, 50), 1e3),
        (np.linspace(4e-7, 9e-7, 50), 1e9),
        (np.array(LANDSAT), 1),
    ],
)
def test_wavelengths_are_assumed_aloud(caplog, values, factor):
    axis = axis_of(values)
    np.testing.assert_allclose(axis.values, values * factor)
    assert (axis.unit, axis.assumed) == ("nm", True)
    assert "assumed" in caplog.text and "input.unit" in caplog.text


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(4000, 400, 40),
        np.linspace(650, 4000, 900),
        np.linspace(4000, 10_000, 300),
        np.linspace(1800, 900, 50),
        np.linspace(100, 1800, 50),
        np.linspace(0.01, 20, 50),
        np.arange(12.0, 99),
        np.sort(np.random.default_rng(0).uniform(400, 1000, 100)),
    ],
)
def test_other_numbers_are_kept_without_a_unit(caplog, values):
    axis = axis_of(values)
    np.testing.assert_array_equal(axis.values, values)
    assert (axis.unit, axis.nanometers) == ("", None)
    assert "input.unit" in caplog.text


@pytest.mark.parametrize(
    ("words", "unit", "factor"),
    [
        ("m", "nm", 1e9),
        ("\u00c5 \u212b A\u030a \u00c5ngstr\u00f6m", "nm", 0.1),
        ("cm-1 cm^-1 cm^{-1} cm**-1 cm\u207b\u00b9 cm\u22121 1/cm [1/cm]", "1/cm", 1),
        ("eV ev", "eV", 1),
        ("keV KeV", "keV", 1),
    ],
)
def test_spellings_of_units(caplog, words, unit, factor):
    for word in words.split():
        axis = axis_of(np.array([500, 600]) / factor, unit=word)
        assert (axis.values.tolist(), axis.unit, axis.assumed) == ([500, 600], unit, False)
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("wavenumbers", "wavenumber (1/cm)"),
        ("raman_shift", "Raman shift (1/cm)"),
        ("mz", "m/z"),
        ("mass", "m/z"),
        ("energy", "energy (eV)"),
        ("energy_keV", "energy (keV)"),
        ("energy_loss", "energy loss (eV)"),
    ],
)
def test_the_name_of_a_variable_or_column_gives_the_unit(tmp_path, name, title):
    cube, values = np.ones((2, 2, 3)), [500, 600, 700]
    np.savez(tmp_path / "x.npz", cube=cube, **{name: values})
    (tmp_path / "x.csv").write_text(f"band,{name}\n1,500\n2,600\n3,700\n")
    for opened in (open_cube(tmp_path / "x.npz"), open_cube(cube, wavelengths=tmp_path / "x.csv")):
        assert (opened.axis.values.tolist(), opened.axis.title) == (values, title)


@pytest.mark.parametrize("unit", ["", "1/cm", "m/z", "eV"])
@pytest.mark.parametrize(("top", "factor"), [(4000, 1), (40, 1e3)])
def test_an_older_model_that_took_the_numbers_for_wavelengths_still_matches(unit, top, factor):
    values = np.linspace(top, top / 10, 9)
    model, cube = SpectralAxis(values * factor, "nm", assumed=None), SpectralAxis(values, unit)
    assert nearest_bands(model, cube, BandsConfig()).tolist() == list(range(9))
    if unit in ("m/z", "eV"):
        with pytest.raises(InputError, match=r"input\.unit"):
            nearest_bands(replace(model, assumed=False), cube, BandsConfig())


def test_electronvolts_match_kiloelectronvolts():
    model, cube = SpectralAxis(np.array([1.0, 2]), "keV"), SpectralAxis(np.arange(3e3), "eV")
    assert nearest_bands(model, cube, BandsConfig()).tolist() == [1000, 2000]


def test_the_assumption_reaches_info_and_the_metrics(tmp_path, somrpm):
    cube = np.random.default_rng(0).uniform(1, 2, (8, 8, 5))
    np.savez(path := tmp_path / "x.npz", cube=cube, wavelengths=np.linspace(900, 1800, 5))
    result = somrpm("info", path, "--json")
    assert json.loads(result.stdout)["axis_unit_assumed"] and "input.unit" in result.stderr
    result = somrpm("run", path, "-o", tmp_path / "out", "--set", "som.size=4")
    assert result.stderr.count("input.unit") == 1
    assert '"unit_assumed": true' in (tmp_path / "out/metrics.json").read_text()
