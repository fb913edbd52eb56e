"""--device cuda through the real command."""

import sys

import cupy_on_cpu
import numpy as np
import pytest
from any_gpu import cuda_fixture, emulated_only, leave_room_for  # noqa: F401

SMALL = ["--set", "som.size=6", "--set", "som.epochs=6", "--threads", "2"]
BARE = ["--set", "output.report=false", "--set", "output.figures=false"]
GPU = ["--device", "cuda"]


@pytest.fixture
def cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("somrpm.engine.scene.BLOCK_VALUES", 20_000)
    random = np.random.default_rng(0)
    values = random.random((30, 40, 4)) @ random.random((4, 100)) + random.random((30, 40, 100)) / 9
    values[:7] = np.nan  # a block with no pixel
    np.save("cube.npy", values.astype(np.float32))
    return "cube.npy"


def test_train_and_apply(somrpm, cuda, cube, tmp_path, monkeypatch):
    assert somrpm("train", cube, "-o", "cpu.npz", *SMALL).exit_code == 0
    assert somrpm("apply", "cpu.npz", cube, "-o", "cpu", *BARE).exit_code == 0
    monkeypatch.setattr("somrpm.som.search.bmu.BmuSearch.find", None)
    monkeypatch.setattr("somrpm.engine.dataset.LocalPixels", None)
    assert somrpm("run", cube, "-o", "run", *SMALL, *BARE, *GPU).exit_code == 0
    weights = [np.load(name)["weights"] for name in ("run/model.npz", "cpu.npz")]
    np.testing.assert_allclose(*weights, rtol=1e-10)

    assert somrpm("apply", "cpu.npz", cube, "-o", "gpu", *BARE, *GPU).exit_code == 0
    for name in ("similarity.png", "bmu.tif", "distance.tif", "neurons.csv"):
        assert (tmp_path / "gpu" / name).read_bytes() == (tmp_path / "cpu" / name).read_bytes()

    leave_room_for(cuda, monkeypatch, 100_000)
    result = somrpm("run", cube, "-o", "streamed", *SMALL, *BARE, *GPU)
    assert result.exit_code == 0 and "are streamed" in result.stderr
    assert (tmp_path / "streamed/model.npz").read_bytes() == (
        tmp_path / "run/model.npz"
    ).read_bytes()


@emulated_only
@pytest.mark.parametrize("command", ["run", "train", "apply", "sweep"])
def test_the_limit_counts_what_the_libraries_took(somrpm, cuda, cube, monkeypatch, command):
    assert somrpm("train", cube, "-o", "cpu.npz", *SMALL).exit_code == 0
    arguments = {
        "run": (cube, "-o", "out", *SMALL, *BARE),
        "train": (cube, "-o", "out.npz", *SMALL),
        "apply": ("cpu.npz", cube, "-o", "out", *BARE),
        "sweep": (cube, "-o", "out", *SMALL, "--vary", "seed=1,2"),
    }[command]
    assert somrpm(command, *arguments, *GPU, "--memory", "500M").exit_code == 0

    taken = []

    def load_libraries():
        taken.append(np.ones(300 << 20, np.uint8))
        return True

    monkeypatch.setattr("somrpm.engine.cuda.searches_rightly", load_libraries)
    result = somrpm(command, *arguments, *GPU, "--memory", "500M")
    assert result.exit_code == 4 and "500M of memory is too little" in result.stderr


def test_without_cupy(somrpm, cube, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "somrpm.engine.cuda", raising=False)
    result = somrpm("train", cube, "-o", "model.npz", *GPU)
    assert result.exit_code == 4 and "somrpm[cuda]" in result.stderr
    assert not (tmp_path / "model.npz").exists()


@emulated_only
@pytest.mark.parametrize(
    ("broken", "error", "said"),
    [
        ("cupy.cuda.runtime.memGetInfo", RuntimeError("cudaErrorNoDevice"), "no usable GPU"),
        ("somrpm.som.cuda.device.kernel", OSError("libnvrtc.so.12"), "CUDA toolkit"),
        ("cupy.empty_pinned", cupy_on_cpu.cuda.memory.OutOfMemoryError(), "GPU is out of memory"),
    ],
)
def test_a_gpu_that_fails(somrpm, cuda, cube, tmp_path, monkeypatch, broken, error, said):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(broken, fail)
    result = somrpm("train", cube, "-o", "model.npz", *GPU)
    assert result.exit_code == 4 and said in result.stderr and str(error) in result.stderr
    assert not (tmp_path / "model.npz").exists()


def test_a_gpu_that_multiplies_wrongly(somrpm, cuda, cube, monkeypatch):
    swapped = cuda.device.source().replace("lower = row / 8", "lower = 1 - row / 8")
    module = cuda.device.cupy.RawModule(code=swapped)
    monkeypatch.setattr(cuda.device, "kernel", module.get_function)
    result = somrpm("train", cube, "-o", "model.npz", *GPU)
    assert result.exit_code == 4 and "wrong neurons" in result.stderr
