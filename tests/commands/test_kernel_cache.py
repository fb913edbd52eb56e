"""The cache of compiled kernels, tried on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import somrpm

KERNEL = """
from somrpm._runtime.jit import kernel
from somrpm.rpm.constant import VALUE

@kernel
def value():
    return VALUE
"""
CALL = "from somrpm.color.trial import value; print(value(), len(value.stats.cache_hits))"


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "somrpm"
    shutil.copytree(Path(somrpm.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    (copy / "color/trial.py").write_text(KERNEL)
    (copy / "rpm/constant.py").write_text("VALUE = 1")
    return copy


def value_and_cache_hits(package):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", CALL]
    printed = subprocess.check_output(command, cwd=package.parent, env=environment)
    return [int(word) for word in printed.split()]


def test_a_change_in_another_folder_compiles_a_kernel_again(package):
    assert [value_and_cache_hits(package) for _ in range(2)] == [[1, 0], [1, 1]]
    (package / "rpm/constant.py").write_text("VALUE = 2")
    assert value_and_cache_hits(package) == [2, 0]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [pytest.param(0, marks=pytest.mark.stress), 0.5])
def test_an_empty_or_cut_cache_file_is_replaced(package, suffix, share):
    value_and_cache_hits(package)
    (file,) = package.parent.glob(f"cache/*/*.{suffix}")
    os.truncate(file, int(share * file.stat().st_size))
    assert [value_and_cache_hits(package) for _ in range(2)] == [[1, 0], [1, 1]]
