"""Figures and report from the real command."""

import csv
import json

import cubes
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.color import rgb2lab

EVERYTHING = {"output.figures": True, "output.report": True}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_the_report_agrees_with_the_cube_and_the_other_outputs(
    run, open_report, tmp_path, pipeline
):
    cube = cubes.materials()
    header = cubes.saved_envi(
        tmp_path, cube, wavelength=1000 - 10 * np.arange(24), wavelength_units="nm"
    )
    folder = run(header, pipeline | EVERYTHING | {"bands.exclude": ["3-5"]})
    report = open_report(folder / "report.html")
    assert np.array_equal(report.colors(), Image.open(folder / "similarity.png"))
    assert report.text("#dropped td") == "3-5"
    metrics = json.loads((folder / "metrics.json").read_text())
    assert report.page.locator("#denoise").count() == (pipeline is cubes.DEFAULT)
    assert float(report.text("#metrics .number")) == pytest.approx(
        metrics["color"]["rank_correlation"], 0.001
    )

    bmu = tifffile.imread(folder / "bmu.tif")
    report.page.mouse.click(*report.point(20, 7))
    assert report.option("--neurons") == [bmu[20, 7]]
    table = report.download()
    bands = np.array(table["band"], int) - 1
    assert np.array(table["nm"], float).tolist() == sorted(1000 - 10 * bands)
    spectrum = np.array(table["A"], float)
    assert spectrum == pytest.approx(cube[bmu == bmu[20, 7]].mean(0)[bands], 1e-5)
    row = list(csv.DictReader((folder / "neurons.csv").read_text().splitlines()))[bmu[20, 7]]
    assert spectrum == pytest.approx([float(row[f"{nm} nm"]) for nm in table["nm"]])


@pytest.mark.parametrize("strength", [0.2, 1])
@pytest.mark.stress
def test_rare_materials_that_share_a_color_are_pointed_out(run, open_report, strength):
    random = np.random.default_rng(1)
    spectra = 5 + random.normal(0, 0.02, (12_125, 40))
    spectra[:125] += random.normal(0, strength, (5, 40)).repeat(25, 0)
    folder = run(spectra.reshape(97, 125, 40), EVERYTHING | {"som.size": 16, "som.epochs": 100})
    lab = rgb2lab(np.asarray(Image.open(folder / "similarity.png"))[0, ::25, :3])
    confused = (np.linalg.norm(lab[:, None] - lab, axis=2) < 9).sum(1) > 1
    assert confused.any()

    report = open_report(folder / "report.html")
    report.page.click("#show-hidden")
    flagged = np.ptp(report.colors()[..., :3], axis=2) > 0
    assert flagged[0].reshape(5, 25)[confused].all()
    assert flagged[1:].mean() < 0.01


def hot_pixel():
    cube = cubes.materials()
    cube[3, 4], cube[5, 6, 7] = 3e38, np.inf
    return cube


AWKWARD = {
    "one band": lambda: cubes.materials(bands=1),
    "two pixels": lambda: cubes.materials(1, 2),
    "hot pixel": hot_pixel,
    "tiny values": lambda: cubes.materials() * np.float32(1e-15),
    "huge values": lambda: cubes.materials() * np.float32(1e13),
    "counts": cubes.counts,
    "thin volume": lambda: np.stack([cubes.materials(1, 9, seed=z) for z in range(2)], 2),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize(
    "pipeline",
    [cubes.DEFAULT, pytest.param(cubes.PUBLISHED, marks=pytest.mark.stress)],
    ids=["default", "published"],
)
def test_awkward_cubes_give_figures_and_a_working_page(run, open_report, pipeline, name):
    folder = run(
        AWKWARD[name](), pipeline | EVERYTHING | {"som.epochs": 1, "rpm.flat_stage": False}
    )
    report = open_report(folder / "report.html")
    assert np.array_equal(report.colors(), Image.open(folder / "similarity.png"))
    for view in ("distance", "hidden"):
        report.page.select_option("#view", view)
    assert "NaN" not in report.page.locator("main").inner_html()
    for figure in (folder / "figures").iterdir():
        assert np.asarray(Image.open(figure)).std() > 5


@pytest.mark.usefixtures("undrawn_figures")
@pytest.mark.stress
def test_the_command_of_a_region_selects_what_the_page_shows(run, open_report, somrpm):
    folder = run(
        np.stack([cubes.materials(seed=z) for z in range(3)], 2), cubes.DEFAULT | EVERYTHING
    )
    report = open_report(folder / "report.html")
    plain = report.colors()
    for tool, places in (
        ("rect", [(2, 3), (14, 20)]),
        ("circle", [(25, 5), (20, 12)]),
        ("polygon", [(-0.5, 20.5), (10.5, 30.5), (20.5, 22.5), (24.5, 38.5)]),
    ):
        report.draw(tool, *places)
        report.page.select_option(".card .mode", "similar")
        report.type(".card .top-p", "0.5")
        report.type(".card .distance", "0.15")
        for mode in ("similar", "selection"):
            report.page.select_option(".card .mode", mode)
            result = somrpm(*report.command()[1:])
            assert result.exit_code == 0, result.stderr
            mask = tifffile.imread(folder / report.command()[4] / "mask.tif")
            assert f": {mask.sum():,} pixels of" in report.text(".card .summary")
            # The shape's outline covers a few pixels.
            shown = (report.colors() == plain).all(2)
            assert not (shown & (mask[1] == 0)).any()
            assert shown.sum() > 0.7 * mask[1].sum()
        report.page.click("#clear")
