"""What Windows and macOS need. Most of it can be checked on any system."""

import ctypes.util
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cubes
import numpy as np
import pytest
from PIL import Image

from somrpm import ResourceError
from somrpm._runtime import offline, scratch
from somrpm.io.readers import shapes
from somrpm_cli import shells
from somrpm_cli.figures import plotting
from somrpm_cli.outputs import staging
from somrpm_cli.outputs.folder import OutputFolder

NOT_EVERYWHERE = [
    "os.posix_fallocate", "os.posix_fadvise", "os.pread", "os.preadv", "os.pwrite", "os.pwritev",
    "os.sched_setaffinity", "os.sched_yield", "os.fork", "os.uname", "os.getuid",
    "os.sysconf", "os.symlink", "os.memfd_create", "os.O_DIRECT",
    "mmap.MADV_HUGEPAGE", "mmap.MAP_PRIVATE", "mmap.MAP_POPULATE",
]  # fmt: skip
WINDOWS = SimpleNamespace(platform="win32")
COMMANDS = [
    "run cube.hdr -o run --set som.size=4 --set som.epochs=3",
    "run cube.hdr -o run --set som.size=4 --set som.epochs=4",
    "train cube.hdr -o model.npz --set som.size=4 --set som.epochs=3",
    "recolor model.npz -o other.npz --set seed=1",
    "apply model.npz cube.hdr again.npy -o applied/{stem} --set output.report=false",
    "compare applied/cube applied/again -o compared",
    "roi run -o region --rect 2,2,9,9 --polygons",
    "cluster run -o classes --polygons",
    "identify run --library classes/spectra.sli -o materials",
    "image cube.hdr --at 500 -o band.tif",
    "figure run -o figure.png",
    "sweep cube.hdr -o trials --vary som.size=4 --set som.epochs=2",
    "reduce cube.hdr -o features.img --method pca --features 3",
    "classify cube.hdr --labels labels.npy -o classified --method pca --features 3",
    "info cube.hdr --stats --set input.keep_mask=region/region.gpkg",
    "config -c airborne",
]


def test_every_command_without_the_calls_of_linux(somrpm, tmp_path, monkeypatch):
    (folder := tmp_path / "Größe 光谱").mkdir()
    monkeypatch.chdir(folder)
    for name in NOT_EVERYWHERE:
        monkeypatch.delattr(name, raising=False)
    monkeypatch.setattr(shapes, "sys", WINDOWS)
    Image.new("RGB", (8, 8)).save(blank := io.BytesIO(), "PNG")  # drawing would be most of the time
    monkeypatch.setattr(plotting, "figure_bytes", lambda *_, **__: blank.getvalue())
    cubes.saved_envi(folder, cubes.materials(), wavelength=range(400, 640, 10))
    cubes.saved(folder, cubes.materials(seed=1), "again.npy")
    cubes.saved(folder, np.tile(np.repeat([1, 2], 20), (30, 1)), "labels.npy")
    for command in COMMANDS:
        result = somrpm(*command.split())
        assert result.exit_code == 0, (command, result.stderr)
    assert {file.name for file in folder.rglob(".somrpm*")} == {".somrpm.json"}


def test_a_pipe_gets_utf_8_whatever_the_code_page(tmp_path):
    path = cubes.saved(tmp_path, cubes.materials(), "光谱.npy")
    command = cubes.command("config", "--set", f"input.dark={path}")
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert path.name in printed.decode()


def test_wildcards_are_expanded_but_brackets_and_variables_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b1.hdr", "b[1].hdr", "a.hdr", "a.img"):
        Path(name).touch()
    assert shells.expanded("*.hdr") == ["a.hdr", "b1.hdr", "b[1].hdr"]
    assert shells.expanded("b[1].hd?") == ["b[1].hdr"]
    assert list(map(Path, shells.expanded("~/a"))) == [Path.home() / "a"]
    for word in ("b[1].hdr", "%PATH%", "$PATH", "~b.hdr", "*.tif", "input.dark=*.hdr"):
        assert shells.expanded(word) == [word]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (r"C:\out\run-1", r"C:\out\run-1"),
        ("C:/Jo's R&D (2)", '"C:/Jo\'s R&D (2)"'),
        ("out/{stem}", '"out/{stem}"'),
        ("//lab/d$/run", '"//lab/d$/run"'),
        ("C:\\my runs\\", '"C:\\my runs\\\\"'),
        ("C:/Jo's $(calc)", "'C:/Jo''s $(calc)'"),
        ("", '""'),
    ],
)
def test_words_are_quoted_for_cmd_and_powershell(monkeypatch, word, expected):
    monkeypatch.setattr(shells, "sys", WINDOWS)
    assert shells.quoted(word) == expected


@pytest.mark.parametrize("name", ["again.csv", "stale.csv", "metrics.json"])
def test_a_file_that_windows_holds_leaves_the_last_run_whole(tmp_path, monkeypatch, name):
    def write(names, text):
        with OutputFolder(tmp_path, []) as folder:
            for each in names:
                folder.write(each, text)
            folder.commit({"run": text})

    def rename(path, target, real=Path.rename):
        if path == tmp_path / name:
            raise PermissionError
        return real(path, target)

    write(["a.txt", "again.csv", "stale.csv"], "old")
    before = cubes.contents(tmp_path)
    monkeypatch.setattr(staging, "PAUSES", (0,))
    if sys.platform != "win32":
        monkeypatch.setattr(staging, "sys", WINDOWS)
        monkeypatch.setattr(Path, "rename", rename)
    with (tmp_path / name).open(), pytest.raises(ResourceError, match=f"{name}: another program"):
        write(["a.txt", "again.csv"], "new")
    assert cubes.contents(tmp_path) == before
    monkeypatch.undo()
    write(["a.txt"], "new")
    assert json.loads((tmp_path / "metrics.json").read_text()) == {"run": "new"}


def test_a_brief_refusal_is_waited_out(monkeypatch):
    monkeypatch.setattr(staging, "PAUSES", (0, 0))
    refusals = [PermissionError(), PermissionError()]

    def change():
        if refusals:
            raise refusals.pop()

    staging.with_retries(change)
    assert not refusals


def test_each_binding_gets_its_own_gdal_on_windows(monkeypatch):
    wheel, conda = "site/pyogrio.libs/gdal-9fa6.dll", "Library/bin/gdal.dll"
    monkeypatch.setattr(offline, "sys", WINDOWS)
    monkeypatch.setattr(ctypes.util, "dllist", lambda: ["Library/gdal_HDF5.dll", wheel, conda])
    assert Path(offline._file_with_symbols("pyogrio")) == Path(wheel)
    assert Path(offline._file_with_symbols("rasterio")) == Path(conda)


@pytest.mark.posix
def test_a_full_disk_is_noticed_where_space_cannot_be_reserved(monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    with pytest.raises(ResourceError, match="scratch space"):
        scratch.Scratch().array((1 << 20,), np.float32)
