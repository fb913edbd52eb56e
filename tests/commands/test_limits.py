"""Gigabyte cubes, hundreds of cubes, and many jobs at once."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import cubes
import numpy as np
import pytest

import somrpm
import somrpm_cli

resource = pytest.importorskip("resource")  # Windows has no such limits
stress = pytest.mark.stress


def capped(kind, limit):
    return lambda: resource.setrlimit(kind, (limit, limit))


def peak_of(*arguments, **options):
    return cubes.peak_memory(cubes.command(*arguments), **options)


@pytest.fixture
def roomy(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@stress
@pytest.mark.parametrize(("gigabytes", "mebibytes"), [(2, 500), (2, 800), (8, 2048)])
def test_a_cube_larger_than_memory(roomy, pipeline, gigabytes, mebibytes):
    cube, scratch = cubes.large(roomy, gigabytes), roomy / "scratch"
    scratch.mkdir()
    # With no compiled kernels, since the compiler's memory counts too.
    environment = os.environ | {"TMPDIR": str(scratch), "NUMBA_CACHE_DIR": str(roomy / "cache")}
    settings = cubes.sets(pipeline, {"som.size": 16, "som.epochs": 20})
    options = *settings, "--memory", f"{mebibytes}M"
    for command in (
        ["run", cube, "-o", roomy / "run"],
        ["apply", roomy / "run/model.npz", cube, "-o", roomy / "applied"],
    ):
        assert peak_of(*command, *options, env=environment) < mebibytes << 20
    assert not list(scratch.iterdir())
    assert cubes.metrics(roomy / "applied")["pixels"]["valid"] == gigabytes * 1_250_000
    if gigabytes == 2:
        cubes.process("train", cube, "-o", roomy / "whole.npz", *settings, "--memory", "8G")
        assert (roomy / "whole.npz").read_bytes() == (roomy / "run/model.npz").read_bytes()


@stress
@pytest.mark.parametrize(
    ("maker", "bands", "share"), [(cubes.materials, 200, 1.25), (cubes.counts, 900, 0.5)]
)
def test_memory_follows_the_pixels_when_there_is_no_limit(roomy, pipeline, maker, bands, share):
    cube = cubes.large(roomy, 0.75, maker, bands)
    peak = peak_of("run", cube, "-o", roomy / "run", *cubes.sets(pipeline, {"som.size": 20}))
    assert peak < 400e6 + share * cube.stat().st_size


@stress
@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_hundreds_of_cubes_with_few_open_files(tmp_path, pipeline, suffix):
    paths = [tmp_path / f"{index}{suffix}" for index in range(300)]
    for index, path in enumerate(paths):
        (np.save if suffix == ".npy" else np.savez_compressed)(path, cubes.materials(seed=index))
    few = capped(resource.RLIMIT_NOFILE, 64)
    for command in (
        ["train", *paths, "-o", tmp_path / "m.npz"],
        ["apply", tmp_path / "m.npz", *paths, "-o", tmp_path / "out/{stem}"],
    ):
        result = cubes.process(*command, *cubes.small(pipeline), preexec_fn=few)
        assert result.returncode == 0, result.stderr
    assert len((tmp_path / "out/summary.csv").read_text().splitlines()) == 301


@stress
def test_sixteen_jobs_on_an_empty_cache(tmp_path, pipeline):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    paths = [
        cubes.saved(tmp_path, cubes.materials().astype(kind), f"{kind}.npy")
        for kind in ("f4", "f8")
    ]
    for _ in ("cold", "from the cache that they raced to fill"):
        commands = [
            cubes.command("run", paths[job % 2], "-o", tmp_path / str(job), *cubes.small(pipeline))
            for job in range(16)
        ]
        jobs = [subprocess.Popen(command, env=environment) for command in commands]
        assert [job.wait() for job in jobs] == [0] * 16
        assert len({(tmp_path / f"{job}/bmu.tif").read_bytes() for job in range(16)}) == 1


@stress
def test_no_writable_home_or_install_folder(tmp_path, sample):
    site = tmp_path / "site"
    for package in (somrpm, somrpm_cli):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(package.__path__[0], site / package.__name__, ignore=ignored)
    for folder in list(filter(Path.is_dir, site.rglob("*"))):
        (folder / "__pycache__").touch()  # a file in the way stops root too
    (tmp_path / "home").touch()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "PYTHONPATH": str(site),
    }
    result = cubes.process("run", sample, "-o", "out", "-q", env=environment, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "out/figures").is_dir()


@stress
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_at_any_moment_leaves_a_folder_that_tells_the_truth(tmp_path, sample, number):
    folder = tmp_path / "out"
    commands = [
        cubes.command("run", sample, "-o", folder, "-q", "--set", f"som.size={size}")
        for size in (8, 10)
    ]
    whole = {}
    for size, command in zip((8, 10), commands, strict=True):
        started = time.monotonic()
        subprocess.run(command, check=True)
        whole[size], seconds = cubes.contents(folder), time.monotonic() - started
    for index, share in enumerate(np.linspace(0.1, 1.05, 40)):
        with subprocess.Popen(commands[index % 2], stderr=subprocess.PIPE) as job:
            time.sleep(share * seconds)
            job.send_signal(number)
            assert (
                job.wait() in (0, -number, 128 + number) and b"Traceback" not in job.stderr.read()
            )
        found = cubes.contents(folder)
        if number == signal.SIGTERM:
            assert found.keys() - {".somrpm-checkpoint.npz"} == whole[8].keys()
        if "metrics.json" in found:
            metrics = cubes.metrics(folder)
            expected = whole[metrics["config"]["som"]["size"]]
            steady = expected.keys() - {"metrics.json", "report.html", ".somrpm.json"}
            assert all(found[name] == expected[name] for name in steady)


def absurd_header(folder):
    path = cubes.saved_envi(folder, cubes.materials())
    path.write_text(path.read_text().replace("lines = 30", "lines = 4000000000000"))
    return [path]


def absurd_array(folder):
    with (folder / "cube.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 3}
        )
    return [folder / "cube.npy"]


def absurd_hdf5(folder):
    import h5py

    with h5py.File(folder / "cube.h5", "w") as file:
        file.create_dataset("cube", (10**7, 10**7, 200), "f4", chunks=(8, 8, 200))
    return [folder / "cube.h5"]


def absurd_setting(setting):
    return lambda folder: [cubes.saved(folder, cubes.materials(4, 4, 60_000)), "--set", setting]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (absurd_header, 3), (absurd_array, 3), (absurd_hdf5, 3),
        (absurd_setting("som.size=100000"), 2), (absurd_setting("som.size=128"), 4),
        (absurd_setting("bands.exclude=1-999999999"), 2),
    ],
)  # fmt: skip
@pytest.mark.stress
def test_the_absurd_is_refused_under_a_cap_on_memory_and_time(tmp_path, arguments, code):
    def cap():
        capped(resource.RLIMIT_DATA, 1 << 30)()
        capped(resource.RLIMIT_CPU, 20)()

    result = cubes.process("run", *arguments(tmp_path), "-o", tmp_path / "out", preexec_fn=cap)
    assert result.returncode == code and result.stderr.count("\n") == 1, result.stderr
    assert "out of memory" not in result.stderr
