"""A strict stand-in for the part of CuPy that somrpm uses, which runs the real kernels on the CPU.

Like CuPy, it never mixes host and GPU arrays. Unlike a GPU, it checks each kernel argument
against its C type, fills new memory with rubbish, and ends each array at an unreadable page.
"""

import ctypes
import math
import mmap
import re
import subprocess
import tempfile
import threading
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

C_TYPES = {
    "float": "f4", "double": "f8", "int": "i4", "long long": "i8", "u64": "u8",
    "unsigned short": "u2", "PanelBounds": "u1", "Fragment": "i1", "RowScale": "f4",
    "Query": "i4",
}  # fmt: skip
COMPILE = "g++ -std=c++17 -O2 -march=native -ffp-contract=fast -U_FORTIFY_SOURCE -shared -fPIC"

counts = Counter()  # of launches by kernel, and of waits for the GPU
gpu = SimpleNamespace(free=80 << 30)
_one_at_a_time = threading.Lock()


def _inside(value):
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if isinstance(value, ndarray) else value


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self._values = values = np.asarray(values)
        self.shape, self.dtype = values.shape, values.dtype

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs):
        assert method == "__call__"
        return ndarray(ufunc(*map(_inside, inputs)))

    def __array_function__(self, function, types, arguments, options):
        if function.__name__ == "asarray":
            return asarray(*arguments, **options)
        assert function in (np.where, np.empty_like)
        return ndarray(function(*map(_inside, arguments)))

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        counts["wait"] += 1
        return bool(self._values)

    def __getitem__(self, index):
        return ndarray(self._values[index])

    def __setitem__(self, index, value):
        self._values[index] = _inside(value)

    def reshape(self, *shape):
        return ndarray(self._values.reshape(*shape))

    def get(self, out=None, blocking=True):
        counts["wait"] += blocking
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._values
        return out

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        assert self._values.flags.c_contiguous
        self._values[...] = values


def empty(shape, dtype=float):
    size, page = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, (size // page + 2) * page), np.uint8)
    pages[:] = 0xA5
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[-page:].ctypes.data), page, 0)
    return ndarray(pages[-page - size : -page].view(dtype).reshape(shape))


def full(shape, fill_value, dtype):
    array = empty(shape, dtype)
    array._values[...] = fill_value
    return array


def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return ndarray(np.asarray(a._values, dtype, order))
    if a.flags.c_contiguous or order == "C":
        return full(a.shape, a, dtype or a.dtype)
    return ndarray(np.array(a, dtype))  # CuPy keeps another order too, which no kernel takes


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def empty_pinned(shape, dtype):
    return np.empty(shape, dtype)


def _argument(value, parameter):
    kind, pointer = re.fullmatch(r"(?:const )?(.+?)(\*?) \w+", parameter.strip()).groups()
    if pointer and isinstance(value, ndarray):
        assert value.dtype == C_TYPES[kind] and value._values.flags.c_contiguous, parameter
        return np.array(value._values.ctypes.data)
    assert isinstance(value, np.generic), parameter
    assert (value.dtype, value) == (np.intp, 0) if pointer else value.dtype == C_TYPES[kind], (
        parameter
    )
    return np.array(value)


@cache
def _compiled(code):
    kernels = dict(
        re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(([^)]*)", code)
    )
    for name in kernels:
        code += f"""extern "C" int launch_{name}(int blocks, int threads, void** arguments) {{
            return fibres::launch({name}, blocks, threads, arguments); }}"""
    with tempfile.TemporaryDirectory() as folder:
        header, library = Path(__file__).with_name("cuda_on_cpu.h"), f"{folder}/kernels.so"
        command = [*COMPILE.split(), "-include", header, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=code, text=True, check=True)
        return ctypes.CDLL(library), kernels


class RawModule:
    def __init__(self, *, code):
        self._library, self._kernels = _compiled(code)

    def get_function(self, name):
        def launch(grid, block, arguments):
            assert 0 < grid[0] < 2**31
            pairs = zip(
                arguments, self._kernels[name].replace(" __restrict__", "").split(","), strict=True
            )
            values = [_argument(*pair) for pair in pairs]
            places = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with _one_at_a_time:
                counts[name] += 1
                assert self._library[f"launch_{name}"](*grid, *block, places), "deadlock"

        return launch


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


_event = SimpleNamespace(synchronize=lambda: counts.update(["event"]))
cuda = SimpleNamespace(
    runtime=SimpleNamespace(memGetInfo=lambda: (gpu.free, gpu.free)),
    memory=SimpleNamespace(OutOfMemoryError=type("OutOfMemoryError", (MemoryError,), {})),
    compiler=SimpleNamespace(CompileException=type("CompileException", (Exception,), {})),
    get_current_stream=lambda: SimpleNamespace(record=lambda: _event),
)
