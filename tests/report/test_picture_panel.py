"""The picture by keyboard and by touch, its side views, its map coordinates and its PNG."""

import io

import numpy as np
import pytest
from PIL import Image
from rasterio.crs import CRS
from report.handmade import make_model, make_scene, write_report

from somrpm.cube import Georeference

TURNED = (24.0, 18.0, 500_000.0, 18.0, -24.0, 4_000_000.0)  # pixels of 30 m
LAYER = 37


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def scene(model):
    return make_scene(model, georeference=Georeference(CRS.from_epsg(32633).to_wkt(), TURNED))


@pytest.fixture(scope="module")
def path(model, scene, tmp_path_factory):
    return write_report(tmp_path_factory.mktemp("picture"), model, scene)


def press(report, keys):
    for key in keys.split():
        report.page.keyboard.press(key)


@pytest.mark.firefox
def test_keys_read_pick_and_draw(open_report, path, scene):
    report = open_report(path)
    report.page.focus("[data-tool=polygon]")
    press(report, "Tab Shift+ArrowUp ArrowRight Enter")
    assert report.text("#at-place") == "5, 21"
    assert report.option("--neurons") == [scene.bmu[0, 5, 21]]
    x, y = np.reshape(TURNED, (2, 3)) @ [21.5, 5.5, 1]
    assert [float(word) for word in report.text("#at-map").split(",")] == [x, y]

    press(report, "Shift+Tab Shift+Tab Shift+Tab Enter Tab Tab Tab")
    press(report, "Enter Shift+ArrowDown ArrowRight Enter")
    assert report.option("--rect") == [5, 21, 16, 23]
    press(report, "Shift+Tab Shift+Tab Enter Tab Tab + d Enter ArrowLeft ArrowLeft Enter 0")
    assert report.option("--circle") == [15, 22, 2]
    press(report, "Shift+Tab Enter Tab Enter Shift+ArrowDown Enter Shift+ArrowLeft Enter Enter")
    assert report.option("--polygon") == pytest.approx(
        [15.5, 20.5, 25.5, 20.5, 25.5, 10.5], abs=0.1
    )


def test_margin_band_and_file(open_report, path, model, scene):
    report = open_report(path, height=1100)
    saved = np.asarray(Image.open(io.BytesIO(report.saved("#save-picture"))))[..., :3]
    side = saved.shape[1] // 40
    expected = model.palettes[0].rgb[scene.bmu[0, 1:]].repeat(side, 0).repeat(side, 1)
    assert np.array_equal(saved[side : 30 * side], expected)
    bar = (saved[30 * side + 36] == 255).all(1)
    starts, ends = np.flatnonzero(np.diff(bar.astype(int)))[1:3]
    assert ends - starts == pytest.approx(200 / 30 * side, abs=2)

    for tool in ("rect", "circle"):
        report.draw(tool, (-3, 5), (-2, 20))
    assert report.page.locator(".card").count() == 0
    report.draw("rect", (-3, 5), (2, 20))
    assert report.option("--rect") == [0, 5, 3, 21]

    report.page.select_option("#view", "band")
    report.page.select_option("#band", label="450 nm")
    assert "450 nm" in report.text("#legend")


@pytest.mark.touch
def test_touch_scrolls_picks_draws_and_pinches(open_report, path, scene):
    report = open_report(path, 390, 700, has_touch=True)
    session = report.page.context.new_cdp_session(report.page)

    def swipe(*fingers):
        # A change in what a finger may do takes effect with a later frame.
        for _ in range(3):
            report.page.evaluate("new Promise(requestAnimationFrame)")
        for kind, share in (("Start", 0), ("Move", 0.3), ("Move", 0.6), ("Move", 1)):
            points = [np.add(a, share * np.subtract(b, a)).tolist() for a, b in fingers]
            touches = [{"x": x, "y": y} for x, y in points]
            session.send(
                "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches}
            )
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    report.page.touchscreen.tap(*report.point(9, 9))
    assert report.option("--neurons") == [scene.bmu[0, 9, 9]]
    report.page.tap("[data-tool=rect]")
    swipe((report.point(4, 5), report.point(20, 12)))
    assert report.option("--rect") == [4, 5, 21, 13]

    report.page.click("[data-tool=pick]")  # a tap so soon after a swipe may be dropped
    fitted = report.canvas("#picture")
    swipe(*((report.point(15, 20 + way), report.point(15, 20 + 3 * way)) for way in (-4, 4)))
    pinched = report.canvas("#picture")
    swipe((report.point(20, 20), report.point(10, 20)))
    assert not np.array_equal(fitted, pinched)
    assert not np.array_equal(pinched, report.canvas("#picture"))

    report.page.click("#zoom-fit")
    finger = report.point(25, 20), report.point(5, 20)
    top = report.page.evaluate("scrollY")
    swipe(finger)
    report.page.wait_for_function(f"() => scrollY > {top}")


def test_side_views_show_a_layer_of_one_slice(open_report, model, tmp_path):
    scene = make_scene(model, (100, 8, 10))
    scene.bmu[:], scene.bmu[LAYER] = 0, 20
    report = open_report(write_report(tmp_path, model, scene))
    for name in ("#xz", "#yz"):
        column = report.canvas(name)[:, 30, :3]
        (layer,) = np.nonzero((column == model.palettes[0].rgb[20]).all(1))
        assert set(layer * 100 // len(column)) == {LAYER}
    report.page.locator("#yz").click(position={"x": 30, "y": float(layer.mean()) + 0.5})
    assert report.text("#slice-number") == str(LAYER)
    press(report, "ArrowDown ArrowRight")
    assert report.text("#slice-number") == str(LAYER + 1)
    assert "row 1" in report.text("#xz-title")
