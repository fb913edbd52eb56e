"""The real GPU where there is one, and else the same kernels on the CPU."""

import shutil
import sys
from importlib import import_module
from types import SimpleNamespace

import cupy_on_cpu
import pytest


def has_gpu():
    try:
        return import_module("cupy").cuda.runtime.getDeviceCount() > 0
    except ImportError, RuntimeError:
        return False


HAS_GPU = has_gpu()
emulated_only = pytest.mark.skipif(HAS_GPU, reason="looks inside the stand-in for CuPy")


@pytest.fixture(name="cuda")
def cuda_fixture(monkeypatch):
    if not HAS_GPU:
        if not (sys.platform == "linux" and shutil.which("g++")):
            pytest.skip("no CUDA GPU, and no g++ on Linux to run the kernels without one")
        for name in ("cupy", "cupyx"):
            monkeypatch.setitem(sys.modules, name, cupy_on_cpu)
        cupy_on_cpu.counts.clear()
    names = ("device", "search", "pixels")
    return SimpleNamespace(**{name: import_module(f"somrpm.som.cuda.{name}") for name in names})


def leave_room_for(cuda, monkeypatch, pixel_bytes):
    """Shrink the GPU, the parts that are streamed, and the spans that are searched at once."""
    monkeypatch.setattr(cuda.search, "WORK_BYTES", 20_000)
    monkeypatch.setattr(cuda.device, "PIECE_BYTES", 10_000)
    for name, value in {"WORK_BYTES": 0, "STREAM_BYTES": 50_000, "WEIGHT_COPIES": 0}.items():
        monkeypatch.setattr(cuda.pixels, name, value)
    monkeypatch.setattr(cuda.pixels, "free_bytes", lambda: 110_000 + pixel_bytes)
