"""--help, completion, --dry-run, and the settings that a command cannot honour."""

import glob
import json
import os
import shlex
import shutil
import subprocess
import sys

import cubes
import pytest

from somrpm_cli.main import cli

CALLS = {
    "run": "run cube.npy -o out -c small.yaml",
    "train": "train cube.npy -o out -c small.yaml",
    "sweep": "sweep cube.npy -o out -c small.yaml --vary seed=1,2 --vary color.palette=rgb,torus",
    "apply": "apply result/model.npz cube.npy -o out",
    "recolor": "recolor result/model.npz -o out",
    "roi": "roi result -o out --rect 0,0,9,9",
    "cluster": "cluster result -o out",
    "image": "image cube.npy -o out.png -c small.yaml --at 1",
    "info": "info cube.npy --stats",
    "info model": "info result/model.npz",
}
SMALL = "som: {size: 6, epochs: 8}\nbands: {exclude: 3-4}\n"


@pytest.fixture
def call(somrpm, tmp_path, monkeypatch):
    """Call a command in a folder that holds a cube and its run."""
    monkeypatch.chdir(tmp_path)
    cubes.saved(tmp_path, cubes.materials())
    (tmp_path / "small.yaml").write_text(SMALL)
    somrpm("run", "cube.npy", "-o", "result", "-c", "small.yaml", *cubes.sets(cubes.PICTURE_ONLY))
    return lambda name, options="": somrpm(*f"{CALLS.get(name, name)} {options}".split())


def test_help_imports_nothing_heavy():
    script = "import sys, somrpm_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "numba", "yaml", "msgspec", "rasterio"} & set(loaded)


def test_the_example_of_every_help_runs(somrpm, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flights").mkdir()
    for name in ("scene", "flights/a", "flights/b"):
        shutil.copy(sample, f"{name}.hdr")
        (tmp_path / f"{name}.img").symlink_to(sample.with_suffix(".img"))
    shutil.copy(sample.with_name("indian_pines_labels.tif"), "fields.tif")
    squares = [
        {
            "type": "Feature",
            "properties": {"class": at},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[at, 9], [at, 30], [at + 20, 9], [at, 9]]],
            },
        }
        for at in (10, 50, 90)
    ]
    collection = {"type": "FeatureCollection", "features": squares}
    (tmp_path / "fields.geojson").write_text(json.dumps(collection))
    (tmp_path / "groups.csv").write_text("sample,group\na,wild\nb,mutant\n")
    for name in cli.commands:
        if name == "identify":
            for suffix in (".sli", ".hdr"):
                shutil.copy(f"classes/spectra{suffix}", f"minerals{suffix}")
        example = somrpm(name, "--help").stdout.partition("Example:\n")[2].splitlines()[0]
        program, *words = shlex.split(example.partition(" > ")[0])
        assert (program, words[0]) == ("somrpm", name)
        result = somrpm(*(each for word in words for each in glob.glob(word) or [word]))  # noqa: PTH207
        assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("re", "plain,recolor plain,reduce"),
        ("run --thr", "plain,--threads"),
        ("run sce", "file,sce"),
        ("run --device cu", "plain,cuda"),
        (
            "run --set som.si",
            "plain,som.size plain,som.sigma_max plain,som.sigma_min plain,som.sigma_decay",
        ),
        ("sweep --vary color.p", "plain,color.palette"),
        ("run -c air", "plain,airborne"),
        ("run -c qu", "file,qu"),
    ],
)
def test_shell_completion(tmp_path, line, offered):
    (tmp_path / "quarry.yaml").touch()
    words = {"COMP_WORDS": f"somrpm {line}", "COMP_CWORD": str(len(line.split()))}
    environment = os.environ | words | {"_SOMRPM_COMPLETE": "bash_complete"}
    assert cubes.process(env=environment, cwd=tmp_path).stdout.split() == offered.split()


@pytest.mark.parametrize(
    "name", ["run", "train", "sweep", "apply", "recolor", "roi", "cluster", "image"]
)
def test_a_dry_run_prints_bands_and_space_and_writes_nothing(call, tmp_path, name):
    before = cubes.contents(tmp_path)
    result = call(name, "--dry-run")
    assert result.exit_code == 0
    for words in ("3-4 (", "\nmemory:", "\nscratch:"):
        assert result.stdout.count(words) == (2 if name == "sweep" else 1)
    assert cubes.contents(tmp_path) == before and not (tmp_path / "out").exists()
    assert call(name, "--memory 10M").exit_code == 4


def test_a_dry_run_goes_on_after_a_bad_cube(call, tmp_path):
    cubes.saved(tmp_path, cubes.counts(), "bad.npy")
    result = call("apply result/model.npz bad.npy absent.npy cube.npy -o {stem} --dry-run")
    assert result.exit_code == 3 and "cube.npy" in result.stdout
    assert all(words in result.stderr for words in ("bad.npy", "absent.npy", "2 of 3"))


@pytest.mark.parametrize(
    ("name", "setting", "remedy"),
    [
        ("recolor", "input.bin=2", "train"),
        ("recolor", "input.drop_mask=mask.tif", "train"),
        ("recolor", "bands.resample=true", "train"),
        ("apply", "som.init_weights=start.npy", "train"),
        ("apply", "color.palette=rgb", "recolor"),
        ("roi", "som.init_weights=start.npy", "run"),
        ("cluster", "color.palette=rgb", "run"),
    ],
)
def test_a_setting_that_an_earlier_command_fixed_is_refused(call, name, setting, remedy):
    result = call(name, f"--set {setting}")
    assert result.exit_code == 2
    assert f"`somrpm {remedy}` can change {setting.partition('=')[0]}" in result.stderr


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("run", "reduction.features=3"),
        ("train", "output.format=envi"),
        ("sweep", "output.format=envi"),
        ("apply", "output.model=false"),
        ("recolor", "output.png=false"),
        ("roi", "output.format=envi"),
        ("image", "preprocess=[tic]"),
        ("info", "bands.exclude=3"),
        ("info model", "input.bin=2"),
        ("reduce cube.npy -o out.tif --method pca", "som.size=4"),
    ],
)
def test_a_setting_of_no_use_is_named_once(call, name, setting):
    result = call(name, f"-q --set {setting}")
    assert result.exit_code == 0 and result.stderr.count("\n") == 1
    assert f"no use for {setting.partition('=')[0]}" in result.stderr


@pytest.mark.parametrize("name", ["train cube.npy -o out", "apply", "recolor", "info"])
def test_one_file_serves_every_command(call, tmp_path, name):
    more = "input: {bin: 2}\noutput: {report: false}\nreduction: {features: 3}\n"
    (tmp_path / "shared.yaml").write_text(SMALL + more)
    result = call(name, "-q -c shared.yaml")
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize("option", ["--stats", "--pixel 1,1"])
def test_a_model_has_no_pixels_to_describe(call, option):
    assert "need a cube" in call("info model", option).stderr
