"""Naming, undoing and keeping selections, and the grid that makes them."""

import json

import cubes
import numpy as np
import pytest
from report.handmade import make_model, make_scene, write_report

NAME = "=1+1 <b>'é\" $(id) ../x"
DENY_STORAGE = "Object.defineProperty(window, 'localStorage', {get() { throw new Error(); }})"


@pytest.fixture(scope="module")
def model():
    return make_model()


@pytest.fixture(scope="module")
def path(tmp_path_factory, model):
    return write_report(tmp_path_factory.mktemp("report"), model, make_scene(model))


def reload(report):
    report.page.reload()
    report.page.wait_for_selector("body[data-ready]")


def commands(report):
    return report.page.locator(".card .command").all_text_contents()


@pytest.mark.usefixtures("undrawn_figures")
def test_names_undo_and_reload(open_report, path, model):
    report = open_report(path)
    page = report.page
    report.draw("rect", (2, 3), (9, 12))
    [unnamed] = commands(report)
    report.type(".card .name", NAME)
    page.keyboard.press("Enter")
    [named] = commands(report)
    assert report.command()[4].startswith(f"{path.parent}/region-1-1-b-é-id-x-")
    assert NAME in report.text("#plot-readout")
    page.keyboard.press("Control+z")
    assert commands(report) == [unnamed]
    assert page.input_value(".card .name") == ""
    page.keyboard.press("Control+Shift+z")

    page.mouse.click(*report.cell(model.som.grid, 7))
    report.type(".card .name", NAME)
    both = commands(report)
    assert both[1] == named
    assert report.command()[4] not in named
    for button in ("#clear", ".card:last-child .remove", ".card .remove"):
        page.locator(button).first.press("Enter")
        assert commands(report) != both
        page.keyboard.press("Enter")  # the focus has gone to Undo
        assert commands(report) == both

    page.locator(".card .mode").last.select_option("selection")
    before, colors = commands(report), report.colors()
    reload(report)
    assert commands(report) == before
    assert np.array_equal(report.colors(), colors)
    assert list(report.download("#download-all", whole_titles=True))[2:] == [
        f"'{NAME}: drawn pixels, estimated (mean)",
        f"'{NAME}: all of neuron 7, {make_scene(model).hits[7]} pixels (mean)",
        "rest: all other pixels, estimated (mean)",
    ]
    assert page.locator(".card .estimate").last.is_visible()

    page.click("#clear")
    report.draw("rect", (2, 3), (9, 13))
    assert report.command()[4] not in unnamed
    report.draw("rect", (2, 3), (9, 12))
    assert commands(report)[0] == unnamed
    page.locator(".card .copy").first.click()
    assert report.text(".card .copy") == "Copied ✓"


def test_storage_that_holds_rubbish_or_is_denied(open_report, path):
    report = open_report(path)
    page = report.page
    report.draw("circle", (9, 9), (9, 14))
    [[key, text]] = page.evaluate("Object.entries(localStorage)")
    [good], kept = json.loads(text), commands(report)
    faults = [{"z": 9}, {"mode": "; id"}, {"topP": "1"}, {"shape": None, "picked": [99]}]
    mixed = json.dumps([good, *(good | fault for fault in faults), 3])
    for rubbish, expected in (("{", []), (mixed, kept)):
        page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, rubbish])
        reload(report)
        assert commands(report) == expected
    page.add_init_script(DENY_STORAGE)
    reload(report)
    report.draw("circle", (9, 9), (9, 14))
    assert commands(report) == kept
    assert page.locator("#not-kept").is_visible()


def test_the_grid_by_quick_drag_and_by_keys(open_report, path, model):
    report = open_report(path)
    page, grid = report.page, model.som.grid
    plain = report.colors()
    page.mouse.click(*report.cell(grid, 35))
    assert "neuron 35 has no pixels" in report.text("#selection-status")
    assert np.array_equal(report.colors(), plain)

    page.mouse.move(*report.cell(grid, 6))
    page.mouse.down()
    page.mouse.move(*report.cell(grid, 11))
    page.mouse.up()
    assert report.option("--neurons") == [6, 7, 8, 9, 10, 11]
    for key in ("ArrowRight", "ArrowDown", "Enter", "ArrowUp", "ArrowUp", "Shift+Enter"):
        page.keyboard.press(key)
    assert report.option("--neurons") == [0, 12]

    for _ in range(3):
        page.locator(".card .distance").first.press("ArrowUp")
    assert report.option("--distance") == [0.06]
    report.type(".card .distance", "7")
    page.keyboard.press("Tab")
    assert page.locator(".card .distance").first.input_value() == "0.06"


@pytest.mark.touch
def test_touch_on_a_phone(open_report, path, model):
    report = open_report(path, 320, 700, has_touch=True)
    page = report.page
    page.touchscreen.tap(*report.cell(model.som.grid, 3))
    page.tap("#add-to-last")
    page.touchscreen.tap(*report.cell(model.som.grid, 20))
    assert report.option("--neurons") == [3, 20]
    page.tap("[aria-label='Grow more']")
    assert report.option("--distance") == [0.02]
    report.type(".card .name", "W" * 60)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.usefixtures("undrawn_figures")
def test_spikes_count_as_in_the_command(run, somrpm, open_report):
    cube = cubes.materials()
    cube[[5, 20], [6, 30], [3, 9]] = 1e8
    folder = run(cube, cubes.DEFAULT | {"output.report": True})
    assert cubes.metrics(folder)["pixels"]["spikes"]
    report = open_report(folder / "report.html")
    report.draw("rect", (3, 3), (8, 9))
    report.type(".card .name", NAME)
    for mode in ("material", "selection", "similar"):
        report.page.select_option(".card .mode", mode)
        assert somrpm(*report.command()[1:]).exit_code == 0
        selected = cubes.metrics(folder / report.command()[4])["pixels"]["selected"]
        assert f": {selected:,} pixels" in report.text(".card .summary")
    assert len(list(folder.glob("region-*"))) == 3
    report.page.press(".card .top-p", "ArrowDown")
    assert report.option("--top-p") == [0.95]
