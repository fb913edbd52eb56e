"""The cache of compiled kernels, and the processes that help to fill it."""

import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

import somrpm
from somrpm._runtime.jit import cache, compiler, helpers, kernel
from somrpm._runtime.jit.signature import Options, describe

KERNEL = """
from somrpm._runtime.jit import kernel
from somrpm.rpm.constant import VALUE

@kernel
def value():
    return VALUE
"""
CALL = "import sys, somrpm.color.trial as t; print(t.value(), int('numba' in sys.modules))"


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "somrpm"
    shutil.copytree(Path(somrpm.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    (copy / "color/trial.py").write_text(KERNEL)
    (copy / "rpm/constant.py").write_text("VALUE = 1")
    return copy


def value_and_use_of_numba(package):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", CALL]
    printed = subprocess.check_output(command, cwd=package.parent, env=environment)
    return [int(word) for word in printed.split()]


def test_numba_is_imported_again_only_after_a_change_in_any_folder(package):
    assert [value_and_use_of_numba(package) for _ in range(2)] == [[1, 1], [1, 0]]
    (package / "rpm/constant.py").write_text("VALUE = 2")
    assert value_and_use_of_numba(package) == [2, 1]


def doubled(value):
    return 2 * value


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """An empty cache, and a list that grows whenever this process compiles."""
    calls, compile_kernel = [], compiler.compile_kernel
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        compiler, "compile_kernel", lambda *given: calls.append(given) or compile_kernel(*given)
    )
    return calls


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda code: code[:-99], lambda code: code[:-1] + b"?"]
)
def test_a_damaged_file_is_replaced(tmp_path, compilations, damage):
    kernel(doubled)(1)
    (file,) = tmp_path.rglob("*.kernel")
    file.write_bytes(damage(file.read_bytes()))
    assert [kernel(doubled)(3) for _ in range(2)] == [6, 6]
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_starts_no_helper(tmp_path, compilations):
    (tmp_path / "cache").touch()
    with helpers.compiling_ahead([partial(time.sleep, 60)], 1):
        assert kernel(doubled)(3) == 6
        assert not helpers._running


def test_a_suspended_job_does_not_hold_others_up_for_long(compilations, monkeypatch):
    monkeypatch.setattr(cache, "LONGEST_WAIT", 0.05)
    with cache.Slot(doubled, Options(), describe((3,))[0]).claim():
        assert kernel(doubled)(3) == 6


def test_helpers_start_at_the_first_compilation_and_end_with_their_block(compilations):
    earlier = set(psutil.Process().children())
    with helpers.compiling_ahead([partial(time.sleep, 60)] * 3, 2):
        assert set(psutil.Process().children()) == earlier
        kernel(doubled)(3)
        assert len(set(psutil.Process().children()) - earlier) == 2
    assert set(psutil.Process().children()) <= earlier


def test_a_helper_works_until_its_parent_is_gone(tmp_path):
    with helpers.compiling_ahead(
        [partial(os.mkdir, tmp_path / "done"), partial(time.sleep, 60)], 1
    ):
        helpers.start()
        (helper,) = helpers._running
        while not (tmp_path / "done").exists():
            assert helper.poll() is None
            time.sleep(0.01)
        helper.stdin.close()
        assert helper.wait(30) == 0


@pytest.mark.stress
def test_helpers_compile_only_what_a_run_needs_and_change_no_byte(tmp_path, sample):
    kernels, models = [], []
    for threads in ("1", "4"):
        output, folder = tmp_path / threads, tmp_path / f"cache{threads}"
        command = [sys.executable, "-m", "somrpm_cli", "run", sample, "-o", output]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
        subprocess.run([*command, "--threads", threads], env=environment, check=True)
        kernels.append({file.name for file in folder.rglob("*.kernel")})
        models.append((output / "model.npz").read_bytes())
    assert kernels[0] == kernels[1] and models[0] == models[1]
