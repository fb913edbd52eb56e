import cubes
import numpy as np
import pytest
from scipy.spatial import ConvexHull

from somrpm.config.schema import BaselineConfig
from somrpm.preprocessing.baseline import remove_baseline, with_direction
from somrpm.preprocessing.continuum import remove_continuum
from somrpm.preprocessing.cosmic_rays import remove_rays
from somrpm.preprocessing.steps import Step

SHIFTS = np.linspace(200, 1800, 300)
STRIPES = np.arange(24)[None].repeat(24, 0) // 8
UP = BaselineConfig(peaks="up")


def bump(x, center, deviation):
    return np.exp(-0.5 * ((x - center) / deviation) ** 2)


def raman_map():
    """Return three materials in stripes under uneven fluorescence, and their peaks alone."""
    random = np.random.default_rng(0)
    spectra = np.array([bump(SHIFTS, 500 + 150 * k, 12) + bump(SHIFTS, 1400, 15) for k in range(3)])
    peaks, glow = 400 * spectra[STRIPES], np.geomspace(200, 20_000, 24)[:, None, None]
    return random.poisson(peaks + glow * bump(SHIFTS, 1100, 600)).astype(np.float32), peaks


def assert_stripes(folder):
    colors = cubes.raster(folder / "similarity.tif")[:3].transpose(1, 2, 0).astype(float)
    usual = np.array([np.median(colors[k == STRIPES], axis=0) for k in range(3)])
    nearest = np.linalg.norm(colors[:, :, None] - usual, axis=3).argmin(axis=2)
    assert (nearest == STRIPES).mean() > 0.98


def test_the_baseline_is_a_reweighted_whittaker_smoother():
    spectra = raman_map()[0][:, ::12, ::3].reshape(-1, 100)
    third = np.diff(np.eye(100), 3, axis=0)
    for spectrum, found in zip(spectra, remove_baseline(spectra, SHIFTS[::3], UP), strict=True):
        weights = np.ones(100)
        for _ in range(16):
            curve = np.linalg.solve(np.diag(weights) + 4**6 * third.T @ third, weights * spectrum)
            rest = spectrum - curve
            reach = 2 * np.sqrt(np.mean(rest[rest < 0] ** 2))
            weights = (reach / np.maximum(rest, reach)) ** 2
        np.testing.assert_allclose(found, rest, atol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_peaks_remain_on_a_shuffled_axis_with_a_gap(sign):
    cube, peaks = raman_map()
    bands = np.random.default_rng(0).permutation(np.r_[:150, 190:300])
    spectra = sign * cube[:, :8, bands].reshape(-1, len(bands))
    config = with_direction(BaselineConfig(), spectra, SHIFTS[bands])
    found = remove_baseline(spectra, SHIFTS[bands], config)
    assert np.abs(sign * found.mean(axis=0) - peaks[0, 0, bands]).max() < 40
    assert np.array_equal(found[5:9], remove_baseline(spectra[5:9], SHIFTS[bands], config))


@pytest.mark.parametrize("bands", [1, 4, 5, 300])
def test_flat_spectra_have_no_peaks(bands):
    assert not remove_baseline(np.full((2, bands), 7, np.float32), SHIFTS[:bands], UP).any()


def test_the_continuum_is_the_upper_hull():
    random = np.random.default_rng(0)
    places, spectra = random.uniform(400, 2500, 40), random.normal(0.3, 0.2, (20, 40))
    places[1] = places[0]
    for spectrum, found in zip(spectra.clip(0), remove_continuum(spectra, places), strict=True):
        below = [[places.min(), -1], [places.max(), -1]]
        sides = ConvexHull(np.vstack([np.column_stack([places, spectrum]), below])).equations
        across, up, offset = sides[sides[:, 1] > 1e-9].T
        hull = (-(np.outer(places, across) + offset) / up).min(axis=1)
        expected = np.divide(spectrum, hull, out=np.ones(40), where=hull > 1e-9)
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert (remove_continuum(np.array([[0.0, 0, 0], [-1, -5, -2]]), np.arange(3)) == 1).all()


def test_rays_go_and_a_recurring_narrow_line_stays():
    clean = raman_map()[0].reshape(-1, 300)
    hit = clean.copy()
    hit[3, :2] += 9000
    hit[400, 200:203] += [2000, 9000, 3000]
    assert (remove_rays(clean) != clean).mean() < 1e-4
    assert np.abs(remove_rays(hit) - clean).max() < 300
    hit[:9, 30] += 5000
    moments = Step.moments("despike", hit)
    assert np.flatnonzero(Step.fit("despike", moments).scale == 0).tolist() == [29, 30, 31]


def assert_applies_alike(somrpm, folder, cube):
    again, options = folder / "again", cubes.sets(cubes.PICTURE_ONLY)
    result = somrpm("apply", folder / "model.npz", cube, "-o", again, "--threads=1", *options)
    assert result.exit_code == 0 and "Warning" not in result.stderr, result.stderr
    for name in ("bmu.tif", "distance.tif"):
        assert (again / name).read_bytes() == (folder / name).read_bytes()


def test_the_raman_preset_shows_materials(somrpm, tmp_path):
    cube, random = raman_map()[0], np.random.default_rng(1)
    cube[tuple(random.integers(0, cube.shape, (20, 3)).T)] += 30_000
    path = cubes.saved_envi(tmp_path, cube, wavelength=SHIFTS, wavelength_units="Wavenumber")
    options = cubes.sets(cubes.SMALL, {"baseline.width": 200})
    assert somrpm("run", path, "-o", tmp_path / "out", "-c", "raman", *options).exit_code == 0
    assert_stripes(tmp_path / "out")
    assert_applies_alike(somrpm, tmp_path / "out", path)


@pytest.mark.parametrize("after", [[], ["auto"]], ids=["alone", "before auto"])
def test_the_continuum_shows_minerals_through_shade_and_water_vapor(somrpm, run, tmp_path, after):
    random, places = np.random.default_rng(0), np.linspace(2500, 1000, 100)
    spectra = np.array([1 - 0.2 * bump(places, 2100 + 100 * k, 25) for k in range(3)])
    cube = spectra[STRIPES] * np.linspace(0.2, 0.6, 24)[:, None, None]
    cube += np.where(abs(places - 1380) < 40, 0.3, 0.001) * random.normal(size=cube.shape)
    path = cubes.saved_envi(tmp_path, cube, wavelength=places, wavelength_units="nm")
    folder = run(path, cubes.DEFAULT | {"preprocess": ["continuum", *after]})
    assert_stripes(folder)
    assert_applies_alike(somrpm, folder, path)


def test_a_classifier_stores_the_steps(somrpm, tmp_path):
    path, labels = (
        cubes.saved_envi(tmp_path, raman_map()[0]),
        cubes.saved(tmp_path, STRIPES + 1, "l.npy"),
    )
    options = cubes.sets({"baseline.width": 20, "reduction.repeats": 1, "output.report": False})
    options += ["-c", "raman", "--method", "lda", "--features", 2]
    first, second = tmp_path / "first", tmp_path / "second"
    assert somrpm("classify", path, "--labels", labels, "-o", first, *options).exit_code == 0
    assert somrpm("apply", *first.glob("*.npz"), path, "-o", second).exit_code == 0
    for folder in (first, second):
        assert np.array_equal(cubes.raster(folder / "classes.tif"), STRIPES + 1)
