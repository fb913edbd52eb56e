"""Peak picking, on generated sections and spectra whose ions are known."""

import csv

import cubes
import make_section
import numpy as np
import pytest
from pyimzml.ImzMLParser import ImzMLParser
from reader_files import imzml, write_files

from somrpm.config.schema import InputConfig, PeaksConfig
from somrpm.errors import InputError
from somrpm.io.readers import open_cube, open_cubes

PICKING = {"peaks.pick": True, "output.figures": True}
IONS = np.linspace(200, 900, 12) + np.arange(12) ** 2 / 7


@pytest.fixture(scope="module", params=["profile", "centroid"])
def section(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "section.imzML"
    make_section.main([request.param, str(path), "--size", "12", "--drift", "25", "--ions", "40"])
    return path, np.load(path.with_name("section_truth.npz"))


def nearest(found, masses):
    return np.abs(found[:, None] - masses).argmin(axis=0)


def ppm(found, masses):
    return 1e6 * (found[nearest(found, masses)] / masses - 1)


def written(folder, spectra, name="x", mode="processed"):
    listed = [(*each, (at % 6 + 1, at // 6 + 1)) for at, each in enumerate(spectra)]
    return write_files(folder, {f"{name}.imzML": imzml(listed, mode)})


def centroids(count=24, ions=IONS):
    random = np.random.default_rng(0)
    return [
        (ions * (1 + 1e-6 * (at - count / 2)), random.uniform(50, 99, len(ions)))
        for at in range(count)
    ]


def test_each_ion_is_one_band_and_the_deposit_is_kept(section):
    path, truth = section
    found = open_cube(path, peaks=True).axis.values
    assert np.mean(np.abs(ppm(found, truth["masses"])) < 8) >= 0.9
    assert abs(ppm(found, truth["deposit"][None])) < 10
    assert (np.abs(found[:, None] / truth["masses"] - 1) < 30e-6).sum(axis=0).max() == 1


def test_spectra_give_the_same_areas_alone_as_in_runs(section, monkeypatch):
    together = open_cube(section[0], peaks=True).read(0, 12)
    monkeypatch.setattr("somrpm.io.readers.imzml.SPECTRA_A_RUN", 1)
    np.testing.assert_array_equal(open_cube(section[0], peaks=True).read(0, 12), together)


def test_masses_out_of_order_and_bad_points_spoil_no_other_spectrum(tmp_path):
    spectra = centroids()
    wanted = np.array([y for _, y in spectra])
    spectra[3] = spectra[3][0][::-1], spectra[3][1][::-1]
    spectra[4] = np.append(spectra[4][0], [0, 950]), np.append(spectra[4][1], [70, np.nan])
    spectra[5], wanted[5] = (IONS[:1], np.zeros(1)), 0
    cube = open_cube(written(tmp_path, spectra), peaks=True)
    np.testing.assert_allclose(cube.read(0, 4).reshape(24, -1), wanted, rtol=1e-6)


def test_an_offset_file_gets_the_same_picture_and_threads_change_nothing(
    section, run, somrpm, tmp_path
):
    first, second = (run(section[0], PICKING, "--threads", count) for count in (1, 3))
    for name in ("model.npz", "peaks.csv", "figures/peaks.png"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    with ImzMLParser(section[0]) as parser:
        spectra = [(*parser.getspectrum(n), at) for n, at in enumerate(parser.coordinates)]
    moved = [(mz[::-1] * (1 + 90e-6), y[::-1], at) for mz, y, at in spectra]
    other = write_files(tmp_path, {"other.imzML": imzml(moved, "processed")})
    assert somrpm("apply", first / "model.npz", other, "-o", tmp_path / "o").exit_code == 0
    same = cubes.raster(first / "bmu.tif") == cubes.raster(tmp_path / "o" / "bmu.tif")
    assert same.mean() > 0.95
    assert cubes.metrics(tmp_path / "o")["peaks"]["signal_kept"] > 0.8
    with (first / "peaks.csv").open() as file:
        rows = list(csv.DictReader(file))
    heavier = np.array([float(row["mz"]) for row in rows if row["isotope"] == "1"])
    assert np.mean(np.abs(ppm(heavier, section[1]["masses"] + 1.00335)) < 20) > 0.8
    listed = open_cubes([other], InputConfig(), PeaksConfig(list=first / "peaks.csv"))[0]
    assert listed.axis.values.tolist() == [float(row["mz"]) for row in rows]


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_areas_are_true_in_zero_suppressed_profiles_of_any_analyzer(tmp_path, power):
    widths, spectra = 0.004 * (IONS / 200) ** power, []
    points = (IONS[:, None] + widths[:, None] * np.arange(-14, 15) / 4).ravel()
    for mz, heights in centroids(12):
        away = (points.reshape(12, -1) - mz[:, None]) / widths[:, None]
        y = heights[:, None] * 0.5 ** (4 * away**2)
        spectra.append((points[y.ravel() > 0.01], y[y > 0.01], y.sum(axis=1)))
    cube = open_cube(written(tmp_path, [each[:2] for each in spectra]), peaks=True)
    areas = cube.read(0, 2).reshape(12, -1)
    np.testing.assert_allclose(areas, [each[2] for each in spectra], rtol=0.02)


@pytest.mark.parametrize("baseline", [True, False])
def test_the_baseline_is_subtracted_unless_turned_off(tmp_path, baseline):
    mz = np.linspace(500, 520, 2000)
    peak = 100 * np.exp(-0.5 * ((mz - 510) / 0.02) ** 2)
    path = written(tmp_path, [(mz, n * peak + 20) for n in (1, 2, 3)], mode="continuous")
    (cube,) = open_cubes([path], InputConfig(), PeaksConfig(baseline=baseline))
    error = cube.read(0, 1)[0, :, 0] / (peak.sum() * np.arange(1, 4)) - 1
    assert cube.bands == 1 and ((np.abs(error) < 0.01) == baseline).all()


def test_the_base_peak_of_one_pixel_is_kept_or_its_loss_is_told(tmp_path, run, somrpm):
    spectra = centroids()
    plain = written(tmp_path, spectra, "plain")
    spectra[7] = np.append(spectra[7][0], 950.0), np.append(spectra[7][1], 200)
    rare = written(tmp_path, spectra)
    assert abs(ppm(open_cube(rare, peaks=True).axis.values, np.array([950]))) < 10
    result = somrpm("apply", run(plain, PICKING) / "model.npz", rare, "-o", tmp_path / "o")
    assert "base peak of 1 spectrum" in result.stderr
    kept = 1 - 200 / sum(y.sum() for _, y in spectra)
    assert cubes.metrics(tmp_path / "o")["peaks"]["signal_kept"] == pytest.approx(kept)
    binned = cubes.metrics(run(rare, {"input.mass_bins": 3}))["peaks"]
    assert not binned["picked"] and binned["signal_kept"] < 0.3


def test_a_table_of_peaks_stays_as_it_is(tmp_path):
    values = np.random.default_rng(0).integers(1, 99, (6, 40))
    path = written(tmp_path, [(500 + np.arange(40) / 10, y) for y in values], mode="continuous")
    np.testing.assert_array_equal(open_cube(path, peaks=True).read(0, 1)[0], values)


@pytest.mark.parametrize(
    "text",
    [
        "{0}\n{1}\n",
        "name,m/z,note\r\nPC 34:1,{1},\r\n,{0},7\r\n",
        "\ufeffMass;Name\n{2};a\n{3};b\n",
    ],
)
def test_a_list_of_peaks_is_read_as_spreadsheets_save_it(tmp_path, text):
    masses = [f"{mass:.4f}" for mass in IONS[1:3]]
    listed = tmp_path / "list.csv"
    listed.write_text(text.format(*masses, *(mass.replace(".", ",") for mass in masses)))
    (cube,) = open_cubes([written(tmp_path, centroids())], InputConfig(), PeaksConfig(list=listed))
    np.testing.assert_allclose(cube.read(0, 4).reshape(24, 2), [y[1:3] for _, y in centroids()])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([[(IONS, 0 * IONS)] * 4], "only empty spectra"),
        ([centroids(1)], "a single spectrum"),
        ([[(IONS + 0.7 * at, IONS) for at in range(6)]], "no peak in common"),
        ([centroids(), centroids(ions=IONS + 5)], "no peak in common with"),
    ],
)
def test_files_that_give_no_peaks_are_refused(tmp_path, files, message):
    paths = [written(tmp_path, spectra, number) for number, spectra in enumerate(files)]
    with pytest.raises(InputError, match=message):
        open_cubes(paths, InputConfig())


def test_a_marker_under_a_taller_neighbor_is_listed_at_its_own_mass(tmp_path, run, somrpm):
    random, mz = np.random.default_rng(0), np.arange(500, 520, 0.01)
    hidden, alone = 505.03, 510.0  # peaks are 0.05 wide, and the tallest lies at 505
    ions = np.array([hidden, alone, 505, 502, 503.5, 507.5, 512.5, 515, 517.5])
    shapes = np.exp(-0.5 * ((mz - ions[:, None]) / (0.05 / 2.355)) ** 2)
    heights = np.array([100, 100, 900, *[600] * 6]) * random.lognormal(0, 0.05, (72, len(ions)))
    heights[48:, :2] *= 5
    path = written(tmp_path, [(mz, random.poisson(y) * 1.0) for y in heights @ shapes], "x")
    out = run(path, {"peaks.pick": True, "preprocess": "[tic]"})
    assert somrpm("roi", out, "--rect", "8,0,12,6", "-o", tmp_path / "roi").exit_code == 0
    with (tmp_path / "roi" / "markers.csv").open() as file:
        first, second = sorted(csv.DictReader(file), key=lambda row: float(row["position"]))
    assert float(first["position"]) == pytest.approx(hidden, abs=0.006)
    assert float(first["from"]) < hidden - 0.015
    assert second["position"] == second["from"]
