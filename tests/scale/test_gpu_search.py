"""The GPU against a float64 oracle. On a bare GPU node: pytest --noconftest THIS_FILE"""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import cupy_on_cpu
import numpy as np
import pytest
from any_gpu import HAS_GPU, cuda_fixture, emulated_only, leave_room_for  # noqa: F401

from somrpm._runtime.threads import map_in_order, use_threads
from somrpm.som.batch import train_batch
from somrpm.som.grid import Grid
from somrpm.som.quality import CurveSample
from somrpm.som.search.accumulator import scales_for, units_of
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.planner import Planner

KINDS = "smooth noise counts ties duplicates offset tiny subnormal huge hot".split()  # noqa: SIM905


def squared_distances(pixels, weights):
    """Summed as the search defines it: in sixteen lanes, folded in halves, and then the rest."""
    squares = (pixels[:, None].astype(float) - weights) ** 2
    whole, lanes = pixels.shape[1] // 16 * 16, np.zeros((*squares.shape[:2], 16))
    for start in range(0, whole, 16):
        lanes += squares[..., start : start + 16]
    for half in (8, 4, 2, 1):
        lanes = lanes[..., :half] + lanes[..., half:]
    return sum(np.moveaxis(squares[..., whole:], 2, 0), lanes[..., 0])


def oracle_totals(pixels, weights, scales):
    totals = np.zeros((len(weights) + 1, len(scales) + 1), np.int64)
    amounts = np.column_stack([pixels * scales, np.ones(len(pixels))]).astype(np.int64)
    np.add.at(totals, squared_distances(pixels, weights).argmin(axis=1), amounts)
    return totals


def scene(kind, count, bands, neurons):
    random = np.random.default_rng([KINDS.index(kind), count, bands])
    pixels = random.random((count, 5)) @ random.random((5, bands))
    pixels += random.normal(0, 10 if kind == "noise" else 0.01, pixels.shape)
    if kind == "counts":
        pixels = random.poisson(np.abs(pixels) / 10)
    factor = {"tiny": 1e-30, "subnormal": 1e-41, "huge": 3e37}.get(kind, 1.0)
    pixels = (pixels * factor + 1e5 * (kind == "offset")).astype(np.float32)
    weights = pixels[random.integers(count, size=(neurons, 3))].mean(axis=1, dtype=float)
    pairs = random.integers(neurons, size=(2, count))
    if kind == "ties":  # halfway between two neurons, of which some differ in the last digits only
        weights[1::2] = weights[: neurons - 1 : 2] * (1 + random.normal(0, 1e-15, bands))
        pixels = weights[pairs].mean(axis=0).astype(np.float32)
    if kind == "duplicates":
        weights = pixels[random.integers(min(count, 7), size=neurons)].astype(float)
    if kind == "hot":
        pixels[::50, 0], pixels[1::50], weights[-1, 0] = 1e12, -3e38, 1e12
    return pixels, weights


def on_gpu(cuda, pixels, neurons, threads=1):
    scales = scales_for(len(pixels), np.abs(pixels).max(axis=0))
    store = cuda.pixels.Store(len(pixels) + 9, pixels.shape[1], neurons, np.empty)
    with use_threads(threads):
        list(map_in_order(store.add, np.split(pixels, [0, 1, len(pixels) // 3])))
    return cuda.pixels.GpuPixels(store, scales, neurons), scales, store


def settings(size, epochs, neighborhood="gaussian", topology="hexagonal", sigma=0.2):
    return SimpleNamespace(
        size=size, epochs=epochs, neighborhood=neighborhood, topology=topology,
        sigma_max=sigma, sigma_min=sigma / 4, sigma_decay="cosine",
    )  # fmt: skip


@pytest.mark.stress
@pytest.mark.skipif(not HAS_GPU, reason="no CUDA GPU: the other tests run the kernels on the CPU")
@pytest.mark.parametrize("kind", ["smooth", "counts"])
def test_a_full_gpu_gives_the_neurons_of_the_cpu(cuda, kind):
    pixels, weights = scene(kind, 200_000, 200, 400)
    held, scales, _ = on_gpu(cuda, pixels, 400, threads=4)
    amounts = np.column_stack([pixels * scales, np.ones(len(pixels))]).astype(np.int64)
    for trained in train_batch(held, weights, settings(20, 6)):
        best = BmuSearch(trained.get(), Planner(pixels), len(pixels)).find(pixels).bmu
        expected = [amounts[best == neuron].sum(axis=0) for neuron in range(400)]
        np.testing.assert_array_equal(held.totals(trained).get()[:-1], expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1, 4), (257, 7, 33), (300, 48, 64), (130, 203, 100)])
def test_matches_are_exact(cuda, kind, shape):
    pixels, weights = scene(kind, *shape)
    found = cuda.search.GpuSearch(weights).find(pixels)
    squares = squared_distances(pixels, weights)
    np.testing.assert_array_equal(found[:2], np.argsort(squares, axis=1, kind="stable")[:, :2].T)
    np.testing.assert_array_equal(found.distance, np.sqrt(squares.min(axis=1)))
    np.testing.assert_array_equal(
        found, BmuSearch(weights, Planner(pixels), len(pixels)).find(pixels)
    )


def test_a_block_without_pixels(cuda):
    found = cuda.search.GpuSearch(np.eye(4)).find(np.empty((0, 4), np.float32))
    assert [len(part) for part in found] == [0, 0, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["resident", "streamed", "no room"])
def test_sums_are_exact_as_the_weights_move(cuda, monkeypatch, kind, way):
    pixels, weights = scene(kind, 400, 100, 40)
    if way != "resident":
        leave_room_for(cuda, monkeypatch, 70_000 * (way == "streamed"))
    held, scales, store = on_gpu(cuda, pixels, 40, threads=2)
    assert (0 < len(store.resident) < 400, not len(store.resident)) == (
        way == "streamed", way == "no room",
    )  # fmt: skip
    others = np.roll(weights, 1, axis=1)
    for moved in (weights[::-1], others, weights, others):
        expected = oracle_totals(pixels, moved, scales)
        np.testing.assert_array_equal(held.totals(moved).get(), expected)


@pytest.mark.parametrize("kind", ["smooth", "noise", "offset", "tiny", "huge"])
def test_the_bounds_decide_nearly_all_pixels(cuda, kind):
    pixels, weights = scene(kind, 1000, 100, 64)
    cupy, search = cuda.search.cupy, cuda.search.Search(weights, 64)
    search.set_weights(weights)
    best = squared_distances(pixels, weights).argmin(axis=1).astype(np.uint16)
    *_, cases = search.shortlist(search.digits(cupy.asarray(pixels)), cupy.asarray(best))
    assert cases.get()[0] < 50


@pytest.mark.parametrize("rounded", ["pixel", "neurons"])
@pytest.mark.parametrize("bands", [33, 200])
def test_roundings_that_all_favour_the_wrong_neuron(cuda, monkeypatch, rounded, bands):
    """Steps are 1. Every value loses nearly half a step, and the right neuron wins by a hair."""
    monkeypatch.setattr(cuda.search, "_frame", lambda points: (np.zeros(bands), 1.0))
    top, signs = 32639, np.random.default_rng(bands).choice([-1.0, 1.0], bands - 2)
    if rounded == "pixel":
        pixel, neuron = 0.499 * signs, 3000 * signs
    else:
        pixel, neuron = 3000 * signs, 0.499 * signs
    pixel = np.r_[top, 100, pixel].astype(np.float32)
    lead = 4 * pixel[2:] @ neuron  # which the digits do not see
    # The second band gives all but a thousandth of that lead back, in whole steps.
    back = np.floor(np.sqrt(0.999 * lead))
    weights = np.array([np.r_[top, 100, -neuron], np.r_[top, 100 - back, neuron]])
    assert squared_distances(pixel[None], weights).argmin() == 1
    held = on_gpu(cuda, np.tile(pixel, (3, 1)), 2)[0]
    assert held.totals(weights).get()[:, -1].tolist() == [0, 3, 0]


@pytest.mark.parametrize("bands", [65_536, 140_000])
def test_the_digits_of_many_bands_do_not_overflow(cuda, monkeypatch, bands):
    monkeypatch.setattr(cuda.search, "_frame", lambda points: (np.zeros(bands), 1.0))
    weights = np.outer([-1, 1, 0.5], np.full(bands, 32639.0))
    found = cuda.search.GpuSearch(weights).find(weights.astype(np.float32))
    assert (found.bmu.tolist(), found.second.tolist()) == ([0, 1, 2], [2, 2, 1])


@pytest.mark.parametrize(
    "config",
    [
        settings(6, 5),
        settings(5, 3, "triangle", "square"),
        settings(8, 2, sigma=0.001),  # leaves neurons that no pixel reaches
        settings(34, 2),
        settings(33, 2, topology="square"),
        settings(34, 2, "triangle"),
    ],
)
def test_the_batch_loop_runs_on_the_gpu(cuda, config):
    pixels, start = scene("smooth", 100, 9, config.size**2)
    held, scales, _ = on_gpu(cuda, pixels, len(start))
    oracle = SimpleNamespace(
        sums=lambda w: oracle_totals(pixels, w, scales)[:-1] * units_of(scales)
    )
    grid, epochs = Grid.of(config), list(train_batch(held, start, config))
    curves = cuda.search.GpuCurveSample(pixels, grid, 0)
    for done, weights in enumerate(epochs):
        before = epochs[done - 1].get() if done else start
        expected = next(train_batch(oracle, before, config, done))
        np.testing.assert_allclose(weights.get(), expected, rtol=1e-9)
        on_host = CurveSample(pixels, grid, 0).measure(weights.get())
        assert curves.measure(weights) == on_host
    *_, again = train_batch(on_gpu(cuda, pixels, len(start))[0], start, config)
    assert again.get().tobytes() == epochs[-1].get().tobytes()


def test_the_benchmark_trains_and_checks(cuda, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark, (pixels, _) = import_module("gpu"), scene("smooth", 300, 20, 16)
    weights, held = benchmark.train(pixels, 4, 3)
    benchmark.check(pixels, weights, held)
    assert weights.shape == (16, 20)


@pytest.mark.parametrize(
    ("leads", "missed"), [([3.1] * 6 + [1.1], False), ([2.9] * 7, True), ([9] * 6 + [0.9], True)]
)
def test_the_benchmark_fails_below_its_targets(monkeypatch, leads, missed):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setattr("harness.misses", misses := [])
    import_module("gpu").judge(leads)
    assert bool(misses) == missed


@emulated_only
def test_an_epoch_takes_four_launches_and_never_waits(cuda):
    pixels, start = scene("smooth", 300, 100, 36)
    for epoch, _ in enumerate(train_batch(on_gpu(cuda, pixels, 36)[0], start, settings(6, 6))):
        if epoch == 4:
            cupy_on_cpu.counts.clear()
    assert cupy_on_cpu.counts == dict.fromkeys(
        ["digitize_neurons", "score", "shortlist", "move_changed"], 1
    )


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_the_kernels_compile_into_registers(cuda, tmp_path, architecture):
    (tmp_path / "all.cu").write_text(cuda.device.source())
    options = f"-cubin -arch={architecture} -ftz=true -Werror all-warnings -Xptxas -v all.cu"
    result = subprocess.run(
        ["nvcc", *options.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert re.findall(r"(\d+) bytes stack frame", result.stderr) == ["0"] * 6


def test_the_search_and_the_loop_import_on_a_bare_node():
    script = """
import sys
import cupy_on_cpu

sys.modules.update(cupy=cupy_on_cpu, cupyx=cupy_on_cpu)
allowed = {"numpy", "numba", "llvmlite", "scipy", "somrpm", "gpu", "harness", "scenes"}
allowed |= {*sys.stdlib_module_names}

class Bare:
    def find_spec(name, *rest):
        if name.partition(".")[0] not in allowed and not name.startswith("_"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Bare)
sys.path[:0] = sys.argv[1:]
import gpu
from somrpm.som import batch, init, online
from somrpm.som.cuda import pixels, search
"""
    here = Path(__file__).parent
    folders = here.parents[1], here.parents[1] / "benchmarks"
    subprocess.run([sys.executable, "-c", script, *folders], cwd=here, check=True)
