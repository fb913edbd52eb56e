"""The classification page, used by keyboard and by touch on a phone."""

import base64
import zlib

import cubes
import numpy as np
import pytest

from somrpm.reduction.classifier import PixelClass
from somrpm_cli.report import classification

DEPTH, LABELED_SLICE = 5, 3
MAP = ".maps figure:nth-child(2) canvas"


@pytest.fixture(scope="module")
def classified(somrpm, tmp_path_factory):
    """Classes 1 and 2 are told apart easily, and 3 is mostly like 2. Each slice differs."""
    folder = tmp_path_factory.mktemp("classified")
    row, col, z = np.indices((64, 72, DEPTH))
    truth = (row // 8 + col // 8 + z) % 3 + 1
    random = np.random.RandomState(0)
    spectra = 50 + 5 * random.normal(size=(4, 8))
    spectra[3] = spectra[2] + 0.8
    cube = spectra[truth] + random.normal(size=(*truth.shape, 8))
    labels = cubes.saved(folder, truth * (z == LABELED_SLICE), "labels.npy")
    path = cubes.saved(folder, cube.astype(np.float32), "cube.npy")
    result = somrpm("classify", path, "--labels", labels, "-o", folder / "out", "--method=pca")
    assert result.exit_code == 0, result.output
    return folder / "out", truth


@pytest.mark.firefox
def test_any_slice_and_class_by_keyboard_and_touch(open_report, classified):
    folder, truth = classified
    report = open_report(folder / "report.html", 360, 700, has_touch=True)
    page, metrics = report.page, cubes.metrics(folder)
    first_color = list(bytes.fromhex(metrics["classes"][0]["color"][1:]))

    def shows_slice(z):
        page.locator("#slice-number", has_text=str(z)).wait_for()
        found = (report.canvas(MAP)[..., :3] == first_color).all(axis=2)
        np.testing.assert_array_equal(found, truth[..., z] == 1)

    shows_slice(LABELED_SLICE)
    assert report.canvas(".maps canvas")[..., 3].all()
    page.press("#slice", "ArrowRight")
    shows_slice(LABELED_SLICE + 1)
    assert not report.canvas(".maps canvas").any()
    report.tap(".legend button")
    page.wait_for_selector(".legend [aria-pressed=true]")
    np.testing.assert_array_equal(report.canvas(MAP)[..., 3] == 255, truth[..., -1] == 1)
    page.press(".legend button", "Enter")
    page.wait_for_selector(".legend [aria-pressed=true]", state="detached")
    assert (report.canvas(MAP)[..., 3] == 255).all()

    assert report.text("#scores h3") == "Disjoint blocks"
    for table in page.locator("#scores table").all():
        box = table.bounding_box()
        assert box["x"] + box["width"] <= 360
    recall = metrics["methods"]["pca"]["blocks"]["recall"]
    assert report.text("#recall tr:has(.worst) th") == min(recall, key=recall.get)


def test_a_noisy_volume_is_thinned_but_keeps_every_slice(monkeypatch):
    monkeypatch.setattr(classification, "MAP_LETTERS", 5000)
    volume = np.random.RandomState(0).randint(0, 200, (7, 60, 50)).astype(np.uint8)
    kept = classification.page_map(volume, (PixelClass(1, None, (0, 0, 0)),))
    assert sum(map(len, kept["slices"])) <= 5000
    found = b"".join(zlib.decompress(base64.b64decode(text)) for text in kept["slices"])
    assert found == volume[:, :: kept["step"], :: kept["step"]].tobytes()
