"""Compiling and launching the kernels, and copying to and from the GPU."""

from functools import cache
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np

from somrpm._runtime.simd import WIDE
from somrpm._runtime.threads import for_each
from somrpm._typing import Array

OnGpu = Any  # a C-contiguous cupy.ndarray

THREADS = 128  # of a block
WARP = 32
FRAGMENT_ROWS, FRAGMENT_BANDS = 16, 32  # what one tensor instruction takes
PANEL = 32  # neurons that a warp scores, a bit each in a word
WARP_PIXELS = 32  # and the pixels that it scores them for
TILE_WARPS = 2  # neighbors that share a panel
TENSOR_ARCHITECTURE = 800  # older GPUs lack the instruction, and multiply four bytes at a time
RESIDENT_BLOCKS = 3  # on a multiprocessor: the most that leave `score` its registers
PIECE_BYTES = 8 << 20
SOURCES = ("common.cu", "digits.cu", "score.cu", "refine.cu")


def source() -> str:
    constants = {
        "THREADS": THREADS, "FRAGMENT_ROWS": FRAGMENT_ROWS, "FRAGMENT_BANDS": FRAGMENT_BANDS,
        "PANEL": PANEL, "WARP_PIXELS": WARP_PIXELS, "TILE_WARPS": TILE_WARPS, "WIDE": WIDE,
        "TENSOR_ARCHITECTURE": TENSOR_ARCHITECTURE, "RESIDENT_BLOCKS": RESIDENT_BLOCKS,
    }  # fmt: skip
    lines = [f"#define {name} {value}" for name, value in constants.items()]
    return "\n".join(lines + [Path(__file__).with_name(name).read_text() for name in SOURCES])


@cache
def _module() -> Any:
    return cupy.RawModule(code=source())


@cache
def kernel(name: str) -> Any:
    return _module().get_function(name)


def launch(name: str, threads: int, *arguments: Any) -> None:
    """Start a kernel on this many threads.

    None goes as a null pointer, and a Python integer as `int`. Other scalars are NumPy's.
    """
    typed = tuple(
        np.intp(0) if each is None else np.int32(each) if isinstance(each, int) else each
        for each in arguments
    )
    kernel(name)((parts(threads, THREADS),), (THREADS,), typed)


def parts(count: int, size: int) -> int:
    return -(-count // size)


def free_bytes() -> int:
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def upload(target: OnGpu, pixels: Array) -> None:
    """Copy through page-locked pieces, which the bus takes faster than one core can fill them."""
    step = max(1, PIECE_BYTES // (4 * pixels.shape[1]))

    def copy(start: int) -> None:
        piece = pixels[start : start + step]
        locked = cupyx.empty_pinned(piece.shape, np.float32)
        locked[...] = piece
        target[start : start + len(piece)].set(locked)
        cupy.cuda.get_current_stream().record().synchronize()  # before `locked` is used again

    for_each(copy, range(0, len(pixels), step))
