"""Run the files in examples/, with stand-ins for SLURM."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cubes
import pytest

pytestmark = pytest.mark.posix

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = "som: {size: 4, epochs: 3}\noutput: {figures: false, report: false}\n"
STAND_INS = {
    "somrpm": f'echo "$@" >> calls; exec "{sys.executable}" -m somrpm_cli "$@"',
    "dask": f'exec "{sys.executable}" -m dask "$@"',
    "srun": 'shift; exec "$@" --host 127.0.0.1',
    "hostname": "echo 127.0.0.1",
}


@pytest.fixture
def shell(tmp_path):
    """Run a command in a folder with three scenes. Return its exit code and its calls of somrpm."""
    for folder in ("bin", "scenes"):
        (tmp_path / folder).mkdir()
    for name, line in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    scenes = [
        cubes.saved_envi(tmp_path / "scenes", cubes.materials(seed=seed), name)
        for seed, name in enumerate("abc")
    ]
    (tmp_path / "scenes.txt").write_bytes("".join(f"{path}\r\n\r\n" for path in scenes).encode())
    (tmp_path / "settings.yaml").write_text(SETTINGS)

    def call(*command, **variables):
        (tmp_path / "calls").write_text("")
        env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
        env |= {"PATH": f"{tmp_path / 'bin'}:{env['PATH']}", "TMPDIR": str(tmp_path)}
        env |= {f"SLURM_{name}": str(value) for name, value in variables.items()}
        with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as process:
            try:
                code = process.wait(300)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return code, [line.split() for line in (tmp_path / "calls").read_text().splitlines()]

    return call


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.stress
def test_makefile_rebuilds_only_what_changed(shell, tmp_path):
    make = "make", "-j2", "-f", EXAMPLES / "Makefile", "SCENES=scenes", "OUT=out"

    def built():
        code, calls = shell(*make)
        assert code == 0
        return sorted(call[call.index("-o") + 1] for call in calls)

    assert built() == ["out/a", "out/b", "out/c", "out/model.npz"]
    assert len({cubes.metrics(tmp_path / "out" / n)["model"]["fingerprint"] for n in "abc"}) == 1
    assert built() == []
    (tmp_path / "scenes" / "b.img").touch()
    assert built() == ["out/b"]
    assert shell(*make, "--question") == (0, [])
    (tmp_path / "settings.yaml").touch()
    assert shell(*make, "--question", "out/model.npz") == (1, [])
    os.utime(tmp_path / "settings.yaml", (1, 1))
    assert shell(*make, "--question", "out/model.npz") == (0, [])
    assert shell(*make, "--question", "out/model.npz", "TRAIN=scenes/c.hdr") == (1, [])


def test_the_examples_settings_load(somrpm):
    assert "palette: solid" in somrpm("config", "-c", EXAMPLES / "settings.yaml").stdout


@pytest.mark.stress
def test_array_job_shares_out_the_scenes(shell, somrpm, tmp_path):
    somrpm(
        "train",
        tmp_path / "scenes" / "a.hdr",
        "-o",
        tmp_path / "model.npz",
        *cubes.small(cubes.DEFAULT),
    )
    (tmp_path / "scenes" / "a.img").write_bytes(b"cut short")

    def task(number):
        command = EXAMPLES / "slurm_array.sh", "model.npz", "scenes.txt", "out"
        code, calls = shell(*command, ARRAY_TASK_ID=number, ARRAY_TASK_MIN=1, ARRAY_TASK_COUNT=2)
        return code, [call[-1] for call in calls]

    assert task(1) == (3, ["out/1-a", "out/3-c"])
    assert task(2) == (0, ["out/2-b"])
    assert task(2) == (0, [])
    assert cubes.metrics(tmp_path / "out" / "3-c")["pixels"]["valid"] == 1200


@pytest.mark.stress
def test_dask_job_gives_the_model_of_one_process(shell, somrpm, tmp_path):
    command = EXAMPLES / "slurm_dask.sh", "scenes.txt", "out", "-c", "settings.yaml"
    code, _ = shell(*command, JOB_ID=7, CPUS_PER_TASK=2, MEM_PER_CPU=1024)
    assert code == 0
    listed, alone = tmp_path / "scenes.txt", tmp_path / "alone.npz"
    somrpm("train", "--list", listed, "-o", alone, "-c", tmp_path / "settings.yaml")
    assert (tmp_path / "out" / "model.npz").read_bytes() == alone.read_bytes()
    left = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert left == ["a", "b", "c", "model.npz", "summary.csv"]
