import csv
import shutil

import cubes
import numpy as np
import pytest

NAMES = ["001", "NA", "=x", "d", "e", "f"]
PATCH = np.s_[4:12, 4:12]
IONS = [3, 11, 20]
PLACE = "UTM, 1, 1, {}, 4000000, 30, 30, 33, North, WGS-84"


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def applied(somrpm, folder, training, files):
    model = folder / "model.npz"
    settings = cubes.sets({"som.size": 6, "som.epochs": 8})
    assert somrpm("train", *training, "-o", model, *settings).exit_code == 0
    result = somrpm(
        "apply", model, *files, "-o", folder / "{stem}", *cubes.sets(cubes.PICTURE_ONLY)
    )
    assert result.exit_code == 0, result.stderr


@pytest.fixture(scope="module")
def sections(somrpm, tmp_path_factory):
    """Three stripes. In the last three samples, three ions of the first are 2.5 times as high."""
    folder, random = tmp_path_factory.mktemp("sections"), np.random.default_rng(0)
    usual, files = random.uniform(10, 60, (3, 32)), []
    for at, name in enumerate(NAMES):
        means = usual * random.lognormal(0, 0.03, usual.shape) * random.uniform(0.7, 1.4)
        means[0, IONS] *= 2.5 if at > 2 else 1
        cube = random.poisson(np.tile(means.repeat(6, axis=0), (16, 1, 1))).astype(np.uint16)
        files.append(cubes.saved(folder, cube, f"{name}.npy"))
    applied(somrpm, folder, files, files)
    return [folder / name for name in NAMES]


@pytest.fixture(scope="module")
def dates(somrpm, tmp_path_factory):
    """The later date has other light and a novel patch, and lies two pixels further east."""
    folder = tmp_path_factory.mktemp("dates")
    later = cubes.materials(seed=1)
    later[PATCH] = later[PATCH][..., ::-1]
    later = later[:, 2:] * np.linspace(0.7, 0.9, 24)
    files = [
        cubes.saved_envi(folder, cube, name, map_info=[PLACE.format(east)])
        for cube, name, east in ((cubes.materials(), "may", 500000), (later, "june", 500060))
    ]
    applied(somrpm, folder, files[:1], files)
    return [folder / "may", folder / "june"]


def test_a_region_that_falls_into_two_classes_is_still_compared(somrpm, sections, tmp_path):
    rows = [f"{'ab'[at > 2]} ;{name}" for at, name in enumerate(NAMES)]
    groups = tmp_path / "groups.csv"
    groups.write_text("\r\n".join(["My study", "Group;Sample", *rows, ";"]), "utf-8-sig")
    result = somrpm("compare", *sections, "--groups", groups, "-k", 4, "-o", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    found = [row for row in table(tmp_path / "out/differences.csv") if float(row["q"]) < 0.01]
    assert {int(row["position"]) - 1 for row in found} == set(IONS)
    for row in found:
        assert row["measured_with"] and (row["group"], row["reference"]) == ("b", "a")
        assert float(row["log2_fold_change"]) == pytest.approx(np.log2(2.5), abs=0.15)
    shares = table(tmp_path / "out/shares.csv")
    assert [row["sample"] for row in shares[:12:4]] == ["001", "NA", "'=x"]
    assert sorted(int(row["pixels"]) for row in shares[:4]) == [0, 96, 96, 96]
    assert not cubes.metrics(tmp_path / "out")["change"]


def test_too_few_replicates_give_effects_alone(somrpm, sections, tmp_path):
    (tmp_path / "groups.csv").write_text("sample,group\n001,a\nNA,b\nf,c\n")
    options = "--groups", tmp_path / "groups.csv", "--reference", "c", "-k", 3, "-o", tmp_path / "o"
    assert somrpm("compare", *sections[:2], sections[5], *options).exit_code == 0
    rows = table(tmp_path / "o/differences.csv")
    assert {(row["group"], row["reference"]) for row in rows} == {("a", "c"), ("b", "c")}
    assert not any(row["p"] or row["q"] for row in rows)
    assert sum(float(row["log2_fold_change"]) < -1 for row in rows) == 2 * len(IONS)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"sample,group\n1,a\nNA,b\n", "'1' (line 2), and lacks the samples '001'"),
        (b"sample,group\n001,a\nNA,\xe9\n", "not UTF-8"),
        (b"sample,group\n001,a\nNA,A\n", "Spell it one way"),
        (b"sample,group\n001,a\nNA,a\n", "only one group"),
        (b"001,a\nNA,b\n", "no columns headed"),
    ],
)
def test_faulty_groups_are_named(somrpm, sections, tmp_path, data, words):
    (groups := tmp_path / "groups.csv").write_bytes(data)
    result = somrpm("compare", *sections[:2], "--groups", groups, "-o", tmp_path / "out")
    assert result.exit_code and words in result.stderr


def test_runs_of_different_models_are_refused(somrpm, sections, dates, tmp_path):
    result = somrpm("compare", sections[0], dates[0], "-o", tmp_path / "out")
    assert result.exit_code and "different models" in result.stderr


def test_folders_of_one_name_are_told_apart(somrpm, sections, tmp_path):
    first, second = (shutil.copytree(sections[0], tmp_path / name / "run") for name in "ab")
    assert somrpm("compare", first, second, first, "-o", tmp_path / "out").exit_code == 0
    metrics = cubes.metrics(tmp_path / "out")
    assert [each["sample"] for each in metrics["samples"]] == ["a/run", "b/run"]
    assert metrics["change"][0]["changed_pixels"] == 0


def test_a_patch_is_change_but_light_and_noise_are_not(somrpm, dates, tmp_path):
    result = somrpm("compare", *dates, "-k", 5, "-o", tmp_path)
    assert result.exit_code == 0, result.stderr
    change = cubes.raster(tmp_path / "change.tif")
    assert np.isnan(change[:, :2]).all() and (change[PATCH] > 10).all()
    assert (change[:, 2:] > 0).sum() <= change[PATCH].size + 3
    rows = table(tmp_path / "transitions.csv")
    assert sum(float(row["area_m2"]) for row in rows) == 30 * 38 * 900
    assert 0 < sum(int(row["pixels"]) for row in rows if row["from"] != row["to"]) <= 67


def test_a_renamed_cube_keeps_its_mask(somrpm, run, tmp_path):
    cube = cubes.saved(tmp_path, cubes.materials())
    cubes.saved(tmp_path, np.tri(30, 40, dtype=np.uint8), "cube_mask.npy")
    folder = run(cube, {"input.keep_mask": "{stem}_mask.npy"})
    renamed = cube.rename(tmp_path / "renamed.npy")
    result = somrpm("cluster", folder, "--cube", renamed, "--dry-run", "-o", tmp_path / "classes")
    assert result.exit_code == 0, result.stderr
