import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from somrpm.cube import Location
from somrpm.errors import ConfigError, ResourceError
from somrpm.io.writers import write_raster
from somrpm.io.writers.png import write_png
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.staging import OutputFile

# Writes a.txt and figures/b.txt, and sends itself a signal before the n-th change to a file's name.
JOB = """
import os, signal, sys
from pathlib import Path
from somrpm_cli.signals import stop_on_signals
from somrpm_cli.outputs.folder import OutputFolder
path, number, left = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove") and arguments[0] != arguments[1]:
        left -= 1
        if left == -1:
            signal.raise_signal(number)
stop_on_signals()
sys.excepthook = lambda kind, error, traceback: os._exit(error.exit_code)
with OutputFolder(path, []) as folder:
    sys.addaudithook(count)
    folder.write("a.txt", "new")
    folder.write("figures/b.txt", "new")
    if left < 0:
        signal.raise_signal(number)
    folder.commit({"run": "new"})
"""


def run(path, names, text="old", inputs=()):
    with OutputFolder(path, inputs, names) as folder:
        for name in names:
            folder.write(name, text)
        folder.commit({"run": text})


def contents(path):
    return {f.relative_to(path).as_posix(): f.is_file() and f.read_bytes() for f in path.rglob("*")}


def job(path, number, step):
    command = [sys.executable, "-c", JOB, path, str(int(number)), str(step)]
    return subprocess.run(command, capture_output=True, timeout=60).returncode


@contextmanager
def file_size_limit(size):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_metrics_are_strict_json_and_newest(tmp_path):
    with OutputFolder(tmp_path, []) as folder:
        folder.write("a.txt", "é")
        assert not (tmp_path / "a.txt").exists()
        folder.commit({"a": [np.float32("nan"), -np.inf], "b": {"c": np.int64(3)}, "d": np.ones(1)})
    assert set(contents(tmp_path)) == {"a.txt", "metrics.json", ".somrpm.json"}
    metrics = tmp_path / "metrics.json"
    assert json.loads(metrics.read_text()) == {"a": [None, None], "b": {"c": 3}, "d": [1]}
    assert metrics.stat().st_mtime_ns > (tmp_path / "a.txt").stat().st_mtime_ns


def test_only_our_own_stale_files_are_deleted(tmp_path):
    run(tmp_path, ["stale", "figures/stale", "edited", "model.npz", "again"])
    (tmp_path / "edited").write_text("own")
    (tmp_path / "notes").write_text("old")
    run(tmp_path, ["again"], "new", inputs=[tmp_path / "model.npz"])
    always = {"edited", "notes", "again", "metrics.json", ".somrpm.json"}
    assert set(contents(tmp_path)) == always | {"model.npz"}
    run(tmp_path, ["again"])
    assert set(contents(tmp_path)) == always


@pytest.mark.posix
def test_the_manifest_cannot_reach_outside(tmp_path):
    out, victim = tmp_path / "out", tmp_path / "victim"
    run(out, ["a"])
    victim.write_text("old")
    (out / "link").symlink_to(tmp_path)
    ((_, digest),) = json.loads((out / ".somrpm.json").read_text())
    names = ["../victim", str(victim), "link/victim", "..", "", "a"]
    (out / ".somrpm.json").write_text(json.dumps([[name, digest] for name in names]))
    run(out, [])
    assert victim.exists()
    assert not (out / "a").exists()


@pytest.mark.parametrize("text", ["", "{", '{"a": 1}', "[[1, 2]]", '[["a\\u0000/b", ""]]'])
def test_a_damaged_manifest_deletes_nothing(tmp_path, text):
    run(tmp_path, ["a"])
    (tmp_path / ".somrpm.json").write_text(text)
    run(tmp_path, ["b"])
    assert (tmp_path / "a").exists()


def test_a_sidecar_of_a_replaced_raster_is_named_and_kept(tmp_path, caplog):
    run(tmp_path, ["bmu.tif"])
    (tmp_path / "bmu.tif.ovr").write_text("by a GIS")
    run(tmp_path, ["bmu.tif"])
    assert not caplog.text
    run(tmp_path, ["bmu.tif"], "new")
    assert "bmu.tif.ovr describes an earlier bmu.tif" in caplog.text
    assert (tmp_path / "bmu.tif.ovr").exists()


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=pytest.mark.posix)])
def test_an_input_is_never_an_output(tmp_path, link):
    (tmp_path / "mask.tif").write_text("input")
    link(tmp_path / "mask.tif", tmp_path / "bmu.tif")
    for source, name in (("mask.tif", "bmu.tif"), ("bmu.tif", "mask.tif"), ("bmu.tif", "bmu.tif")):
        with pytest.raises(ConfigError, match="would replace the input"):
            OutputFolder(tmp_path, [tmp_path / source], [name]).__enter__()
        with OutputFolder(tmp_path, [tmp_path / source]) as folder, pytest.raises(ConfigError):
            folder.stage(name)


@pytest.mark.parametrize("header", ["x.hdr", "x.HDR", "x.img.hdr"])
def test_the_header_of_an_input_is_safe(tmp_path, header):
    inputs = [tmp_path / "x.img", tmp_path / header]
    for file in inputs:
        file.write_text("input")
    with pytest.raises(ConfigError, match=r"x\.hdr"):
        OutputFile(tmp_path / "x.dat", inputs).__enter__()
    with pytest.raises(ConfigError, match=r"x\.hdr"):
        OutputFolder(tmp_path, inputs, ["x.dat", "x.hdr"]).__enter__()
    with OutputFile(tmp_path / "elsewhere/x.dat", inputs):
        pass
    assert set(tmp_path.iterdir()) == set(inputs)


def test_the_header_of_a_bystander_is_safe(tmp_path):
    (tmp_path / "x.img").touch()
    (tmp_path / "x.hdr").touch()
    with pytest.raises(ConfigError, match=r"the header of .*x\.img"):
        OutputFile(tmp_path / "x.dat", []).__enter__()


@pytest.mark.posix
def test_places_that_cannot_be_written_are_found_on_entry(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)
    for output in (
        OutputFolder(tmp_path / "file", []),
        OutputFolder(tmp_path / "file/below", []),
        OutputFolder(tmp_path / "new" / ("x" * 300), []),
        OutputFolder(tmp_path, [], ["file/hits.png"]),
        OutputFolder(tmp_path, [], ["folder"]),
        OutputFile(tmp_path / "folder", []),
        OutputFile(tmp_path / "pipe", []),
    ):
        with pytest.raises(ResourceError):
            output.__enter__()
    with file_size_limit(0), pytest.raises(ResourceError):
        OutputFolder(tmp_path / "new", []).__enter__()
    assert contents(tmp_path) == before


def test_a_second_job_is_refused_and_disturbs_nothing(tmp_path):
    with OutputFolder(tmp_path, []) as folder:
        folder.write("a", "first")
        with pytest.raises(ResourceError, match="another somrpm job"):
            run(tmp_path, ["a"])
        assert job(tmp_path, signal.SIGTERM, 99) == 4
        folder.commit({})
    assert (tmp_path / "a").read_text() == "first"


def test_jobs_write_different_files_into_one_folder(tmp_path):
    with OutputFile(tmp_path / "a.img", []) as first, OutputFile(tmp_path / "b.npz", []) as second:
        with pytest.raises(ResourceError, match="another somrpm job"):
            OutputFile(tmp_path / "a.dat", []).__enter__()
        first.stage().write_text("a")
        first.stage().with_suffix(".hdr").write_text("h")
        second.stage().write_text("b")
        first.commit()
        second.commit()
    assert contents(tmp_path) == {"a.img": b"a", "a.hdr": b"h", "b.npz": b"b"}


def test_a_failure_leaves_no_litter(tmp_path):
    with pytest.raises(FileNotFoundError), OutputFolder(tmp_path / "a/b", []) as folder:
        folder.write("figures/x", "x")
        (tmp_path / "an input").read_text()
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("name", ["a.tif", "stack.tif", "a.img", "a.png", "a.npz", "a.txt"])
@pytest.mark.posix
def test_a_full_disk_is_one_error_and_keeps_the_last_run(tmp_path, capfd, name):
    run(tmp_path, [name])
    before = contents(tmp_path)
    noise = np.random.default_rng(0).integers(0, 256, (1100, 100, 4), np.uint8)
    with (
        pytest.raises(ResourceError, match=r"File too large.*ulimit") as caught,
        file_size_limit(200_000),
        OutputFolder(tmp_path, []) as folder,
    ):
        path = folder.stage(name)
        if name == "a.txt":
            folder.write(name, noise.tobytes())
        elif name == "a.npz":
            np.savez(path, noise)
        elif name == "a.png":
            write_png(path, lambda a, b: noise[a:b], noise.shape)
        else:
            shape = (1 + (name == "stack.tif"), *noise.shape)
            write_raster(path, lambda z, a, b: noise[a:b], shape, "u1", location=Location())
    assert ".somrpm" not in str(caught.value)
    assert contents(tmp_path) == before
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_job_leaves_one_whole_run(tmp_path, number):
    assert job(tmp_path / "new", number, -1) == 128 + number
    assert contents(tmp_path) == {}
    run(tmp_path, ["a.txt", "stale"])
    before = contents(tmp_path)
    assert job(tmp_path, number, -1) == 128 + number
    assert contents(tmp_path) == before
    assert job(tmp_path, number, 2) == 128 + number
    after = contents(tmp_path)
    assert set(after) == {"a.txt", "figures", "figures/b.txt", "metrics.json", ".somrpm.json"}
    assert after["a.txt"] == b"new"


@pytest.mark.posix
def test_after_a_kill_at_any_step_metrics_never_lie(tmp_path):
    seen = set()
    for step in range(20):
        run(tmp_path, ["a.txt", "stale"])
        assert set(contents(tmp_path)) == {"a.txt", "stale", "metrics.json", ".somrpm.json"}
        if job(tmp_path, signal.SIGKILL, step) == 0:
            break
        files = {n: data for n, data in contents(tmp_path).items() if data and n[0] != "."}
        state = json.loads(files.pop("metrics.json", '{"run": null}'))["run"]
        seen.add(state)
        if state is not None:
            other = "stale" if state == "old" else "figures/b.txt"
            assert files == dict.fromkeys(["a.txt", other], state.encode())
    assert seen == {"old", None, "new"}
