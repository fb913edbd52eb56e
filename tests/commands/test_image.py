"""`somrpm image`, and the base that matplotlib figures share."""

from xml.etree import ElementTree

import cubes
import matplotlib
import numpy as np
import pytest
import tifffile
from PIL import Image
from pyimzml.ImzMLWriter import ImzMLWriter
from rasterio.crs import CRS

from somrpm.analysis.band_images import display_range, projections
from somrpm.cube import Georeference, Location, PixelSize
from somrpm_cli.figures.place import pixel_spacing
from somrpm_cli.figures.plotting import reduced

CUBE = cubes.materials(12, 15, 8)
WAVELENGTHS = [400, 410, 420, 430, 440, 900, 910, 920]
NAMES = ["$x^$ <b>", *"BCDEFGH"]


@pytest.fixture
def optical(tmp_path):
    keys = {"wavelength": WAVELENGTHS, "wavelength_units": "nm", "band_names": NAMES}
    return cubes.saved_envi(tmp_path, CUBE, **keys)


@pytest.fixture
def image(somrpm, tmp_path):
    def call(cube, *options, name="out.tif"):
        result = somrpm("image", cube, "-o", tmp_path / name, *options)
        assert result.exit_code == 0, result.stderr
        return cubes.raster(tmp_path / name) if name == "out.tif" else tmp_path / name

    return call


def texts(svg):
    return [each.text for each in ElementTree.parse(svg).findall(".//{*}text")]


def test_every_way_to_name_a_band(image, optical):
    ways = ["421", "0.42 µm", "420nm", "23810 cm-1", "c", "band 3"]
    assert (image(optical, *(f"--at={way}" for way in ways)) == CUBE[..., 2]).all()


def test_a_window_over_the_total(image, optical):
    expected = CUBE[..., 1:4].sum(axis=2) / CUBE.sum(axis=2)
    assert np.allclose(image(optical, "--at=420", "--width=25", "--normalise"), expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--at 600", "440 nm and 900 nm"),
        ("--at 3", "from 400 nm to 920 nm"),
        ("--at 420,5", "decimal point"),
        ("--at 420keV", "not on the cube's axis"),
        ("--at B8", "no band 'B8'"),
        ("--at 420 --width 0", "--width must"),
        ("--at 420 --slice 1", "from 0 to 0"),
        ("--at 420 --range 5,1", "lower value first"),
        ("--at 420 " * 7 + "--overlay", "at most 6"),
    ],
)
def test_what_cannot_be_drawn_is_refused(somrpm, optical, tmp_path, options, words):
    result = somrpm("image", optical, "-o", tmp_path / "out.png", *options.split())
    assert result.exit_code == 2 and words in result.stderr
    assert not (tmp_path / "out.png").exists()


def test_gaps_and_borders_are_no_data(image, tmp_path):
    cube = CUBE.copy()
    cube[:, 0], cube[5, 5, 1] = 0, np.nan
    expected = np.where(cube == 0, np.nan, cube).transpose(2, 0, 1)[:2]
    found = image(cubes.saved(tmp_path, cube), "--at=1", "--at=2")
    assert np.array_equal(found, expected, equal_nan=True)


def test_drift_makes_no_stripes_in_a_bare_profile(image, tmp_path):
    masses = np.arange(700, 701, 0.005)
    centers = 700.5 + np.linspace(-0.015, 0.015, 9)[:, None, None] + np.zeros((1, 4, 1))
    cube = 100 * np.exp(-(((masses - centers) / 0.015) ** 2) / 2)
    path = cubes.saved_envi(tmp_path, cube, wavelength=masses, wavelength_units="m/z")
    assert np.allclose(image(path, "--at=700.51"), cube.sum(axis=2), rtol=0.03)


def test_ions_of_drifting_centroids(image, somrpm, tmp_path):
    path, masses = tmp_path / "section.imzML", 600 + 20 * np.arange(13) ** 1.1
    heights = np.random.default_rng(0).uniform(100, 200, (10, 10, 13))
    heights[2:, :, 4] = heights[:, 2:, 4] = 0  # a deposit
    with ImzMLWriter(str(path), mode="processed", spec_type="centroid") as writer:
        for row, col in np.ndindex(10, 10):
            held, drifted = heights[row, col] > 0, masses * (1 + 5e-6 * (row - 4.5))
            writer.addSpectrum(drifted[held], heights[row, col, held], (col + 1, row + 1))
    found = image(path, f"--at={masses[4]:.2f}", f"--at={masses[9]:.2f}")
    assert np.allclose(found, heights[..., [4, 9]].transpose(2, 0, 1))
    found = image(path, "--at=610", "--at=630", "--at=680", "--width=30")
    assert np.allclose(found[:2], [heights[..., :2].sum(axis=2), heights[..., 1:3].sum(axis=2)])
    assert np.allclose(found[2], heights[..., 3:5].sum(axis=2))
    result = somrpm("image", path, "--at=600.5", "-o", tmp_path / "none.png")
    assert result.exit_code == 2 and "no peak at m/z 600.5" in result.stderr


def test_a_volume_gives_its_slices_and_a_side_view(image, tmp_path):
    volume = np.stack([CUBE, 2 * CUBE, 4 * CUBE], axis=2)
    path = cubes.saved(tmp_path, volume)
    assert np.array_equal(image(path, "--at=2", "--slice=z=1"), 2 * CUBE[..., 1])
    stack = tifffile.imread(image(path, "--at=2", name="all.tif"))
    top, side = projections(stack)
    assert np.allclose(top, 7 * CUBE[..., 1]) and np.allclose(side, volume[..., 1].mean(axis=0).T)
    drawn = texts(image(path, "--at=2", name="out.svg"))
    assert {"sum of 3 slices", "side view: mean of the rows", "5 pixels"} <= set(drawn)


@pytest.mark.parametrize("name", ["out.svg", "out.pdf"])
def test_names_stay_text_and_bytes_stay_the_same(image, optical, name):
    first = image(optical, "--at=400", "--at=900", "--overlay", name=name).read_bytes()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        again = image(optical, "--at=400", "--at=900", "--overlay", name=name)
    assert again.read_bytes() == first
    if name == "out.svg":
        assert any(text.startswith("$x^$ <b>: 400 nm") for text in texts(again))
    else:
        assert b"/FontFile2" in first and b"CreationDate" not in first


def test_a_hot_pixel_does_not_take_the_colors(image, tmp_path):
    cube = CUBE.copy()
    cube[..., 0] = 100 + 100 * (np.arange(15) > 7)
    cube[3, 3, 0] = 1e6
    dots = np.asarray(Image.open(image(cubes.saved(tmp_path, cube), "--at=1", name="out.png")))
    for end in matplotlib.colormaps["viridis"]([0.0, 1.0], bytes=True):
        assert (dots == end).all(axis=2).mean() > 0.15


@pytest.mark.parametrize(("noise", "least"), [(0, 500), (10, 25)])
def test_a_rare_ion_stands_out(noise, least):
    plane = np.random.default_rng(0).uniform(0, noise, (60, 60))
    plane[5:8, 5:8], plane[30, 30] = 500, 1e6
    low, high = display_range(plane, ion=True)
    assert low == 0 and least <= high <= 500


@pytest.mark.parametrize(
    ("crs", "size", "y", "expected"),
    [
        (32633, 30, 5e6, (30, "m", 1)),
        (2263, 10, 2e5, (3, "m", 1)),
        (4326, 0.001, 60, (55.8, "m", 2)),
        (3857, 10, 8.4e6, (5, "m", 1)),
        (None, 2, 0, (2, "map units", 1)),
    ],
)
def test_the_scale_is_the_distance_on_the_ground(crs, size, y, expected):
    place = Georeference(crs and CRS.from_epsg(crs).to_wkt(), (size, 0, 0, 0, -size, y))
    across, unit, aspect = pixel_spacing(Location(place), (2, 2))
    assert (round(across, 1), unit, round(aspect, 1)) == expected


def test_oblong_pixels_and_large_images():
    assert pixel_spacing(Location(pixel_size=PixelSize(1e-5, 2e-5)), (2, 2)) == (1e-5, "m", 2)
    plane = np.array([[1, 3, np.nan], [np.nan, 5, np.nan], [7, 9, 2]])
    assert np.array_equal(reduced(plane, 2), [[3, np.nan], [8, 2]], equal_nan=True)
