"""`somrpm sweep` gives what single runs give, for less work."""

from itertools import product

import cubes
import numpy as np
import pytest
import region_oracle as oracle
from PIL import Image

from somrpm_cli import sweeping


@pytest.fixture
def sweep(somrpm, tmp_path):
    def call(cube, *varied, settings=None):
        path = cubes.saved(tmp_path, cube)
        options = [part for each in varied for part in ("--vary", each)]
        return somrpm("sweep", path, "-o", tmp_path / "sweep", *cubes.small(settings), *options)

    return call


def assert_like_single_runs(run, cube, grid, out, settings=None):
    table = oracle.table(out / "sweep.csv")
    combinations = list(product(*grid.values()))
    assert list(zip(*(table[key] for key in grid), strict=True)) == combinations
    for row, values in enumerate(combinations):
        single = run(cube, (settings or {}) | dict(zip(grid, values, strict=True)))
        assert (out / table["picture"][row]).read_bytes() == (
            single / "similarity.png"
        ).read_bytes()
        assert (out / table["model"][row]).read_bytes() == (single / "model.npz").read_bytes()
        metrics = cubes.metrics(single)
        assert float(table["rank_correlation"][row]) == metrics["color"]["rank_correlation"]
        assert float(table["quantization_error"][row]) == metrics["som"]["quantization_error"]


@pytest.mark.stress
def test_colors_share_a_training(sweep, run, tmp_path):
    grid = {
        "color.shading": ["true", "false"],
        "preprocess": ["[]", "[tic,sqrt]"],
        "rpm.rigidity": ["0", "[1, 0]"],
        "color.palette": ["torus", "rgb"],
    }
    result = sweep(cubes.materials(), *(f"{key}={', '.join(grid[key])}" for key in grid))
    assert (result.exit_code, result.stderr.count("Training")) == (0, 2)
    assert_like_single_runs(run, cubes.materials(), grid, tmp_path / "sweep")

    def colors(path):
        return {rgb for _, rgb in Image.open(path).convert("RGB").getcolors(1 << 24)}

    sheet = colors(tmp_path / "sweep" / "contact_sheet.png")
    assert all(colors(path) <= sheet for path in (tmp_path / "sweep" / "pictures").iterdir())


def test_maps_share_the_cleaning_and_preprocessing(sweep, run, tmp_path):
    grid = {
        "som.size": ["4", "6"],
        "som.max_pixels": ["null", "500"],
        "bands.exclude": ["3"],
        "preprocess": ["[standardize]"],
    }
    result = sweep(cubes.materials(), *(f"{key}={','.join(grid[key])}" for key in grid))
    assert (result.stderr.count("Dropped"), result.stderr.count("Training")) == (2, 4)
    assert_like_single_runs(run, cubes.materials(), grid, tmp_path / "sweep")


@pytest.mark.stress
def test_each_denoising_is_fitted_once_for_all_its_maps_and_colors(sweep, run, tmp_path):
    grid = {
        "denoise.radius": ["0", "2"],
        "som.size": ["4", "6"],
        "color.palette": ["mended", "solid"],
        "color.shading": ["true", "false"],
    }
    varied = (f"{key}={','.join(grid[key])}" for key in grid)
    settings = cubes.DEFAULT | {"bands.exclude": [3]}
    result = sweep(cubes.materials(), *varied, settings=settings)
    assert (result.stderr.count("Dropped"), result.stderr.count("Training")) == (2, 4)
    assert_like_single_runs(run, cubes.materials(), grid, tmp_path / "sweep", settings)


def test_a_cube_is_opened_once_for_all_its_masks(sweep, run, tmp_path, monkeypatch):
    opened, real, cube = [], sweeping.open_scenes, cubes.materials()
    monkeypatch.setattr(sweeping, "open_scenes", lambda *args: opened.append(1) or real(*args))
    masks = [str(tmp_path / f"{name}.npy") for name in ("lower", "upper")]
    np.save(masks[0], lower := np.tri(*cube.shape[:2], dtype=np.uint8))
    np.save(masks[1], 1 - lower)
    assert sweep(cube, f"input.keep_mask={','.join(masks)}").exit_code == 0
    assert len(opened) == 1
    assert_like_single_runs(run, cube, {"input.keep_mask": masks}, tmp_path / "sweep")


def test_a_volume_is_opened_once(sweep, run, tmp_path, monkeypatch, pipeline):
    opened, real = [], sweeping.open_scenes
    monkeypatch.setattr(sweeping, "open_scenes", lambda *args: opened.append(1) or real(*args))
    volume = np.stack([cubes.materials(seed=z) * (1 + z) for z in range(3)], axis=2)
    assert sweep(volume, "input.bin=2,1", "som.size=4,6", settings=pipeline).exit_code == 0
    assert len(opened) == 1
    grid = {"input.bin": ["2", "1"], "som.size": ["4", "6"]}
    assert_like_single_runs(run, volume, grid, tmp_path / "sweep", pipeline)


@pytest.mark.parametrize(
    ("varied", "code", "words"),
    [
        (["som.size=4,5"], 2, "with som.size=5"),
        (["som.sise=4,6"], 2, "did you mean som.size"),
        (["som.sigma_min=0.1,0.15", "som.sigma_max=0.3,0.12"], 2, "must not exceed"),
        (["rpm.metric=euclidean,nonsense"], 2, "nonsense"),
        (["bands.exclude=[1,2],[99]"], 2, "count from 1 to 24"),
        (["preprocess=[tic],[tic,sqrt"], 2, "with preprocess=[tic,sqrt"),
        (["input.keep_mask=null,'no, such.tif'"], 3, "no, such.tif"),
        (["som.init_weights=null,missing.npy"], 3, "missing.npy"),
        (["seed"], 2, "KEY=A,B"),
        (["seed=1,2", "seed=3"], 2, "twice"),
        (["output.png=true,false"], 2, "changes no picture"),
    ],
)
def test_all_is_checked_before_any_work(sweep, tmp_path, varied, code, words):
    result = sweep(cubes.materials(), *varied)
    assert (result.exit_code, words in result.stderr) == (code, True), result.stderr
    assert "Training" not in result.stderr
    assert not (tmp_path / "sweep").exists()


def test_one_that_fails_on_the_data_loses_no_other(sweep, tmp_path):
    result = sweep(cubes.materials(), "bands.exclude=[1-24],[3]")
    table = oracle.table(tmp_path / "sweep" / "sweep.csv")
    assert (result.exit_code, table["picture"]) == (2, ["", "pictures/2.png"])
    assert "leave no band" in table["error"][0]


def test_a_metric_that_fails_loses_no_other_colors(sweep, tmp_path):
    result = sweep(cubes.materials() - 600, "rpm.metric=jensenshannon,cosine")
    table = oracle.table(tmp_path / "sweep" / "sweep.csv")
    assert (result.exit_code, table["picture"]) == (2, ["", "pictures/2.png"])
