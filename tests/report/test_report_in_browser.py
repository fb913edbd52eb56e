import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from report.handmade import make_model, make_scene, write_report

from somrpm import previews
from somrpm.color.palette import fit_palette
from somrpm.rpm.layout import ring_points
from somrpm_cli.report import page_data as spectra

HOSTILE = "</script><img src=x onerror=alert(1)>'\"&amp;{{7*7}}$(id)<!--"


@pytest.fixture(scope="module")
def model():
    return make_model(rigidities=(0.0, 0.5))


@pytest.fixture(scope="module")
def scene(model):
    return make_scene(model)


@pytest.fixture
def report(open_report, tmp_path, model, scene):
    return open_report(write_report(tmp_path, model, scene))


def picture(scene, palette, z=0):
    bmu = scene.bmu[z].astype(int)
    valid = bmu < len(palette.rgb)
    return np.dstack([palette.rgb[bmu * valid], np.full(bmu.shape, 255)]) * valid[..., None]


def lit(report, model, scene):
    """The valid pixels that show their own color."""
    expected = picture(scene, model.palettes[0])
    return (report.colors() == expected).all(2) & (expected[..., 3] > 0)


def numbers(cells):
    return np.array(cells, float)


def test_hovering_shows_place_neuron_and_spectrum(report, model, scene):
    for row, col in ((0, 39), (29, 0), (12, 17)):
        report.page.mouse.move(*report.point(row, col))
        neuron = scene.bmu[0, row, col]
        assert report.text("#at-place") == f"{row}, {col}"
        assert report.text("#at-neuron") == str(neuron)
        assert report.text("#at-hits") == str(scene.hits[neuron])
        assert float(report.text("#at-distance")) == pytest.approx(
            scene.distance[0, row, col], 0.01
        )
    path = report.series(f"neuron {neuron}")
    x, y = numbers(re.findall(r"[ML]([\d.]+),([\d.]+)", path)).T
    assert np.corrcoef(x, model.preparation.bands.used_axis.values)[0, 1] > 0.9999
    assert np.corrcoef(y, scene.spectra[neuron])[0, 1] < -0.9999
    assert path.count("M") == 2  # the line does not cross the dropped band
    assert "wavelength (nm)" in report.text("#spectra")

    report.page.locator("#spectra").hover(position={"x": 2, "y": 50})
    mean = np.nansum(scene.spectra[:, 0] * scene.hits) / scene.hits.sum()
    assert report.text("#plot-readout .place") == "Band 1, 400 nm"
    assert report.text("#plot-readout .number") == f"{mean:.4g}"
    report.page.mouse.move(*report.point(0, 0))
    assert report.text("#at-neuron") == "no data"


def test_pan_and_zoom(report):
    anchor = report.point(5, 7)
    report.page.mouse.move(*anchor)
    report.page.mouse.wheel(0, -200)
    report.page.mouse.wheel(0, -77)
    report.page.mouse.move(*report.point(9, 11))
    assert report.text("#at-place") == "7, 9"
    report.drag(anchor, report.point(20, 20))
    assert report.text("#at-place") == "5, 7"
    assert report.page.locator(".card").count() == 0
    report.page.click("#zoom-fit")
    report.page.mouse.move(*report.point(20, 20))
    assert report.text("#at-place") == "20, 20"


@pytest.mark.parametrize("hexagonal", [True, False])
def test_picture_and_som_are_linked(open_report, tmp_path, hexagonal):
    model = make_model(hexagonal=hexagonal)
    scene, grid = make_scene(model), model.som.grid
    report = open_report(write_report(tmp_path, model, scene))
    first = int(scene.bmu[0, 3, 4])
    report.page.mouse.click(*report.point(3, 4))
    assert np.array_equal(lit(report, model, scene), scene.bmu[0] == first)
    som = report.canvas("#som canvas")
    assert np.unique(som[som[..., 3] == 255], axis=0).tolist() == [
        [*model.palettes[0].rgb[first], 255]
    ]

    report.drag(report.cell(grid, 6), report.cell(grid, 8))
    assert report.command()[:3] == ["somrpm", "roi", str(tmp_path)]
    assert report.option("--neurons") == [6, 7, 8]
    report.page.keyboard.down("Shift")
    report.page.mouse.click(*report.cell(grid, 30))
    report.page.keyboard.up("Shift")
    chosen = [6, 7, 8, 30]
    assert report.option("--neurons") == chosen
    assert np.array_equal(lit(report, model, scene), np.isin(scene.bmu[0], [first, *chosen]))
    assert report.series("A") != report.series("B")

    table = report.download("#download-all")
    assert numbers(table["nm"]) == pytest.approx(model.preparation.bands.used_axis.values)
    assert numbers(table["A"]) == pytest.approx(scene.spectra[first])
    others = np.setdiff1d(np.flatnonzero(scene.hits), [first, *chosen])
    for name, neurons in (("B", chosen), ("rest", others)):
        assert numbers(table[name]) == pytest.approx(
            np.average(scene.spectra[neurons], 0, scene.hits[neurons])
        )
    report.page.click("#clear")
    assert lit(report, model, scene).sum() == scene.hits.sum()


def drawn_by_command(report, tool):
    row, col = np.indices(report.shape)
    values = report.option(f"--{tool}")
    if tool == "rect":
        return (row >= values[0]) & (col >= values[1]) & (row < values[2]) & (col < values[3])
    if tool == "circle":
        return np.hypot(row - values[0], col - values[1]) <= values[2]
    inside = Polygon(np.reshape(values, (-1, 2))).contains_points(np.c_[row.ravel(), col.ravel()])
    return inside.reshape(report.shape)


@pytest.mark.parametrize(
    ("tool", "places", "expected"),
    [
        ("rect", [(9, 12), (0, 0)], [0, 0, 10, 13]),
        ("circle", [(3, 20), (6, 24)], [3, 20, 5]),
        (
            "polygon",
            [(2.5, 2.5), (12.5, 12.5), (2.5, 14.5), (15.5, 1.5)],
            [2.5, 2.5, 12.5, 12.5, 2.5, 14.5, 15.5, 1.5],
        ),
    ],
)
@pytest.mark.usefixtures("undrawn_figures")
def test_a_drawn_region_is_what_its_command_says(report, model, scene, tool, places, expected):
    report.draw(tool, *places)
    assert report.option(f"--{tool}") == pytest.approx(expected, abs=0.11)
    neurons = scene.bmu[0][drawn_by_command(report, tool)]
    neurons = neurons[neurons != 65535]
    report.page.select_option(".card .mode", "selection")
    assert report.command()[-2:] == ["--mode", "selection"]
    assert f": {len(neurons)} pixels of {len(set(neurons))} neurons" in report.text(
        ".card .summary"
    )
    assert numbers(report.download()["A"]) == pytest.approx(scene.spectra[neurons].mean(0))


def test_a_region_grows_by_similarity(report, model, scene):
    report.draw("rect", (5, 5), (14, 14))
    counts = np.bincount(scene.bmu[0, 5:15, 5:15].ravel())
    order = np.argsort(-counts, kind="stable")
    seeds = order[: np.searchsorted(np.cumsum(counts[order]), 20) + 1]
    ring = ring_points(model.layouts[0].places)
    grown = np.flatnonzero((np.linalg.norm(ring[:, None] - ring[seeds], axis=2) <= 0.2).any(1))
    assert len(seeds) < len(grown) < 36
    report.page.select_option(".card .mode", "similar")
    report.type(".card .top-p", "0.2")
    report.type(".card .distance", "0.2")
    assert report.command()[-6:] == ["--mode", "similar", "--top-p", "0.2", "--distance", "0.2"]
    assert np.array_equal(lit(report, model, scene), np.isin(scene.bmu[0], grown))


def test_palettes_and_views(report, model, scene):
    som = model.som
    offered = {"torus, rigidity 0": model.palettes[0], "torus, rigidity 0.5": model.palettes[1]}
    for label, name in (
        ("rgb, rigidity 0.5", "rgb"),
        ("mended, rigidity 0.5", "mended"),
        ("solid", "solid"),
        ("colorblind", "colorblind"),
    ):
        offered[label] = fit_palette(name, som.weights, som.hits, model.layouts[1], model.config)
    for label, palette in offered.items():
        report.page.select_option("#palette", label=label)
        assert np.array_equal(report.colors(), picture(scene, palette))

    valid = scene.bmu[0] != 65535
    report.page.select_option("#view", "distance")
    assert np.corrcoef(report.colors()[valid, 1], scene.distance[0, valid])[0, 1] > 0.99
    report.page.select_option("#view", "falseColor")
    assert abs(report.colors()[valid, :3] / 255 - scene.false_color[0, valid]).max() < 0.04
    assert report.text("#legend").split() == ["520", "nm", "470", "nm", "400", "nm"]


def test_the_panels(report):
    titles = report.page.locator("figcaption").all_text_contents()
    assert titles[:2] == ["U-matrix", "Hit histogram (log scale)"]
    assert titles[2].endswith(" nm")
    assert {"Quantization error", "RPM energy, ring stage, rigidity 0.5"} <= set(titles)
    assert report.page.locator("#curves .series").count() == 6
    assert report.page.locator("#dropped td").all_text_contents() == ["2", "410 nm", "constant"]
    assert report.page.locator("#metrics .number").all_text_contents()[:2] == ["0.83", "undefined"]
    assert "sigma_max" in report.text("#config")
    assert report.page.locator("#notices").count() == 0


def test_a_shaded_volume_of_mass_spectra(open_report, tmp_path):
    model = make_model(unit="m/z")
    scene = make_scene(model, (5, 30, 40), shaded=True)
    report = open_report(write_report(tmp_path, model, scene))
    assert np.array_equal(report.colors()[1:, :, :3], scene.shaded[2, 1:])
    report.page.select_option("#palette", label="torus")
    report.page.press("#slice", "End")
    assert np.array_equal(report.colors(), picture(scene, model.palettes[0], 4))
    assert report.series("scene").count("V") == 12
    report.draw("rect", (1, 2), (3, 4))
    assert report.command()[5:9] == ["--rect", "1,2,4,5", "--slice", "z=4"]
    report.page.select_option(".card .mode", "similar")
    assert f" of {len(np.unique(scene.bmu[4, 1:4, 2:5]))} neurons" in report.text(".card .summary")


def test_a_reduced_page_says_so_and_keeps_full_coordinates(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "NEURON_PIXELS", 7 * 16 * 21)
    monkeypatch.setattr(previews, "OTHER_PIXELS", 700)
    monkeypatch.setattr(spectra, "MOST_VALUES", 250)
    model = make_model()
    scene = make_scene(model, (7, 31, 41))
    scene.distance[3, 11, 23] = 500
    report = open_report(write_report(tmp_path, model, scene))
    assert re.search(
        "reduced picture.* 2 . 2, in every slice.* 5 of the 12", report.text("#notices")
    )
    report.page.mouse.move(*report.point(11, 23))
    assert report.text("#at-place") == "10, 22"
    assert report.text("#at-neuron") == str(scene.bmu[3, 10, 22])
    assert report.text("#at-distance") == "up to 500"
    report.draw("rect", (3, 5), (30, 40))
    assert report.command()[5:9] == ["--rect", "3,5,31,41", "--slice", "z=3"]


def test_it_shows_where_a_color_hides_different_spectra(open_report, tmp_path):
    model = make_model()
    model.som.weights[14] += 300
    rgb, lab = model.palettes[0].rgb, model.palettes[0].lab
    lab[:] = 40 * np.arange(36)[:, None]
    rgb[14], lab[14] = rgb[3], lab[3] + (0, 2, 0)
    scene = make_scene(model)
    scene.distance[0, 20:22, 30] = 1000
    report = open_report(write_report(tmp_path, model, scene))
    assert report.page.locator("#alike li").count() == 1
    assert report.text("#alike li").startswith("Neurons 3 and 14: ΔE 2.0")
    assert ": 2 pixels" in report.text("#far-summary")
    report.page.click("#show-hidden")
    colors, far = report.colors(), scene.distance[0] == 1000
    assert np.array_equal((colors == (255, 64, 200, 255)).all(2), far)
    assert np.array_equal(
        (colors == (255, 176, 0, 255)).all(2), np.isin(scene.bmu[0], (3, 14)) & ~far
    )
    report.page.click("#alike button")
    assert report.page.locator(".card").count() == 2


@pytest.mark.parametrize("unit", [None, "=" + HOSTILE])
def test_hostile_names_stay_text_on_a_phone(open_report, tmp_path, unit):
    model = make_model(unit=unit, names=("=" + HOSTILE,) * 13)
    folder = tmp_path / HOSTILE.replace("/", "")
    folder.mkdir()
    report = open_report(write_report(folder, model, make_scene(model, name=HOSTILE)), 360, 700)
    assert report.text("h1") == HOSTILE
    assert HOSTILE in report.text("#dropped")
    assert HOSTILE in report.text("#maps")
    report.page.select_option("#view", "falseColor")
    report.draw("rect", (1, 1), (9, 9))
    assert report.command()[2:4] == [str(folder), "-o"]
    assert re.fullmatch(re.escape(f"{folder}/region-") + "[0-9a-f]{12}", report.command()[4])
    table = report.download()
    assert set(table["name"]) == {"'=" + HOSTILE}
    assert not any(title.startswith("=") for title in table)
    assert report.page.locator("img").count() == 0
    # Firefox's scroll bar takes some of the 360 pixels.
    widths = report.page.evaluate("(e => [e.scrollWidth, e.clientWidth])(document.documentElement)")
    assert widths[0] == widths[1] <= 360


def test_one_band_and_flat_curves(open_report, tmp_path):
    model = make_model(size=2, bands=1)
    som = replace(model.som, quantization_error=0.0, quantization_curve=np.zeros(1))
    model = replace(model, som=som)
    scene = replace(make_scene(model, (1, 1, 9)), false_color=None)
    report = open_report(write_report(tmp_path, model, scene))
    assert np.array_equal(report.colors(), picture(scene, model.palettes[0]))
    assert "NaN" not in report.page.locator("main").inner_html()
