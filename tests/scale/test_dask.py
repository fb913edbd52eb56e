"""The real command against real Dask processes."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from dask_cluster import Cluster, until
from pyimzml.ImzMLWriter import ImzMLWriter

from somrpm import __version__
from somrpm.engine import dask, dask_worker
from somrpm_cli.outputs.checkpoint import CheckpointFile

distributed = pytest.importorskip("distributed")

SMALL = ["--set", "som.size=6", "--set", "som.epochs=12"]
BARE = ["--set", "output.report=false", "--set", "output.figures=false"]
PICTURES = ["similarity.png", "similarity.tif", "bmu.tif", "distance.tif", "neurons.csv"]
PUBLISHED = ["-c", "published"]
COMMAND = [sys.executable, "-m", "somrpm_cli"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_workers(1, 2)
        yield started


@pytest.fixture
def empty_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(params=["published", "default"])
def small(request):
    return [*SMALL, "-c", request.param]


@pytest.fixture(scope="module")
def model(somrpm, sample, tmp_path_factory):
    path = tmp_path_factory.mktemp("alone") / "model.npz"
    assert somrpm("train", sample, "-o", path, *SMALL).exit_code == 0
    return path


def on_workers(cluster, function):
    with distributed.Client(cluster.address) as client:
        return list(client.run(function).values())


def states_left(cluster):
    def count():
        import gc

        return sum(type(each).__name__ == "JobState" for each in gc.get_objects())

    return sum(on_workers(cluster, count))


def after_each_epoch(monkeypatch, act):
    monkeypatch.setattr(CheckpointFile, "update", lambda _, progress: act(len(progress().errors)))


def assert_refused(result, code, *words):
    assert result.exit_code == code, result.output
    assert all(word in result.stderr for word in words), result.stderr


def same_files(first, second):
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in PICTURES)


@pytest.mark.parametrize(
    "steps",
    [[*PUBLISHED, "--set=preprocess=[standardize]"], [], ["--set=preprocess=[denoise,pareto]"]],
    ids=["published", "default", "denoise among steps"],
)
def test_run_gives_the_bytes_of_one_process(somrpm, sample, cluster, tmp_path, monkeypatch, steps):
    monkeypatch.chdir(tmp_path)
    np.save("mask.npy", np.tri(145, dtype=np.uint8) * (np.arange(145) < 100)[:, None])
    settings = ["input.keep_mask=mask.npy", "bands.drop_noisy=true"]
    settings += ["color.shading=true", "som.max_pixels=4000"]
    options = [os.path.relpath(sample), *SMALL, *BARE, *(f"--set={each}" for each in settings)]
    options += steps
    assert somrpm("run", *options, "-o", "alone").exit_code == 0
    result = somrpm("run", *options, "-o", "spread", "--scheduler", cluster.file)
    assert result.exit_code == 0 and "workers: 2; threads in all: 3" in result.stderr
    assert same_files(Path("alone"), Path("spread"))
    assert Path("alone/model.npz").read_bytes() == Path("spread/model.npz").read_bytes()
    until(lambda: not states_left(cluster), 10)


def test_many_sparse_scenes_share_their_mass_bins(somrpm, cluster, tmp_path, small):
    random, cubes = np.random.default_rng(0), [tmp_path / f"{n}.imzML" for n in range(3)]
    for number, cube in enumerate(cubes):
        with ImzMLWriter(str(cube), mode="processed") as writer:
            for pixel in range(60):
                masses = 100.0 + 20 * number + np.sort(random.choice(80, 6, replace=False))
                writer.addSpectrum(
                    masses, random.integers(1, 9, 6), (pixel % 6 + 1, pixel // 6 + 1)
                )
    for name, options in {"alone": [], "spread": ["--scheduler", cluster.address]}.items():
        assert somrpm("train", *cubes, "-o", tmp_path / name, *small, *options).exit_code == 0
    assert (tmp_path / "alone").read_bytes() == (tmp_path / "spread").read_bytes()


@pytest.mark.stress
def test_many_blocks_come_back_in_order(somrpm, cluster, tmp_path, small):
    random, cubes = np.random.default_rng(1), [tmp_path / f"{n}.npy" for n in range(90)]
    for number, cube in enumerate(cubes):
        np.save(cube, random.normal(number % 7, 1, (50, 40, 5)).astype(np.float32))
    for name, options in {"alone": [], "spread": ["--scheduler", cluster.address]}.items():
        assert somrpm("train", *cubes, "-o", tmp_path / name, *small, *options).exit_code == 0
    assert (tmp_path / "alone").read_bytes() == (tmp_path / "spread").read_bytes()


def test_an_epoch_moves_only_weights_and_sums(
    somrpm, sample, cluster, tmp_path, monkeypatch, small
):
    calls, marks, call = [], [], dask.WorkerPool.call

    def recorded(pool, worker, message):
        calls.append((len(message), answer := call(pool, worker, message)))
        return answer

    monkeypatch.setattr(dask.WorkerPool, "call", recorded)
    after_each_epoch(monkeypatch, lambda _: marks.append(len(calls)))
    somrpm("train", sample, "-o", tmp_path / "m.npz", *small, "--scheduler", cluster.address)
    assert np.diff(marks).tolist() == [2] * 11
    for sent, answer in calls[marks[0] : marks[-1]]:
        assert max(sent, len(answer.result())) < 1.1 * 8 * 36 * 200


def test_apply_spreads_scenes(somrpm, sample, model, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        for suffix in (".hdr", ".img"):
            shutil.copy(sample.with_suffix(suffix), name + suffix)
    np.save("bad.npy", np.ones((4, 4, 3)))
    assert somrpm("apply", model, "a.hdr", "-o", "alone", *BARE).exit_code == 0
    spread = [*BARE, "--scheduler", cluster.address]
    assert somrpm("apply", model, "a.hdr", "-o", "blocks", *spread).exit_code == 0
    monkeypatch.setattr("somrpm.adapting.open_for", None)  # so this process cannot
    result = somrpm("apply", model, "a.hdr", "bad.npy", "b.hdr", "c.hdr", "-o", "o/{stem}", *spread)
    assert_refused(result, 3, "bad.npy does not match the model", "1 of 4 cubes failed", "Wrote")
    assert all(same_files(Path("alone"), Path(name)) for name in ("blocks", "o/a", "o/b", "o/c"))
    rows = list(csv.DictReader(Path("o/summary.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["cube"], row["valid_pixels"]) for row in rows] == [
        ("a.hdr", "21025"), ("bad.npy", ""), ("b.hdr", "21025"), ("c.hdr", "21025"),
    ]  # fmt: skip


@pytest.mark.stress
def test_a_sweep_trains_several_maps_on_the_same_workers(somrpm, sample, cluster, tmp_path):
    command = ["sweep", sample, "--vary", "som.size=4,6", "--set", "som.epochs=4", *BARE]
    for name, options in {"alone": [], "spread": ["--scheduler", cluster.address]}.items():
        result = somrpm(*command, "-o", tmp_path / name, *options)
        assert result.exit_code == 0 and "lost" not in result.stderr
    alone, spread = (sorted((tmp_path / name).rglob("*.png")) for name in ("alone", "spread"))
    assert len(alone) >= 2
    assert [path.read_bytes() for path in alone] == [path.read_bytes() for path in spread]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
def test_files_that_workers_cannot_see(somrpm, sample, model, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("cube.npy", np.random.default_rng(0).random((9, 9, 4)))
    spread = ["--scheduler", cluster.address]
    result = somrpm("train", "/proc/self/cwd/cube.npy", "-o", "m.npz", *spread)
    assert_refused(result, 3, "cannot see /proc/self/cwd/cube.npy", "worker tcp://")
    cubes = sample, sample.with_suffix(".img")
    result = somrpm("apply", model, *cubes, "-o", "/proc/self/cwd/out/{stem}", *spread)
    assert_refused(result, 4, "cannot see the folder")
    assert not (cluster.folder / "out").exists()
    monkeypatch.setattr(dask_worker, "size_and_time", lambda status: (1, 1))
    monkeypatch.setattr(dask_worker, "known_digest", lambda status: b"of other bytes")
    assert_refused(somrpm("train", "cube.npy", "-o", "m.npz", *spread), 3, "sees another file")


@pytest.mark.parametrize("code", [0, 3], ids=["touched", "overwritten"])
def test_a_cube_that_changes_under_the_workers(somrpm, cluster, tmp_path, monkeypatch, code):
    values = np.random.default_rng(0).random((9, 9, 4))
    np.save(cube := tmp_path / "cube.npy", values)
    before = cube.stat().st_mtime_ns

    def meddle(epoch):
        np.save(cube, values + code)
        os.utime(cube, ns=(0, before if code else 0))

    after_each_epoch(monkeypatch, meddle)
    options = *SMALL, *BARE, *PUBLISHED, "--scheduler", cluster.address
    result = somrpm("run", cube, "-o", tmp_path / "out", *options)
    assert result.exit_code == code and ("changed or replaced" in result.stderr) == bool(code)


@pytest.mark.parametrize(
    "moment",
    [
        "WorkerPool._submit",
        *(
            pytest.param(name, marks=pytest.mark.stress)
            for name in ("WorkerPool._refresh", "WorkerPool._take_on", "WorkerPool.submit",
                         "WorkerPool.wait", "WorkerPool.call", "DaskPixels.unload")
        ),
    ],
)  # fmt: skip
def test_a_scheduler_lost_at_any_call(somrpm, sample, empty_cluster, tmp_path, monkeypatch, moment):
    owner, name = moment.split(".")
    cluster, original = empty_cluster, getattr(getattr(dask, owner), name)

    def after_the_loss(*arguments, **options):
        cluster.kill(cluster.scheduler)
        time.sleep(0.3)
        return original(*arguments, **options)

    cluster.add_workers(1)
    monkeypatch.setattr(getattr(dask, owner), name, after_the_loss)
    result = somrpm("run", sample, "-o", tmp_path / "out", *SMALL, "--scheduler", cluster.file)
    assert_refused(result, 4, f"scheduler at {cluster.address} was lost")


def test_another_version_is_refused(somrpm, sample, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("somrpm.engine.dask.__version__", "9.9")
    result = somrpm("train", sample, "-o", tmp_path / "m.npz", "--scheduler", cluster.address)
    assert_refused(result, 4, f"it has somrpm {__version__}", "9.9")


@pytest.mark.stress
def test_a_terminated_client_leaves_nothing_on_the_workers(sample, cluster, tmp_path):
    options = ["--set", "som.epochs=100000", "--scheduler", cluster.address]
    command = [*COMMAND, "train", sample, "-o", tmp_path / "m.npz", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        try:
            assert any(line.startswith("Training") for line in client.stderr)
            assert states_left(cluster) == 2
            client.send_signal(signal.SIGTERM)
            assert client.wait(2) == 143
            assert client.stderr.read() == "Terminated.\n"
        finally:
            client.kill()
    until(lambda: not states_left(cluster), 10)


@pytest.mark.stress
def test_workers_come_and_go(somrpm, sample, model, empty_cluster, tmp_path, monkeypatch):
    """None is there at first; one joins in mid-training, and then the first is killed."""
    cluster = empty_cluster
    monkeypatch.setattr(dask, "FIRST_WORKER_SECONDS", 0.2)
    command = ["train", sample, "-o", tmp_path / "m.npz", *SMALL, "--scheduler", cluster.file]
    assert_refused(somrpm(*command), 4, "Waiting up to", "had no free worker")
    monkeypatch.setattr(dask, "FIRST_WORKER_SECONDS", 60)

    def meddle(epoch):
        if epoch == 3:
            cluster.add_workers(1)
        if 3 < epoch < 9 and states_left(cluster) < 2:  # the job looks for workers now and then
            time.sleep(2)
        if epoch == 9:
            cluster.kill(first)

    after_each_epoch(monkeypatch, meddle)
    first = cluster.start_worker()
    result = somrpm(*command)
    assert result.exit_code == 0 and result.stderr.count("was lost") == 1
    assert re.findall(r"anew; Dask workers: (\d)", result.stderr) == ["2", "1"]
    assert (tmp_path / "m.npz").read_bytes() == model.read_bytes()

    after_each_epoch(monkeypatch, lambda epoch: cluster.kill(cluster.scheduler))
    assert_refused(somrpm(*command), 4, "scheduler at", "was lost")


@pytest.mark.parametrize("server", ["absent", "silent", "ssh", "unknown scheme"])
def test_an_unreachable_scheduler(somrpm, sample, tmp_path, monkeypatch, capfd, server):
    def greet():
        with ours.accept()[0] as connection:
            connection.sendall(b"SSH-2.0-OpenSSH_9.6\r\n")
            connection.recv(1000)

    monkeypatch.setattr(dask, "CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if server != "absent":
            ours.listen()
        if server == "ssh":
            threading.Thread(target=greet, daemon=True).start()
        address = "mail://" * (server == "unknown scheme") + f"127.0.0.1:{ours.getsockname()[1]}"
        result = somrpm("train", sample, "-o", tmp_path / "m.npz", "--scheduler", address)
    assert_refused(result, 4, f"cannot reach a Dask scheduler at {address}")
    assert result.stderr.count("\n") == 1 and not capfd.readouterr().err


@pytest.mark.parametrize("text", [None, "", "[]", json.dumps({"type": "Scheduler"})])
def test_a_bad_scheduler_file(somrpm, sample, tmp_path, monkeypatch, text):
    monkeypatch.setattr(dask, "CONNECT_SECONDS", 0)
    file = tmp_path / "scheduler.json"
    if text is not None:
        file.write_text(text)
    result = somrpm("train", sample, "-o", tmp_path / "m.npz", "--scheduler", file)
    assert_refused(result, 4, str(file), "No such file" if text is None else "holds no address")


def test_dask_is_imported_only_for_a_scheduler(sample, tmp_path):
    script = (
        "import sys; sys.modules.update(dask=None, distributed=None, cloudpickle=None);"
        "from somrpm_cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "train", sample, "-o", tmp_path / "m.npz", *SMALL]
    assert subprocess.run(command, capture_output=True).returncode == 0
    result = subprocess.run([*command, "--scheduler", "s.json"], capture_output=True, text=True)
    assert result.returncode == 4 and "somrpm[dask]" in result.stderr


@pytest.mark.stress
def test_a_worker_spills_and_stays_under_its_limit(somrpm, empty_cluster, tmp_path, small):
    """A nanny would kill it at 95% of the limit, mapped pages included."""
    cube = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.uint8, (1500, 1000, 200))
    random = np.random.default_rng(0)
    for row in cube:
        row[:] = random.integers(1, 99, (1000, 1)) + random.integers(0, 9, row.shape, np.uint8)
    cube.flush()
    command = ["train", tmp_path / "big.npy", *small]
    assert somrpm(*command, "-o", tmp_path / "alone").exit_code == 0
    command += ["-o", tmp_path / "spread", "--scheduler", empty_cluster.address]
    (worker,) = empty_cluster.add_workers(2, memory="900MiB")
    assert somrpm(*command).exit_code == 0
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
    assert int(peak[1]) < 0.95 * 900 * 1024
    assert (tmp_path / "alone").read_bytes() == (tmp_path / "spread").read_bytes()
    empty_cluster.add_workers(1, memory="450MiB")
    assert_refused(somrpm(*command), 4, "--memory-limit of at least")


@pytest.mark.stress
def test_a_worker_killed_in_a_pass(somrpm, sample, model, empty_cluster, tmp_path, monkeypatch):
    first, _ = empty_cluster.add_workers(1, 1)
    wait = dask.WorkerPool.wait

    def fatal(pool, futures):
        if first.poll() is None and len(list(tmp_path.glob("*/.somrpm.lock"))) == 2:
            empty_cluster.kill(first)
        wait(pool, futures)

    monkeypatch.setattr(dask.WorkerPool, "wait", fatal)
    cubes, spread = (sample, sample.with_suffix(".img")), ["--scheduler", empty_cluster.address]
    result = somrpm("apply", model, *cubes, "-o", tmp_path / "{stem}", *spread)
    assert result.exit_code == 0 and "was lost" in result.stderr
    assert same_files(*sorted(path.parent for path in tmp_path.glob("*/metrics.json")))


@pytest.mark.stress
def test_a_worker_with_another_processor(somrpm, sample, model, empty_cluster, tmp_path):
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    empty_cluster.add_workers(1, **other)
    for name, options in {"alone": [], "spread": ["--scheduler", empty_cluster.address]}.items():
        assert somrpm("apply", model, sample, "-o", tmp_path / name, *options).exit_code == 0
    assert (tmp_path / "alone/bmu.tif").read_bytes() == (tmp_path / "spread/bmu.tif").read_bytes()


@pytest.mark.stress
def test_workers_repair_bad_values_alike(somrpm, cluster, tmp_path, small):
    random = np.random.default_rng(0)
    cube = (random.random((120, 100, 3)) @ random.random((3, 200))).astype(np.float32)
    cube[random.random(cube.shape) < 0.01], cube[:, 7, 3] = np.nan, -9999
    np.save(tmp_path / "cube.npy", cube)
    for name, options in (("alone", []), ("shared", ["--scheduler", cluster.address])):
        result = somrpm(
            "run", tmp_path / "cube.npy", "-o", tmp_path / name, *small, *BARE, *options
        )
        assert result.exit_code == 0 and "-9999 (120 times)" in result.stderr, result.stderr
    for name in PICTURES:
        assert (tmp_path / "alone" / name).read_bytes() == (tmp_path / "shared" / name).read_bytes()
