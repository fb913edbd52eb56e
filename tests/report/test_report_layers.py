"""What the page carries: band images, the picture as measured, every slice, and exact counts."""

import base64
import json
import re
import zlib
from dataclasses import replace

import cubes
import numpy as np
import pytest
from report.handmade import make_model, make_scene, write_report

import somrpm as library
from somrpm import previews
from somrpm.engine.scene import Scene
from somrpm.scene_map import MARKED, NO_NEURON, Previews
from somrpm_cli.report.page_data import pack, preview_data

REPORT = cubes.DEFAULT | {"output.report": True}
BANDS = 24


def unpacked(packed):
    planes = b"".join(zlib.decompress(base64.b64decode(piece)) for piece in packed["pieces"])
    dtype = np.dtype(packed["packed"])
    return np.frombuffer(planes, np.uint8).reshape(dtype.itemsize, -1).T.copy().view(dtype).ravel()


def carried(path):
    text = path.read_text(encoding="utf-8")
    return json.loads(re.search(r'<script[^>]* id="data"[^>]*>(.*?)</script>', text, re.DOTALL)[1])


def noisy_fields():
    """Two fields, with a hole."""
    random = np.random.default_rng(0)
    spectra = 10 + np.sin(np.outer([3, 7], np.linspace(0, 2, BANDS)))
    cube = spectra[(np.indices((41, 46))[1] > 20) * 1] + random.normal(0, 1.5, (41, 46, BANDS))
    cube[4:9, 3:7] = np.nan
    return cube.astype(np.float32)


@pytest.mark.parametrize("step", [1, 3])
def test_images_and_own_neurons_are_those_of_the_measured_pixels(run, monkeypatch, step):
    cube = noisy_fields()
    kept = cube[::step, ::step]
    monkeypatch.setattr(previews, "NEURON_PIXELS", kept[..., 0].size)
    monkeypatch.setattr(previews, "OTHER_PIXELS", kept[..., 0].size)
    monkeypatch.setattr(Scene, "block_rows", lambda *_: 7)  # so blocks start between kept rows
    folder = run(cube, REPORT | {"denoise.radius": 2}, "--threads", 2)
    data, valid = carried(folder / "report.html"), np.isfinite(kept[..., 0]).ravel()
    pixels = kept.reshape(-1, BANDS)[valid]

    assert len({image["number"] for image in data["bandImages"]}) == previews.MOST_IMAGES
    for image in data["bandImages"]:
        low, high = image["low"], image["high"]
        shown = low + unpacked(image["codes"])[valid] / 255 * (high - low)
        truth = pixels[:, image["number"] - 1].clip(low, high)
        assert shown == pytest.approx(truth, abs=(high - low) / 500)

    model = library.load(folder / "model.npz").model_
    seen = model.preparation.pixels(model.preparation.without_neighbors(pixels))
    weights = model.som.weights - model.preparation.origin
    nearest = np.linalg.norm(seen[:, None] - weights, axis=2).argmin(axis=1)
    measured, denoised = (unpacked(data["picture"]["layers"][n]) for n in ("measured", "neurons"))
    assert np.array_equal(measured[valid], nearest)
    assert (measured[~valid] == NO_NEURON).all()
    assert (measured != denoised).mean() > 0.2


def test_without_averaging_there_is_one_picture(run):
    data = carried(run(noisy_fields(), REPORT | {"denoise.radius": 0}) / "report.html")
    assert "measured" not in data["picture"]["layers"]
    assert data["bandImages"]


def test_a_reduced_volume_keeps_every_slice_and_its_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "NEURON_PIXELS", 90 * 4 * 5)
    model = make_model()
    scene = make_scene(model, (90, 12, 15))
    scene.bmu[41], scene.bmu[2, 1, 1] = 35, MARKED  # like spikes, these are in no neuron's hits
    data = carried(write_report(tmp_path, model, scene))
    neurons = unpacked(data["picture"]["layers"]["neurons"])
    assert np.array_equal(neurons, scene.bmu[:, ::3, ::3].ravel())
    counts = (scene.bmu[..., None] == np.arange(36)).sum(axis=(1, 2))
    assert np.array_equal(unpacked(data["sliceCounts"]), counts.ravel())
    assert np.array_equal(unpacked(data["pixelCounts"]), counts.sum(axis=0))


def test_previews_keep_to_their_room():
    model = make_model()
    scene = make_scene(model, (1, 60, 60), previews=True)
    room = len(json.dumps(pack(scene.previews.unaveraged_bmu))) + 12_000
    measured, images = preview_data(model, scene, room)
    assert measured and len(images) == 2
    assert preview_data(model, scene, 100) == (None, [])


def test_the_legend_tells_a_true_image_from_an_estimate(open_report, tmp_path):
    model = make_model()
    scene = make_scene(model)
    ramp = np.broadcast_to(np.arange(40, dtype=np.float32)[:, None], (1, 30, 40, 1))
    scene = replace(scene, previews=Previews(np.array([2]), ramp, np.full_like(scene.bmu, 7)))
    report = open_report(write_report(tmp_path, model, scene))
    report.page.click("#flip [data-view=measured]")
    assert (report.colors()[2:20, 2:, :3] == model.palettes[0].rgb[7]).all()

    report.page.select_option("#view", "band")
    assert report.text("#legend") == "Band 4 (430 nm), as measured: 0  39 or more"
    colors = report.colors()
    assert colors[0, 0, 3] == 0
    assert (np.diff(colors[10, :, 1].astype(int)) > 0).all()

    report.page.focus("#band")
    report.page.keyboard.press("ArrowDown")
    assert report.text("#legend").startswith("Band 1 (400 nm), estimated from the neurons")
    brightest = scene.bmu[0, :20] == np.nanargmax(scene.spectra[:, 0])
    assert np.unique(report.colors()[:20][brightest], axis=0).tolist() == [[253, 231, 37, 255]]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("unit", [2.0**70, 2.0**-100], ids=["photons", "fluxes"])
def test_false_color_takes_the_same_bands_in_any_unit(unit, run):
    def bands(factor):
        folder = run(noisy_fields() * np.float32(factor), REPORT)
        return carried(folder / "report.html")["falseColorBands"]

    usual = bands(1)
    assert bands(unit) == usual and len(set(usual)) == 3
