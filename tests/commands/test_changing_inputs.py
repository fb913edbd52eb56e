"""Inputs that are replaced, written to, cut short or only touched while a job works on them."""

import os
import shutil
import sys
from dataclasses import replace

import cubes
import h5py
import numpy as np
import pytest
import tifffile

import somrpm as library
from somrpm._runtime import changes
from somrpm._runtime.changes import fingerprint
from somrpm.io.readers import lazy_cube, sources
from somrpm_cli.outputs import folder as output_folder
from somrpm_cli.outputs.batches import folders_for
from somrpm_cli.outputs.checkpoint import CheckpointFile


def renamed_over(path):
    other = shutil.copy2(path, path.with_name("other"))
    overwritten(other)
    other.replace(path)


def overwritten(path):
    """Change one bit, and put the file's time back."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    with path.open("r+b") as file:
        file.write(data)
    if sys.platform != "win32":  # where no other time would tell
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwritten_and_protected(path):
    overwritten(path)
    path.chmod(0o444)


def cut_short(path):
    os.truncate(path, 200)


def backed_up(path):
    path.chmod(0o600)
    os.link(path, path.with_name("link"))


def touched_and_restored(path):
    os.utime(path, (1, 1))
    shutil.copy(path, path.with_name("copy")).replace(path)


def in_training(monkeypatch, action):
    def update(self, progress):
        if len(progress().errors) == 1:
            action()

    monkeypatch.setattr(CheckpointFile, "update", update)


def as_hdf5(folder, values):
    with h5py.File(folder / "cube.h5", "w") as file:
        file["cube"] = values
    return folder / "cube.h5"


def as_tiff(folder, values):
    tifffile.imwrite(folder / "cube.tif", values, photometric="minisblack", planarconfig="contig")
    return folder / "cube.tif"


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(lazy_cube, "SMALL_FILES", 0)


@pytest.mark.parametrize(
    ("save", "name", "change"),
    [
        (cubes.saved, "cube.npy", renamed_over),
        (cubes.saved, "cube.npy", os.unlink),
        (cubes.saved, "mask.npy", overwritten),
        (cubes.saved_envi, "cube.img", overwritten),
        (cubes.saved_envi, "cube.img", cut_short),
        (cubes.saved_envi, "cube.hdr", renamed_over),
        (as_hdf5, "cube.h5", overwritten_and_protected),
        (as_tiff, "cube.tif", renamed_over),
    ],
)
def test_a_change_during_a_run_is_refused(somrpm, tmp_path, monkeypatch, save, name, change):
    cube = save(tmp_path, cubes.materials())
    mask = cubes.saved(tmp_path, np.ones((30, 40), np.uint8), "mask.npy")
    in_training(monkeypatch, lambda: change(tmp_path / name))
    result = somrpm("run", cube, "-o", tmp_path / "out", *cubes.small({"input.keep_mask": mask}))
    assert result.exit_code == 3 and f"{tmp_path / name} was " in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("action", [backed_up, touched_and_restored])
def test_the_same_bytes_cost_no_job(run, tmp_path, monkeypatch, action):
    cube = cubes.saved(tmp_path, cubes.materials())
    expected = (run(cube) / "bmu.tif").read_bytes()
    in_training(monkeypatch, lambda: action(cube))
    assert (run(cube) / "bmu.tif").read_bytes() == expected


def test_a_model_is_not_given_the_fingerprint_of_its_successor(somrpm, run, tmp_path, monkeypatch):
    cube = cubes.saved(tmp_path, cubes.materials())
    model, provenance = run(cube) / "model.npz", output_folder.provenance
    monkeypatch.setattr(
        output_folder, "provenance", lambda path: (renamed_over(path), provenance(path))[1]
    )
    result = somrpm("apply", model, cube, "-o", tmp_path / "out")
    assert result.exit_code == 3 and f"{model} was changed" in result.stderr


@pytest.mark.parametrize("change", [renamed_over, overwritten, cut_short])
def test_a_change_between_opening_and_fitting(tmp_path, change):
    cube = library.open_cube(path := cubes.saved(tmp_path, cubes.materials()))
    backed_up(path)
    lines = cube.read(0, 30)
    change(path)
    assert np.array_equal(lines, cubes.materials())  # a mapped block would show it, or SIGBUS
    for use in (lambda: cube.read(0, 30), lambda: library.SOMRPM(size=4, epochs=2).fit(cube)):
        with pytest.raises(library.InputError, match=r"changed or replaced|truncated"):
            use()


@pytest.fixture
def store(tmp_path):
    (tmp_path / "cube.zarr/c").mkdir(parents=True)
    for number in range(2 * changes.FEW_FILES):
        (tmp_path / f"cube.zarr/c/{number}").write_bytes(bytes([number] * 4))
    return tmp_path / "cube.zarr"


@pytest.mark.parametrize(
    "change", [overwritten, os.unlink, lambda path: path.rename(path.with_name("7b"))]
)
def test_a_folder_stands_for_its_files_but_not_for_our_outputs(store, change):
    cube = lazy_cube.watched(replace(library.open_cube(cubes.materials()), files=(store,)))
    before = fingerprint([store])
    (store / "out").mkdir()
    for name in (".somrpm.json", "bmu.tif"):
        (store / "out" / name).write_text("ours")
    assert fingerprint([store]) == before
    cube.watch.check()
    change(store / "c/7")
    assert fingerprint([store]) != before
    with pytest.raises(library.InputError, match="while it was in use"):
        library.SOMRPM(size=4, epochs=2).fit(cube)


def test_folders_name_their_outputs(store, tmp_path, monkeypatch):
    (dated := tmp_path / "scene.2024_05").mkdir()
    monkeypatch.chdir(dated)
    named = folders_for([store, type(store)()], "{stem}")
    assert list(map(str, named)) == ["cube", "scene.2024_05"]


@pytest.mark.parametrize("seed", range(4))
def test_any_region_of_any_layout_is_read_as_numpy_sees_it(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(sources, "GAP_BYTES", 16)
    monkeypatch.setattr(sources, "STREAM_BYTES", 200)
    monkeypatch.setattr(sources, "SMALL_VALUES", 100)
    random, dtype = np.random.default_rng(seed), np.dtype(">u2")
    (path := tmp_path / "raw").write_bytes(data := random.bytes(40_000))
    for _ in range(100):
        shape, steps, step = tuple(random.integers(1, 9, 3).tolist()), [0, 0, 0], dtype.itemsize
        for axis in random.permutation(3):
            steps[axis] = step = step + int(random.choice([0, 0, 3, 40]))
            step *= shape[axis]
        region = tuple(slice(*sorted(random.integers(0, n + 1, 2).tolist())) for n in shape)
        source = sources.mapped(path, 5, shape, dtype, tuple(steps))
        expected = np.ndarray(shape, dtype, data, 5, steps)
        assert np.array_equal(source.get(region), expected[region])
        assert np.array_equal(source.reversed().whole(), expected.T)
