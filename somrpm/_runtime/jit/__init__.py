"""Kernels: functions that numba compiles at their first call, and that release the GIL.

A kernel takes arrays, numbers, None and tuples of these, by position, and defines no inner
functions. An array that it returns arrives as a copy. Its machine code is cached, and runs without
numba, whose import and loader would take a seventh of a default run.
"""

import threading
from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, cast

from somrpm._runtime.jit import cache, helpers, machine
from somrpm._runtime.jit.signature import Options, TupleKind, describe

_RECENT = 4


class _Callee:
    """Something that kernels can call. numba asks for its type only when it compiles one."""

    def __init__(self, define: Callable[[Any], Any]) -> None:
        self._define = define

    @cached_property
    def _numba_type_(self) -> Any:
        from somrpm._runtime.jit import compiler

        return self._define(compiler)


class _Kernel(_Callee):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(lambda compiler: compiler.function_type(lambda _: function, options))
        update_wrapper(self, function)
        self._function, self._options, self._lock = function, options, threading.Lock()
        self._entries: dict[TupleKind, machine.Entry] = {}
        self._recent: tuple[tuple[machine.Entry, tuple[Any, ...]], ...] = ()

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def __call__(self, *arguments: Any) -> Any:
        # The machine code checks the arguments' types, far faster than `describe` could.
        for entry, classes in self._recent:
            if (result := entry(classes, arguments)) is not classes:
                return result
        signature, classes = describe(arguments)
        entry = self._entries.get(signature) or self._load(signature)
        self._recent = ((entry, classes), *self._recent[: _RECENT - 1])
        return entry(classes, arguments)

    def _load(self, signature: TupleKind) -> machine.Entry:
        with self._lock:
            if signature not in self._entries:
                slot = cache.Slot(self._function, self._options, signature)
                code = slot.read() or self._compile(signature, slot)
                self._entries[signature] = machine.load(code, slot.name)
            return self._entries[signature]

    def _compile(self, signature: TupleKind, slot: cache.Slot) -> bytes:
        with slot.claim() as shared:
            if code := slot.read():  # another process held the claim
                return code
            if shared:
                helpers.start()
            from somrpm._runtime.jit.compiler import compile_kernel

            slot.write(code := compile_kernel(self._function, self._options, signature, slot.name))
            return code


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile with strict IEEE arithmetic."""
    return cast(F, _Kernel(function, Options()))


def summing_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but sums may be reordered into vectors. NaN and infinity stay valid."""
    return cast(F, _Kernel(function, Options(reorders=True)))


def bare_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for code that allocates nothing. It compiles faster."""
    return cast(F, _Kernel(function, Options(allocates=False)))


def compact_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `bare_kernel`, but no loop is unrolled. With many loops, that takes long to compile."""
    return cast(F, _Kernel(function, Options(allocates=False, unrolls=False)))


def kernel_part[F: Callable[..., Any]](function: F) -> F:
    """Compile a piece of kernels, with their arithmetic. It allocates nothing."""
    return bare_kernel(function)


def method_of_first(name: str) -> Callable[..., Any]:
    """Return a kernel part that calls the method `name` of its first argument, a NamedTuple."""

    def method(given: Any) -> Any:
        return getattr(given[0].instance_class, name)

    options = Options(allocates=False)
    return cast(Any, _Callee(lambda compiler: compiler.function_type(method, options)))


def operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a kernel part of a function that emits LLVM code. The types are LLVM's.

    A parameter of None takes any type, and a result of None has that of the first. An array
    arrives as a pointer to its first element.
    """
    return lambda emit: _Callee(lambda compiler: compiler.operation_type(emit, result, parameters))
