"""Compiling and launching the kernels, and copying to and from the card."""

from functools import cache
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.runtime import map_in_order
from somrpm_cli.simd import WIDE
from somrpm_cli.som.search.probe import FAR, SAFETY, SHARE, rounding

OnCard = Any  # a C-contiguous cupy.ndarray

THREADS = 128  # of a block
TILE = 2 * THREADS  # pixels that a block scores
PANEL = HEAD = 32  # neurons that it scores them against, a bit each in a word; and components
WHOLE_MARGIN = SHARE**2 * 1.1  # with no tail, only |y|^2 can be off, and by less than a tenth
PIECE_BYTES = 4 << 20
SOURCES = ("common.cu", "probe.cu", "score.cu", "settle.cu")


def source() -> str:
    constants = {
        "THREADS": THREADS, "TILE": TILE, "PANEL": PANEL, "HEAD": HEAD, "WIDE": WIDE,
        "FAR": FAR, "SAFETY": SAFETY, "SHARE": SHARE, "HEAD_ROUNDING": rounding(HEAD),
        "WHOLE_MARGIN": f"{WHOLE_MARGIN}f",
    }  # fmt: skip
    lines = [f"#define {name} {value}" for name, value in constants.items()]
    return "\n".join(lines + [Path(__file__).with_name(name).read_text() for name in SOURCES])


@cache
def _module() -> Any:
    return cupy.RawModule(code=source())


@cache
def kernel(name: str) -> Any:
    return _module().get_function(name)


def launch(name: str, blocks: int, *arguments: Any) -> None:
    """None goes as a null pointer, and a Python integer as `int`. Other scalars are NumPy's."""
    typed = tuple(
        np.intp(0) if each is None else np.int32(each) if isinstance(each, int) else each
        for each in arguments
    )
    kernel(name)((blocks,), (THREADS,), typed)


def parts(count: int, size: int) -> int:
    return -(-count // size)


def free_bytes() -> int:
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def upload(target: OnCard, pixels: Array, threads: int = 1) -> None:
    """Copy through page-locked pieces, which the bus takes faster than one core can fill them."""
    step = max(1, PIECE_BYTES // (4 * pixels.shape[1]))

    def copy(start: int) -> None:
        piece = pixels[start : start + step]
        locked = cupyx.empty_pinned(piece.shape, np.float32)
        locked[...] = piece
        target[start : start + len(piece)].set(locked)
        cupy.cuda.get_current_stream().synchronize()  # before the pool hands `locked` out again

    for _ in map_in_order(copy, range(0, len(pixels), step), threads if len(pixels) > step else 1):
        pass


def download(array: OnCard) -> Array:
    return array.get(out=cupyx.empty_pinned(array.shape, array.dtype))
