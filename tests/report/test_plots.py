"""The report's plots and markers, on a volume of mass spectra whose markers are known."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from report.driving import Report

MZ = np.sort([*(600.3 + 2.5 * np.arange(100)), 701.3034])
ION, ISOTOPE, LAYER_ION, LAYER = 40, 41, 80, 5


@pytest.fixture(scope="module")
def shared(browser, downloads, somrpm, tmp_path_factory):
    """The left third is brighter and has an ion of its own, and so has one whole slice."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("plots")
    usual = random.uniform(20, 60, len(MZ))
    usual[[ION, ISOTOPE]] = 200, 86
    rates = np.tile(usual, (8, 12, 18, 1))
    rates[:, :, :6, [ION, ISOTOPE]] *= 4
    rates[:, :, :6] *= 2
    rates[LAYER, ..., LAYER_ION] *= 12
    cube = np.moveaxis(random.poisson(rates), 0, 2).astype(np.float32)
    np.savez(folder / "cube.npz", cube=cube, mz=MZ)
    settings = ["--set", "som.size=6", "--set", "output.figures=false"]
    result = somrpm("run", folder / "cube.npz", "-o", folder / "out", *settings)
    assert result.exit_code == 0, result.stderr
    touch = browser.browser_type.name == "chromium"
    page = browser.new_page(viewport={"width": 1366, "height": 800}, has_touch=touch)
    yield Report(page, folder / "out" / "report.html", downloads)
    page.context.close()


@pytest.fixture
def report(shared):
    shared.draw("rect", (2, 1), (9, 4))
    yield shared
    shared.page.click("#clear")
    assert shared.complaints == []


def points(report, plot, name):
    """Where a series' values are on the screen."""
    surface = report.page.locator(f"{plot} > svg")
    surface.scroll_into_view_if_needed()
    box, path = surface.bounding_box(), surface.locator(f'[data-name="{name}"]').get_attribute("d")
    pattern = r"M([\d.]+),[\d.]+V([\d.]+)" if "V" in path else r"[ML]([\d.]+),([\d.]+)"
    return np.array(re.findall(pattern, path), float) + np.array([box["x"], box["y"]])


def test_the_marker_comes_first_with_its_isotope_and_brightness_is_none(report):
    (row,) = report.page.locator("#markers .higher").all_text_contents()
    assert re.fullmatch(r"700\.3.*1\.00isotopes 701\.303", row)
    assert report.text("#difference .peak") == "700.3"
    report.page.press("#markers button", "Enter")
    assert "700.3 m/z" in report.text("#plot-readout .place")

    report.draw("rect", (2, 9), (9, 15))
    report.page.press("#markers-against", "ArrowDown")
    assert re.match("B: .* minus A: ", report.text("#difference-readout td"))
    assert report.text("#markers .lower button") == "700.3"


@pytest.mark.touch
def test_sticks_are_read_and_chosen_where_they_stand(report):
    tips, place = points(report, "#spectra", "A"), "#plot-readout .place"
    assert np.array_equal(tips[:, 0], points(report, "#spectra", "scene")[:, 0])
    picture = report.page.locator("#picture").bounding_box()
    report.page.mouse.move(*tips[ION] + [1, 3])
    assert report.text(place) == f"Band {ION + 1}, 700.3 m/z"
    assert report.page.locator("#spectra .pointed").count() == 1
    assert report.page.locator("#picture").bounding_box() == picture

    report.page.touchscreen.tap(*tips[10])
    report.page.mouse.move(0, 0)
    assert report.text(place).startswith("Band 11,")
    report.page.focus("#spectra > svg")
    for key in ("ArrowRight", "ArrowRight", "+", "Enter"):
        report.page.keyboard.press(key)
    assert report.text("#difference-readout .place").startswith("Band 13,")
    report.page.click("#spectra .zoom-out")
    assert np.allclose(np.diff(points(report, "#spectra", "A")[:, 0]), np.diff(tips[:, 0]), 0, 0.2)


def test_a_layer_of_one_slice_shows_against_depth(report):
    report.page.mouse.click(*points(report, "#spectra", "scene")[LAYER_ION])
    curve = points(report, "#depth-band", "scene")
    assert curve[:, 1].argmin() == LAYER
    report.page.mouse.click(*curve[LAYER])
    assert report.page.input_value("#slice") == str(LAYER)
    report.draw("rect", (2, 9), (9, 15))
    heights = points(report, "#depth-shares", "B")[:, 1]
    assert np.flatnonzero(heights < heights.max() - 10).tolist() == [LAYER]


def test_a_saved_plot_stands_alone_and_marks_an_estimate(report):
    report.page.select_option(".card .mode", "selection")
    root = ElementTree.fromstring(report.saved("#spectra .save-plot"))
    words = {element.text for element in root.iterfind(".//{*}text")}
    assert {"m/z", "mean, in the cube's units", "A: drawn pixels, estimated (dashed)"} <= words
    assert root.find(".//{*}path[@data-name='A']").get("stroke-dasharray")
