"""Compile kernels with numba, into a cache that many jobs can share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import overload


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, with an index for each signature and processor, and a wider source stamp.

    With one index, two jobs that compile different signatures at once can pick the same data file.
    And numba watches only a kernel's own file, while ours use code from the whole package.
    """

    def _file_for(self, signature: Any, codegen: Any) -> Any:
        variant = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()
        name = f"{self._impl.filename_base}.{variant[:16]}"
        return IndexDataCacheFile(self._cache_path, name, _source_digest())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._cache_file = self._file_for(sig, target_context.codegen())
        # numba would load all of its compiler here, though cached code needs only the runtime.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # a file that is empty or cut short fails to unpickle in many ways
            with suppress(OSError):
                self._cache_file.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        self._cache_file = self._file_for(sig, data.codegen)
        # A full disk, or a damaged index that cannot be replaced, only costs another compilation.
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(sig, data)


def _compile[F: Callable[..., Any]](function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy", **options)(
        function
    )
    with suppress(RuntimeError):  # no cache folder is writable
        dispatcher._cache = _SharedCache(function)
    return cast(F, dispatcher)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile with strict IEEE arithmetic. The kernel releases the GIL."""
    return _compile(function)


def summing_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but sums may be reordered into vectors. NaN and infinity stay valid."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def bare_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for code that allocates nothing: threads then share no reference counts."""
    return _compile(function, _nrt=False)


# Parts are inlined, because a call passes seven words for each array, and they take dozens.
_PART_OPTIONS = {
    "forceinline": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel_part[F: Callable[..., Any]](function: F) -> F:
    """Compile a piece of bare kernels. Python cannot call it, which saves compiling a wrapper."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_PART_OPTIONS)(function))


def method_of_first(name: str) -> Callable[..., Any]:
    """Return a kernel part that calls the method `name` of its first argument, a NamedTuple."""

    def call(owner: Any, *arguments: Any) -> Any:
        return getattr(owner, name)(*arguments)

    overload(call, jit_options=_PART_OPTIONS, strict=False)(
        lambda owner, *arguments: getattr(owner.instance_class, name)
    )
    return call
