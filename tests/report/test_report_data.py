import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from report.handmade import make_model, make_scene, write_report

from somrpm_cli.prepare.bands import BandChoice
from somrpm_cli.report import hidden
from somrpm_cli.report.facts import dropped_bands
from somrpm_cli.report.figures import draw_figures
from somrpm_cli.report.neuron_maps import telling_bands, u_matrix


@pytest.mark.parametrize(("size", "hexagonal"), [(2, True), (2, False), (5, False), (6, True)])
def test_u_matrix_against_all_pairs(size, hexagonal):
    model = make_model(size, hexagonal=hexagonal)
    grid, weights = model.som.grid, model.som.weights
    everyone = np.arange(size**2)
    for neuron, value in enumerate(u_matrix(model)):
        around = (grid.distance(np.array(neuron), everyone) < 1.5) & (everyone != neuron)
        assert value == pytest.approx(
            np.linalg.norm(weights[around] - weights[neuron], axis=1).mean()
        )


def test_telling_bands_skip_copies_of_one_plane():
    model = make_model()
    weights = model.som.weights
    weights[:] = np.outer(weights[:, 0], np.arange(12))
    weights[:, 3] = np.arange(36) % 2
    assert telling_bands(model, 6) == [11, 3]


def test_look_alikes_against_all_pairs():
    model = make_model(20)
    model.som.weights[::7] += np.random.default_rng(0).normal(0, 30, (58, 12))
    weights, lab, hits = model.som.weights, model.palettes[0].lab, make_scene(model).hits
    gaps = np.linalg.norm(weights[:, None] - weights, axis=2)
    shares = model.som.hits / model.som.hits.sum()
    different = gaps > np.sqrt(shares @ gaps**2 @ shares)
    alike = np.linalg.norm(lab[:, None] - lab, axis=2) < 10
    expected = np.flatnonzero((different & alike & np.outer(hits > 0, hits > 0)).any(1))
    assert 20 < len(expected) < 380
    assert hidden.look_alikes(model, model.palettes[0], hits)["neurons"] == expected.tolist()


def test_dropped_bands_are_grouped_by_reason():
    bands = BandChoice(("bad", "bad", "bad", "noisy", "", "bad"), None, None)
    assert dropped_bands(bands) == [
        ("1-3", "band 1 to band 3", "bad"),
        ("4", "band 4", "noisy"),
        ("6", "band 6", "bad"),
    ]


def test_figures_of_the_model_are_drawn_once():
    model = make_model()
    first, second = (draw_figures(model, make_scene(model, (1, 9, n))) for n in (9, 20))
    assert first["figures/u_matrix.png"] is second["figures/u_matrix.png"]
    assert first["figures/hits.png"] != second["figures/hits.png"]
    other = make_model(hexagonal=False)
    assert (
        draw_figures(other, make_scene(other))["figures/u_matrix.png"]
        != first["figures/u_matrix.png"]
    )


def test_figures_with_no_home_and_a_broken_style_leave_nothing_when_stopped(tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nfont.family: nothing\nnonsense: 1\n")
    (tmp_path / "tmp").mkdir()
    script = """
import signal
from report.handmade import make_model, make_scene
from somrpm_cli.report.figures import draw_figures
from somrpm_cli.stopping import stop_on_signals
stop_on_signals()
model = make_model()
print(len(draw_figures(model, make_scene(model, (3, 9, 9)))), flush=True)
signal.raise_signal(signal.SIGTERM)
"""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "MPL"))}
    hostile = {"HOME": str(tmp_path / "matplotlibrc"), "MPLBACKEND": "nothing", "TMPDIR": "tmp"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=kept | hostile | {"PYTHONPATH": str(Path(__file__).parents[1])},
        cwd=tmp_path, capture_output=True, text=True, timeout=100,
    )  # fmt: skip
    assert (done.stdout, done.stderr) == ("6\n", "Terminated.\n")
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.stress
@pytest.mark.parametrize(("size", "bands", "side"), [(64, 8399, 4000), (128, 100, 2048)])
def test_pure_noise_stays_under_25_megabytes(tmp_path, size, bands, side):
    model = make_model(size, bands, unit="m/z")
    scene = make_scene(model, (1, side, side), shaded=True)
    assert write_report(tmp_path, model, scene).stat().st_size < 25e6
