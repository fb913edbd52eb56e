"""The processor that kernels are compiled for, and loading their machine code."""

import builtins
import ctypes
import os
import re
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

# It takes the classes that `describe` gave and the arguments, and returns those classes unless
# the arguments fit them.
type Entry = Callable[[tuple[Any, ...], tuple[Any, ...]], Any]

_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)
_lock = threading.Lock()
_C_MATH = re.compile(
    "(a?(sin|cos|tan)h?|atan2|exp(m1)?|log(10|1p)?|pow|sqrt|fabs|fmod|ceil|floor|round|trunc)f?"
)


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot ask on some ARM systems
        return ""


TRIPLE = llvm.get_process_triple()
CPU = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "" if CPU == "generic" else _host_features())
NUMBA_FOLDER = Path(find_spec("numba").origin).parent  # type: ignore[union-attr, arg-type]


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(CPU, FEATURES, 3, relocation, "jitdefault", jit=True)


def _extension(name: str) -> Any:
    """Import one of numba's C libraries, but not numba."""
    if name in sys.modules:
        return sys.modules[name]
    spec: Any = PathFinder.find_spec(name, [str(NUMBA_FOLDER.joinpath(*name.split(".")[1:-1]))])
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(name, None)  # or a later import would not bind it to its package
    return module


def _runtime_symbols() -> dict[str, int]:
    """Return what numba's code may refer to, by the names that numba gives them."""
    allocator = _extension("numba.core.runtime._nrt_python")
    allocator.memsys_use_cpython_allocator()
    symbols = {"_Py_NoneStruct": id(None)}
    for name, value in vars(builtins).items():
        if isinstance(value, type) and issubclass(value, BaseException):
            symbols[f"PyExc_{name}"] = id(value)
    for name, address in allocator.c_helpers.items():
        symbols[name if name.startswith("_") else f"NRT_{name}"] = address
    for name, address in _extension("numba._helperlib").c_helpers.items():
        symbols[f"numba_{name}"] = address
        if _C_MATH.fullmatch(name):  # on Windows, a process may hold several C libraries
            symbols[name] = address
    return symbols


@cache
def _engine() -> Any:
    for name, address in _runtime_symbols().items():
        llvm.add_symbol(name, address)
    empty = llvm.parse_assembly("")
    empty.triple = TRIPLE
    return llvm.create_mcjit_compiler(empty, target_machine())


def load(code: bytes, name: str) -> Entry:
    """Link an object file into this process, and return its function `name`."""
    with _lock:
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        return _ENTRY(_engine().get_function_address(name))
