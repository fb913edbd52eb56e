"""Spectral libraries: reading them, resampling them, and naming a run's pixels from them."""

import csv

import cubes
import numpy as np
import pytest
import tifffile

from somrpm.analysis.library import References
from somrpm.analysis.resampling import resample
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.library import SpectralLibrary, read_library
from somrpm.io.writers.envi import write_library
from somrpm.preprocessing.bands import BandChoice

NM = np.arange(400.0, 1000, 10)
NAMES = ["grass", "=1+1", "roof $a_$", "roof, new", "water"]


def spectra(nm):
    """The third and the fourth are two degrees apart."""
    dip = [np.exp(-(((nm - center) / 60) ** 2)) for center in (500, 670, 850)]
    roof = 0.1 + nm / 4000
    return np.array([0.5 - 0.4 * dip[1], 0.3 - 0.2 * dip[0], roof, roof - 0.03 * dip[2], 80 / nm])


def table(path, names, nm=NM, scale=1.0):
    rows = np.column_stack([nm / 1000, scale * spectra(nm)[: len(names)].T])[::-1]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([["Wavelength (µm)", *names], *rows.tolist()])
    return path


def bands_at(values, unit="nm", widths=None):
    axis = SpectralAxis(np.array(values, float), unit, widths)
    return BandChoice(("",) * len(values), axis, None)


def library_of(values, rows, unit="nm"):
    names = tuple("abc"[: len(rows)])
    return SpectralLibrary(
        "lib", (), names, np.array(rows, float), SpectralAxis(np.array(values, float), unit)
    )


@pytest.fixture(scope="module")
def scene(somrpm, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("identify"), np.random.default_rng(0)
    truth = np.tile(np.arange(30) // 6, (24, 1))
    light = np.linspace(0.6, 1.2, 24)[:, None, None]
    cube = spectra(NM)[truth] * light + random.normal(0, 0.01, (24, 30, len(NM)))
    path = cubes.saved_envi(folder, cube, wavelength=NM, wavelength_units="nm")
    result = somrpm("run", path, "-o", folder / "run", *cubes.small(cubes.DEFAULT))
    assert result.exit_code == 0, result.stderr
    return folder / "run", truth


def test_pixels_get_their_names_and_a_missing_material_is_unknown(somrpm, scene, tmp_path):
    (run, truth), out = scene, tmp_path / "out"
    library = table(tmp_path / "library.csv", NAMES[:4], np.arange(380.0, 1020, 3), 1e4)
    result = somrpm("identify", run, "--library", library, "-o", out)
    assert result.exit_code == 0, result.stderr
    with (out / "materials.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    raster = cubes.raster(out / "materials.tif")
    named = np.vectorize({int(row["material"]): row["name"] for row in rows}.get)(raster)
    expected = np.array(["grass", "'=1+1", *NAMES[2:4], "unknown"])[truth]
    assert (named == expected).mean() >= 0.98
    assert all(int(row["pixels"]) == (raster == int(row["material"])).sum() for row in rows)
    assert {row["name"]: row["runner_up_1"] for row in rows}["roof, new"] == "roof $a_$"


def test_a_library_for_another_range_is_refused(somrpm, scene, tmp_path):
    library = table(tmp_path / "thermal.csv", NAMES, np.arange(8000.0, 12000, 50))
    result = somrpm("identify", scene[0], "--library", library, "-o", tmp_path / "out")
    assert result.exit_code != 0
    assert "does not overlap" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", [".sli", ".hdr"])
def test_our_own_library_opens_by_either_file(tmp_path, suffix):
    values = spectra(NM)[:2]
    values[0, 3] = -1.23e34
    write_library(tmp_path / "own.sli", values, ["a", "b"], SpectralAxis(NM, "nm"))
    library = read_library(tmp_path / f"own{suffix}")
    values[0, 3] = np.nan
    assert library.names == ("a", "b")
    np.testing.assert_allclose(library.spectra, values, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "nm,oak,oak\n450,0.1,0.4\n550,0.2,\n650,0.3,0.6\n",
        "My library\n\nWavelength;oak;oak\n450;0,1;0,4\n550;0,2;#N/A\n650;0,3;0,6\n",
        "band,nm,name,oak,oak\n1,450,blue,0.1,0.4\n2,550,green,0.2,\n3,650,red,0.3,0.6\n",
        "name,450,550,650\noak,0.1,0.2,0.3\noak,0.4,,0.6\n",
        "name,,450,550,650,NA\noak,1,0.1,0.2,0.3,\noak,2,0.4,,0.6,\n",
        "id\tname\t0.45 um\t0.55 um\t0.65 um\n1\toak\t0.1\t0.2\t0.3\n2\toak\t0.4\tNA\t0.6\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "library.csv").write_text(text, "utf-8")
    library = read_library(tmp_path / "library.csv")
    assert library.names == ("oak", "oak")
    np.testing.assert_allclose(library.axis.values, [450, 550, 650])
    np.testing.assert_allclose(library.spectra, [[0.1, 0.2, 0.3], [0.4, np.nan, 0.6]])


@pytest.mark.parametrize("gap", ["", "NA", "#N/A", "Unnamed: 3"])
@pytest.mark.parametrize("place", range(5))
def test_a_band_without_a_position_is_named_when_spectra_are_in_rows(tmp_path, gap, place):
    heading = ",".join(gap if at == place else str(450 + 100 * at) for at in range(5))
    (tmp_path / "library.csv").write_text(f"name,{heading}\noak,1,2,3,4,5\nash,6,7,8,9,9\n")
    side = f"after '{350 + 100 * place}'" if place else "before '550'"
    with pytest.raises(InputError, match=f"column of numbers {side} .* Head it with"):
        read_library(tmp_path / "library.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(tmp_path, encoding):
    (tmp_path / "library.csv").write_text("nm,Straße\n450,1\n550,2\n650,3\n", encoding)
    with pytest.raises(InputError, match="not UTF-8"):
        read_library(tmp_path / "library.csv")


def test_nothing_is_interpolated_across_a_gap_or_beyond_the_ends():
    nm = np.r_[400:500:10, 800:900:10]
    found = resample(
        library_of(nm, [nm]), bands_at([300, 445, 490, 650, 800, 950], widths=np.ones(6))
    )
    np.testing.assert_allclose(found[0], [np.nan, 445, 490, np.nan, 800, np.nan])


def test_a_wide_band_averages_a_narrow_line():
    nm = np.arange(400.0, 600)
    line = 0.5 ** ((2 * (nm - 500) / 15) ** 2)
    found = resample(library_of(nm, [line]), bands_at([500], widths=np.array([20.0])))
    assert found[0, 0] == pytest.approx(15 / np.hypot(15, 20), rel=0.01)


def test_masses_are_matched_and_never_interpolated():
    library = library_of([27, 41, 55, 99], [[1, np.nan, 3, 4]], "m/z")
    found = resample(library, bands_at([27.023, 30.034, 41.039, 55.055], "m/z"))
    np.testing.assert_array_equal(found[0], [1, np.nan, 0, 3])


def test_continuum_removal_sees_past_a_slope():
    library, bands = library_of(NM, spectra(NM)[:3]), bands_at(NM)
    tilted = spectra(NM)[:1] * (NM / 400)
    (plain,) = References.of(library, bands).match(tilted, 3)
    (removed,) = References.of(library, bands, continuum=True).match(tilted, 3)
    assert (plain.name, removed.name) == ("unknown", "a")


def test_novel_pixels_of_a_volume_are_unknown(somrpm, scene, tmp_path):
    (run, truth), out = scene, tmp_path / "out"
    volume = np.stack([spectra(NM)[truth]] * 2).astype(np.float32)
    volume[1, :6, :6] = 5 * (np.arange(len(NM)) % 2)
    path = cubes.saved(tmp_path, np.moveaxis(volume, 0, 2))
    result = somrpm("apply", run / "model.npz", path, "-o", tmp_path / "applied")
    assert result.exit_code == 0, result.stderr
    library = table(tmp_path / "library.csv", NAMES)
    result = somrpm("identify", tmp_path / "applied", "--library", library, "-o", out)
    assert result.exit_code == 0, result.stderr
    expected = np.stack([truth + 1] * 2)
    expected[1, :6, :6] = len(NAMES) + 1
    np.testing.assert_array_equal(tifffile.imread(out / "materials.tif"), expected)
