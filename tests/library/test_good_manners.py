"""The library leaves its caller's process as it was, and its documented examples run."""

import doctest
import multiprocessing
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import cubes
import numpy as np
import pytest
import tifffile
from threadpoolctl import threadpool_info

from somrpm import SOMRPM

ROOT = Path(__file__).parents[2]
STATE = """
import gc, logging, os, signal, sys, threading, warnings
import numpy as np

def state():
    loggers = map(logging.getLogger, (None, "somrpm"))
    return (
        list(warnings.filters), warnings.showwarning, np.geterr(), np.random.get_state()[1].sum(),
        [(log.level, list(log.handlers), log.propagate) for log in loggers],
        [signal.getsignal(number) for number in signal.valid_signals()],
        gc.get_threshold(), threading.active_count(), os.environ.get("OPENBLAS_NUM_THREADS"),
    )

before = state()
import somrpm
assert state() == before and "numba" not in sys.modules
model = somrpm.SOMRPM(size=4, epochs=2, threads=2).fit(sys.argv[1])
model.transform(somrpm.open_cube(sys.argv[1]))
somrpm.open_cube(sys.argv[1]).read(0, 1)
model.save("model.npz"), somrpm.load("model.npz")
assert "sklearn" not in sys.modules
somrpm.SVMDICA().fit(np.random.default_rng(0).random((30, 5)), np.arange(30) % 2)
assert state() == before
"""


def test_importing_and_calling_change_no_global_state(tmp_path):
    tifffile.imwrite(
        tmp_path / "cube.tif", cubes.materials(), photometric="minisblack", planarconfig="contig",
        compression="zlib",
    )  # fmt: skip
    command = [sys.executable, "-c", STATE, "cube.tif"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def weights(seed):
    return SOMRPM(size=6, epochs=8, threads=2).fit(cubes.materials(seed=seed)).weights_


def test_fits_on_several_threads_give_their_own_results_and_restore_blas():
    alone, before = list(map(weights, range(4))), (threadpool_info(), list(warnings.filters))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(weights, range(4))), alone)
    assert (threadpool_info(), warnings.filters) == before


@pytest.mark.posix
def test_a_forked_process_can_fit_too():
    expected = weights(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(weights, [0]).get(60), expected)


@pytest.mark.parametrize("name", ["", ".estimator", ".io.readers", ".reduction.estimator"])
def test_the_examples_in_docstrings(name):
    failed, attempted = doctest.testmod(import_module(f"somrpm{name}"))
    assert attempted and not failed


@pytest.mark.posix
def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)
    page = re.sub(r"^```.*", "", (ROOT / "docs/python.md").read_text(), flags=re.MULTILINE)
    examples = doctest.DocTestParser().get_doctest(page, {}, "python.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


@pytest.mark.stress
@pytest.mark.parametrize("preset", ["published", "default"])
def test_a_memmap_larger_than_the_memory_limit(tmp_path, preset):
    script = (
        "import sys, numpy, somrpm; cube = numpy.load(sys.argv[1], 'r');"
        "model = somrpm.SOMRPM(epochs=10, memory='500M', config=sys.argv[2]).fit(cube);"
        "assert model.transform(cube)[..., 3].all()"
    )
    path = cubes.large(tmp_path, 2)
    assert cubes.peak_memory([sys.executable, "-c", script, path, preset]) < 500 << 20
    path.unlink()
