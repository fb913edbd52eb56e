"""Positions, gaps and mass bins of imzML."""

import numpy as np
import pytest
from reader_files import imzml, write_files

from somrpm.config.schema import InputConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import open_cube, open_cubes


def at(positions, mode="continuous"):
    spectra = [([100.0, 200.0], [n, 2 * n], place) for n, place in enumerate(positions, 1)]
    return {"x.imzML": imzml(spectra, mode)}


def peaks(*spectra):
    listed = [(list(each), list(each.values()), (x, 1)) for x, each in enumerate(spectra, 1)]
    return imzml(listed, "processed")


@pytest.mark.parametrize("mode", ["continuous", "processed"])
def test_pixels_not_acquired_are_masked(opened, mode):
    cube = opened(at([(3, 3), (2, 1), (1, 3)], mode))
    wanted = np.array([[0, 2, 0], [0, 0, 0], [3, 0, 1]])
    for start, stop in ((0, 3), (1, 2), (2, 3)):
        np.testing.assert_array_equal(cube.read(start, stop)[..., 1], 2 * wanted[start:stop])
        np.testing.assert_array_equal(cube.read_mask(start, stop), wanted[start:stop] > 0)


def test_positions_on_a_whole_slide_are_cropped(opened):
    assert opened(at([(5000, 801), (5001, 800)])).read(0, 2)[..., 0].tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize(
    ("positions", "message"),
    [([(1, 1), (1, 1)], "several spectra at x = 1"), ([(1, 1), (10**9, 10**9)], "spreads")],
)
def test_impossible_positions_are_refused(opened, positions, message):
    with pytest.raises(InputError, match=message):
        opened(at(positions))


def test_the_binary_file_may_be_named_and_must_be_there(opened, tmp_path):
    opened(at([(1, 1)]))
    assert open_cube(tmp_path / "x.ibd").read(0, 1).tolist() == [[[1, 2]]]
    (tmp_path / "x.ibd").unlink()
    with pytest.raises(InputError, match=r"needs x\.ibd"):
        open_cube(tmp_path / "x.imzML")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("MS:1000576", "MS:1002312", "unsupported"), ("MS:1000523", "MS:1000521", "do not fit")],
)
def test_an_encoding_that_would_be_misread_is_refused(opened, old, new, message):
    text = opened(at([(1, 1), (2, 1)])).path.read_text()
    with pytest.raises(InputError, match=message):
        opened({"x.imzML": text.replace(old, new).encode()})


def test_jittering_peaks_each_stay_in_one_bin(opened):
    chance = np.random.default_rng(0)
    masses, heights = np.linspace(100, 900, 60), chance.integers(1, 99, (40, 60))
    spectra = [
        dict(zip(masses * (1 + chance.uniform(-3e-6, 3e-6, 60)), row, strict=True))
        for row in heights
    ]
    cube = opened({"x.imzML": peaks(*spectra)})
    np.testing.assert_array_equal(cube.read(0, 1)[0], heights)
    np.testing.assert_allclose(cube.axis.values, masses, rtol=6e-6)
    np.testing.assert_allclose(cube.axis.widths, masses * 20e-6, rtol=1e-4)


def test_dense_peaks_are_summed_as_the_axis_says_and_none_is_lost(opened):
    chance = np.random.default_rng(1)
    spectra = [dict(np.sort(chance.uniform(50, 70, (n, 2)), axis=0)) for n in (200, 1, 90)]
    cube = opened({"x.imzML": peaks(*spectra)}, mass_bin_width=1, mass_bin_unit="Da")
    bins = list(zip(cube.axis.values, cube.axis.widths, strict=True))
    wanted = [
        [sum(height for mz, height in each.items() if abs(mz - c) < w / 2) for c, w in bins]
        for each in spectra
    ]
    np.testing.assert_allclose(cube.read(0, 1)[0], wanted, rtol=1e-6)
    assert np.sum(wanted) == pytest.approx(sum(sum(each.values()) for each in spectra))
    assert cube.axis.widths.max() == pytest.approx(1)


def test_bins_are_chosen_over_all_cubes_and_can_be_given(tmp_path):
    first = write_files(tmp_path, {"a.imzML": peaks({100: 5, 300: 4}, {200: 1})})
    second = write_files(tmp_path, {"b.imzML": peaks({200: 9}, {100: 1, 400: 3})})
    one, two = open_cubes([first, second], InputConfig(mass_bins=2))
    np.testing.assert_allclose(one.axis.values, [100, 200], rtol=3e-6)
    assert one.read(0, 1).tolist() == [[[5, 0], [0, 1]]]
    assert two.read(0, 1).tolist() == [[[0, 9], [1, 0]]]
    again = open_cubes([first], InputConfig(), one.axis.take(np.array([1, 0])))[0]
    assert again.read(0, 1).tolist() == [[[0, 5], [1, 0]]]
    bare = open_cubes([first], InputConfig(), SpectralAxis(np.array([300.001]), "m/z"))[0]
    assert bare.read(0, 1).tolist() == [[[4], [0]]]
    with pytest.raises(InputError, match="in nm"):
        open_cubes([first], InputConfig(), SpectralAxis(np.array([300.0]), "nm"))[0]


def test_absurdly_narrow_bins_are_refused(opened):
    with pytest.raises(ConfigError, match="mass_bin_width"):
        opened({"x.imzML": peaks({100: 1}, {100: 1, 900: 1})}, mass_bin_width=1e-6)


def test_a_continuous_file_is_summed_into_the_bins_of_processed_ones(tmp_path):
    profile = {499.999: 1, 500.0: 6, 500.001: 2}
    first = write_files(tmp_path, {"a.imzML": peaks(profile, {700: 1})})
    spectrum = (list(profile), list(profile.values()), (1, 1))
    second = write_files(tmp_path, {"b.imzML": imzml([spectrum], "continuous")})
    one, two = open_cubes([first, second], InputConfig())
    applied = open_cubes([second], InputConfig(), one.axis)[0]
    assert [cube.read(0, 1)[0, 0].tolist() for cube in (one, two, applied)] == [[9, 0]] * 3
