import json
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import cubes
import numpy as np
import pytest
import rasterio
import yaml
from PIL import Image
from rasterio.crs import CRS
from rasterio.transform import Affine

from somrpm.cube import ControlPoints, Georeference, Location
from somrpm_cli.figures import map_frame, plotting
from somrpm_cli.figures.methods import REFERENCES
from somrpm_cli.figures.paper_figure import main_spectra
from somrpm_cli.result_folder import read_result

NAMES = ["=SUM(A1) $x^2$ <b>&", "_under score"]
SOUTH_UP = Affine(30, 0, 500_000, 0, 30, 5_800_000)
WAVELENGTHS = range(500, 560, 10)
LEVELS = np.array([[1, 2, 3, 4, 5, 6], [6, 5, 3, 3, 2, 1]])


def cube_of_two():
    """The first four rows are of one material, and the others of another."""
    truth = np.repeat([[0], [1]], [4, 8], axis=0).repeat(16, axis=1)
    noise = np.random.default_rng(0).normal(0, 0.01, (*truth.shape, 6))
    return (LEVELS[truth] + noise).astype("f4"), truth


@pytest.fixture(scope="module")
def folders(somrpm, tmp_path_factory):
    """Results that were moved, and whose cube has gone."""
    home, (cube, truth) = tmp_path_factory.mktemp("figure") / "first", cube_of_two()
    home.mkdir()
    place = {"crs": "EPSG:32633", "transform": SOUTH_UP, "width": 16, "height": 12}
    with rasterio.open(home / "c.tif", "w", count=6, dtype="float32", **place) as file:
        file.write(np.moveaxis(cube, 2, 0))
    table = zip(WAVELENGTHS, *LEVELS, strict=True)
    (home / "axis.txt").write_text("\n".join(map(str, WAVELENGTHS)))
    (home / "library.csv").write_text(
        "".join(",".join(map(str, row)) + "\n" for row in [["wavelength (nm)", *NAMES], *table])
    )
    with rasterio.open(home / "labels.tif", "w", count=1, dtype="uint8", **place) as file:
        file.write(truth + 1, 1)
    small = cubes.small({"bands.exclude": [3], "output.report": False, "output.figures": False})
    axis = ["--set", f"input.wavelengths={home / 'axis.txt'}", "--set", "input.unit=nm"]
    for arguments in (
        ["run", home / "c.tif", "-o", home / "run", *small, *axis],
        ["apply", home / "run/model.npz", home / "c.tif", "-o", home / "apply",
         "--set", "output.format=envi", *axis],
        ["cluster", home / "run", "-o", home / "cluster", "-k", 2],
        ["identify", home / "run", "-o", home / "identify", "--library", home / "library.csv"],
        ["classify", home / "c.tif", "--labels", home / "labels.tif", "-o", home / "classify",
         "--method", "pca", "--features", 2, "--repeats", 1, "--set", "bands.exclude=[3]"],
    ):  # fmt: skip
        assert (result := somrpm(*arguments)).exit_code == 0, result.stderr
    (home / "c.tif").unlink()
    (home / "run/model.npz").unlink()
    return home.rename(home.with_name("moved"))


def texts(svg):
    return ["".join(each.itertext()) for each in ElementTree.parse(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize("kind", ["run", "apply", "cluster", "identify", "classify"])
def test_each_colour_has_the_mean_spectrum_of_its_pixels(folders, kind):
    result, (cube, truth) = read_result(folders / kind, 2), cube_of_two()
    top = result.views(None, 100).top
    assert result.bands.runs.tolist() == [0, 2, 5]
    for entry in main_spectra(result, 2):
        (material,) = set(truth[(top[..., :3] == list(bytes.fromhex(entry.color[1:]))).all(axis=2)])
        own = cube[truth == material]
        assert entry.pixels == len(own)
        np.testing.assert_allclose(entry.spectrum, np.delete(own.mean(axis=0), 2), rtol=1e-5)
    np.testing.assert_array_equal(result.views(None, 4).top, top[1::3, 2::4])


def test_each_format_has_the_width_asked_for(somrpm, folders, tmp_path):
    for suffix in ("svg", "pdf", "png"):
        done = somrpm("figure", folders / "cluster", "-o", tmp_path / f"f.{suffix}", "--width", 85)
        assert done.exit_code == 0, done.stderr
    points, pdf = 85 / 25.4 * 72, (tmp_path / "f.pdf").read_bytes()
    assert float(re.search(rb"MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(points)
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    width = ElementTree.parse(tmp_path / "f.svg").getroot().get("width")
    assert float(width.removesuffix("pt")) == pytest.approx(points)
    assert {"100 m", "N", "easting (m)", "wavelength (nm)", "class 2 (33%)"} <= set(
        texts(tmp_path / "f.svg")
    )
    with Image.open(tmp_path / "f.png") as image:
        assert 25.4 * image.width / image.info["dpi"][0] == pytest.approx(85, abs=0.01)
        column = np.asarray(image.convert("RGB"))[:600, image.width // 2]
    # The rows run north, so the last ones are on top; and no color lies between the two.
    colors = [f"#{bytes(rgb).hex()}" for rgb in column[150:]]
    listed = json.loads((folders / "cluster/metrics.json").read_text())["classes"]
    assert list(dict.fromkeys(colors)) == [each["color"] for each in listed]


def test_names_stay_as_typed(somrpm, folders, tmp_path):
    folder = folders / "identify"
    assert somrpm("figure", folder, "-o", tmp_path / "f.svg", "--y-label", "$R$").exit_code == 0
    assert {f"{NAMES[0]} (33%)", f"{NAMES[1]} (67%)", "$R$"} <= set(texts(tmp_path / "f.svg"))
    assert "library.csv (2 spectra)" in (tmp_path / "f_methods.txt").read_text()


def test_methods_tell_of_a_classifier(somrpm, folders, tmp_path):
    assert somrpm("figure", folders / "classify", "-o", tmp_path / "f.svg").exit_code == 0
    methods = (tmp_path / "f_methods.txt").read_text()
    assert "2 features by PCA" in methods and "bands.exclude=[3]" in methods
    assert "Kohonen" not in methods


def test_methods_tell_of_a_stored_model_and_its_settings(somrpm, folders, tmp_path):
    assert somrpm("figure", folders / "apply", "-o", tmp_path / "f.svg").exit_code == 0
    som = json.loads((folders / "run/metrics.json").read_text())["config"]["som"]
    methods = (tmp_path / "f_methods.txt").read_text()
    for part in (f"of {som['size']} ", f"for {som['epochs']} batch", "stored", "EPSG:32633"):
        assert part in methods
    assert REFERENCES["Gardner et al. 2020"] in methods


def test_every_reference_is_in_the_citation_file():
    known = yaml.safe_load((Path(__file__).parents[2] / "CITATION.cff").read_text())["references"]
    for text in REFERENCES.values():
        (source,) = (each for each in known if f". {each['title']}." in text)
        assert all(str(source.get(key, "")) in text for key in ("doi", "year", "journal", "volume"))


@pytest.mark.parametrize("format", ["geotiff", "envi"])
def test_a_volume_shows_a_slice_and_every_slice_from_the_side(run, format):
    volume = np.stack([cube_of_two()[0][[row] * 5] for row in (0, 0, 11)], axis=2)
    volume[0, 0] = np.nan
    folder = run(volume, {"output.format": format, "output.report": False, "output.figures": False})
    views, picture = read_result(folder, 2).views(None, 100), Image.open(folder / "similarity.png")
    np.testing.assert_array_equal(views.top, np.asarray(picture)[:5])
    np.testing.assert_array_equal(views.side, np.asarray(picture)[-3:])


@pytest.mark.parametrize(
    ("crs", "grid", "mirror", "north"),
    [
        (32633, Affine(30, 0, 499_850, 0, -30, 5e6), None, 0),
        (32633, Affine(30, 0, 499_850, 0, 30, 5e6), 0, 0),
        (32633, Affine(-30, 0, 500_150, 0, -30, 5e6), 1, 0),
        (32633, Affine.translation(5e5, 5e6) @ Affine.rotation(30) @ Affine.scale(1, -4), None, 30),
        (4326, Affine(0.01, 0, 179.95, 0, 0.01, 60), 0, 0),
        (3031, Affine(10, 0, 1e6, 0, -10, 50), None, 90),
        (3031, Affine(10, 0, -53, 0, -10, 53), None, None),
    ],
)
def test_north_is_true_and_no_map_is_a_mirror_image(crs, grid, mirror, north):
    place = Location(Georeference(CRS.from_epsg(crs).to_wkt(), grid[:6]))
    place, axis = map_frame.unmirrored(place, (10, 10))
    assert (axis, map_frame.north_angle(place, (10, 10))) == (mirror, pytest.approx(north, abs=0.1))


@pytest.mark.parametrize("turn", [0, 20, 70, 160])
def test_ticks_stand_where_the_edges_have_their_coordinates(turn):
    grid = Affine.translation(5e5, 5e6) @ Affine.rotation(turn) @ Affine.scale(30, -45)
    corners = tuple((*at, *(grid @ at), 0) for at in ((0, 0), (40, 0), (0, 20), (40, 20)))
    points = ControlPoints(CRS.from_epsg(32633).to_wkt(), corners)
    location = map_frame.with_grid(Location(gcps=points), (20, 40))
    with plotting.new_figure(100, 100) as figure:
        axes = figure.subplots()
        plotting.show_image(axes, np.zeros((20, 40)), location)
        map_frame.coordinates(axes, location.georeference, (20, 40), 90)
        for axis, at in ((axes.xaxis, lambda t: (t, 20)), (axes.yaxis, lambda t: (0, t))):
            which = axis.get_label_text().startswith("northing")
            assert len(axis.get_ticklocs())
            for tick, label in zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True):
                assert math.isclose((grid @ at(tick))[which], float(label.get_text()), abs_tol=0.01)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("run -o f.jpg", 2, ".pdf, .svg or .png"),
        ("run -o run/similarity.png", 2, "another command's output"),
        ("run -o f.pdf --width nan", 2, "60 to 400"),
        ("run -o f.pdf --slice 1", 2, "from 0 to 0"),
        ("run -o f.pdf --memory 100M", 4, "too little"),
        ("other -o f.pdf", 3, "Error: other holds neither"),
        (". -o f.pdf", 3, "no metrics.json"),
    ],
)
def test_refusals(somrpm, folders, monkeypatch, arguments, code, message):
    monkeypatch.chdir(folders)
    Path("other").mkdir(exist_ok=True)
    Path("other/metrics.json").write_text("{}")
    result = somrpm("figure", *arguments.split())
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr
    assert not list(folders.glob("f*"))
