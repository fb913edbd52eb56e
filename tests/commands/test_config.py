import runpy
from pathlib import Path

import cubes
import msgspec
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from somrpm.config.schema import Config, InputConfig, RpmConfig, SavgolConfig, SomConfig
from somrpm.config.text import changed, changes_in_text, preset_names, render_config
from somrpm.config.text import settings as known_settings
from somrpm.errors import ConfigError

TYPED = "# 21 °C\nsom:\n  size: 8\n  sigma_min: 1e-2\nbands:\n  exclude: [104-108, 010]\n"


def resolved(somrpm, *options):
    result = somrpm("config", *options)
    assert result.exit_code == 0, result.stderr
    return yaml.safe_load(result.stdout)


@pytest.mark.parametrize(
    "data",
    [
        TYPED.encode(),
        TYPED.encode("utf-8-sig"),
        TYPED.encode("cp1252"),
        TYPED.replace("\n", "\r\n").encode(),
        TYPED.replace("\n", "\r").encode(),
        TYPED.replace("  ", "\N{NO-BREAK SPACE}" * 2).encode(),
        TYPED.replace("  ", "\t").encode(),
        TYPED.replace(": ", ":\t").replace("\n", " \t\n").encode(),
        f"---\n{TYPED}rpm:\n".encode(),
        b'{"som.size": "8", "som.sigma_min": 0.01, "bands": {"exclude": ["104-108", 10]}}',
    ],
)
def test_a_file_as_editors_save_it(somrpm, tmp_path, data):
    (tmp_path / "mine.yaml").write_bytes(data)
    found = resolved(somrpm, "-c", tmp_path / "mine.yaml")
    assert (found["som"]["size"], found["som"]["sigma_min"]) == (8, 0.01)
    assert found["bands"]["exclude"] == ["104-108", 10]


def test_set_wins_and_paths_are_relative_to_their_file(somrpm, tmp_path, monkeypatch):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/mine.yaml").write_text("som: {size: 8}\ninput:\n  dark: refs\\dark.hdr\n")
    monkeypatch.chdir(tmp_path)
    options = cubes.sets(
        {"som.size": 4, "input.white": "plot #1: [a].hdr", "input.variable": "007"}
    )
    found = resolved(somrpm, "-c", "conf/mine.yaml", *options, "--set", "preprocess=SQRT")
    assert (found["som"]["size"], found["preprocess"]) == (4, ["sqrt"])
    assert found["input"]["dark"] == str(tmp_path / "conf/refs/dark.hdr")
    assert found["input"]["white"] == str(tmp_path / "plot #1: [a].hdr")
    assert found["input"]["variable"] == "007"


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("som:\n  epoch: 5", "did you mean som.epochs"),
        ("size: 5", "did you mean som.size"),
        ("colour:\n  palette: rgb", "did you mean color"),
        ("som:\n  size: 4\n  size: 6", "duplicate key 'size'"),
        ("som.size: 4\nsom:\n  size: 6", "duplicate key som.size"),
        ("som:\n  size: 7", "even"),
        ("som:\n  size: 100000", "<= 128"),
        ("som:\n  epochs: 1e30", "som.epochs"),
        ("som:\n  sigma_min: 0,05", "som.sigma_min"),
        ("som:\n  sigma_min: .nan", "finite"),
        ("som:\n  sigma_min: 0.5", "exceed"),
        ("preprocess: [root]", "choose from"),
        ("som: 5", "section"),
        ("- seed", "key: value"),
        ("seed: !!python/object/apply:os.getpid []", "constructor"),
        ('input:\n  dark: "C:\\users\\dark.hdr"', "Windows path"),
        ("seed: !!bool x", "not YAML"),
        ("seed: !!timestamp x", "not YAML"),
        ("som:\n  size: 4\n  init:\n\t\tx: 1\n\ty: 2", "tabs"),
        ("seed: [1", "line 1"),
        ("seed: " + "[" * 5000, "not YAML"),
        (BOMB, "100,000"),
        (TYPED.encode("utf-16").decode("latin-1"), "UTF-8"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_wrong_file_is_refused_with_its_cause(somrpm, tmp_path, text, words):
    (tmp_path / "mine.yaml").write_bytes(text.encode("latin-1"))
    result = somrpm("config", "-c", tmp_path / "mine.yaml")
    assert result.exit_code == 2
    assert words in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_runs_on_the_sample(somrpm, sample, tmp_path, preset):
    result = somrpm("run", sample, "-o", tmp_path, "-c", preset, *cubes.sets(cubes.SMALL))
    assert result.exit_code == 0, result.stderr
    found = cubes.metrics(tmp_path)
    assert found["pixels"]["valid"] == 145 * 145
    assert (found["denoise"] is None) == (preset == "published")


def test_airborne_says_how_to_go_on_without_wavelengths(somrpm, tmp_path):
    call = "run", cubes.saved(tmp_path, cubes.materials()), "-o", tmp_path / "out", "-c", "airborne"
    refused = somrpm(*call)
    assert refused.exit_code == 2 and "bands.exclude_ranges=[]" in refused.stderr
    assert somrpm(*call, *cubes.sets(cubes.SMALL, {"bands.exclude_ranges": []})).exit_code == 0


def test_the_presets_are_those_that_help_names(somrpm):
    presets = ["airborne", "default", "maldi", "published", "quick", "raman", "tofsims"]
    assert preset_names() == presets
    assert all(name in somrpm("run", "--help").stdout for name in preset_names())
    assert resolved(somrpm, "-c", "default") == resolved(somrpm)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 40) | st.floats(-1, 2) | st.text(max_size=6)
    | st.sampled_from(["tic", "square", "no", "1e-3", "null", 1e-5]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=4,
)  # fmt: skip


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(list(known_settings())), VALUES)
def test_any_value_is_refused_or_survives_being_printed(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "mine.yaml"
    try:
        config = changed(Config(), changes_in_text(yaml.safe_dump({key: value}), path))
    except ConfigError:
        return
    printed = render_config(config)
    assert changed(Config(), changes_in_text(printed, path)) == config
    plain = msgspec.json.decode(msgspec.json.encode(config))
    assert config.input.nodata is not None or yaml.safe_load(printed) == plain


def test_the_manual_lists_todays_settings():
    docs = Path(__file__).parents[2] / "docs"
    page = runpy.run_path(str(docs / "make_configuration.py"))["page"]()
    assert (docs / "configuration.md").read_text().strip() == page


@pytest.mark.parametrize(
    ("section", "settings", "words"),
    [
        (SomConfig, {"topology": "hex"}, "som.topology cannot be 'hex': choose from hexagonal"),
        (SomConfig, {"epochs": 0}, "som.epochs cannot be 0"),
        (SomConfig, {"size": 8.5}, "som.size cannot be 8.5"),
        (SomConfig, {"sigma_min": np.nan}, "som.sigma_min"),
        (SavgolConfig, {"window": 4}, "odd"),
        (RpmConfig, {"rigidity": []}, "rpm.rigidity"),
        (InputConfig, {"keep_mask": object()}, "input.keep_mask"),
        (
            Config,
            {"preprocess": ["root"]},
            "preprocess cannot be .* choose from auto, baseline, continuum",
        ),
        (Config, {"som": {"topology": "hex"}}, "som cannot be"),
    ],
)
def test_settings_built_in_python_are_checked(section, settings, words):
    with pytest.raises(ConfigError, match=words):
        section(**settings)


def test_settings_built_in_python_may_be_lists_paths_and_numpy_values():
    built = SomConfig(size=np.int64(8), init_weights=Path("w.npy")), RpmConfig(np.array([0.0, 1]))
    assert built == (SomConfig(size=8, init_weights="w.npy"), RpmConfig((0.0, 1.0)))
    assert hash(Config(preprocess=["tic"])) == hash(Config(preprocess=("tic",)))


def test_a_second_configuration_is_refused_and_not_dropped(somrpm):
    result = somrpm("config", "-c", "published", "-c", "tofsims")
    assert result.exit_code == 2
    assert "give it once" in result.stderr
