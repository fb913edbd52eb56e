"""From a kernel's Python to machine code. numba translates it, and LLVM optimizes it.

numba's own driver would optimize every part, and make machine code of it, again in each function
that calls it. Here the parts stay as they were translated until the whole kernel is put together.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin, models, register_model, type_callable

from somrpm._runtime.jit import machine
from somrpm._runtime.jit.shortcuts import Pipeline, shortcuts
from somrpm._runtime.jit.signature import ArrayKind, Kind, Options, TupleKind
from somrpm._runtime.jit.wrapper import Wrapper

type Types = tuple[Any, ...]  # numba's


def compile_kernel(
    function: Callable[..., Any], options: Options, signature: TupleKind, name: str
) -> bytes:
    """Return an object file whose function `name` is the kernel's `machine.Entry`."""
    with global_compiler_lock, shortcuts():
        translated = _translate(function, options, tuple(map(_numba_type, signature.items)))
        wrapper = Wrapper(translated.target_context, translated, name)
        module = llvm.parse_assembly(str(wrapper.module))
        for library in dict.fromkeys(_with_callees(translated.library)):
            module.link_in(library._get_module_for_linking(), preserve=True)
        for each in (*module.functions, *module.global_variables):
            if not each.is_declaration and each.name != name:
                each.linkage = "internal"
        module.verify()
        target = machine.target_machine()
        _optimize(module, target, options.unrolls)
        return bytes(target.emit_object(module))


def _optimize(module: Any, target: Any, unrolls: bool) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    tuning.loop_unrolling = unrolls
    # Once all parts are inlined, numba's pass can remove the reference counts from loops.
    first = llvm.create_new_module_pass_manager()
    first.add_sroa_pass()
    first.add_simplify_cfg_pass()
    first.add_always_inliner_pass()
    first.add_global_dead_code_eliminate_pass()
    first.add_sroa_pass()
    first.add_instruction_combine_pass()
    first.add_simplify_cfg_pass()
    first.add_refprune_pass()
    first.run(module, llvm.create_pass_builder(target, tuning))
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)


class _Unoptimized(JITCodeLibrary):  # type: ignore[misc]
    """Holds one function's LLVM code, and only lists the libraries that it calls."""

    def add_ir_module(self, module: Any) -> None:
        self._final_module.link_in(llvm.parse_assembly(str(module)))

    def finalize(self) -> None:
        self._finalized = True


def _with_callees(library: Any) -> Iterator[Any]:
    """Yield a library and all that it calls.

    Callers come first, since the linker leaves out what nothing has called yet.
    """
    yield library
    if isinstance(library, _Unoptimized):
        for callee in dict.fromkeys(library._linking_libraries):
            yield from _with_callees(callee)


@cache
def _translate(function: Callable[..., Any], options: Options, given: Types) -> Any:
    flags = compiler.Flags()
    settings = {
        "nopython": True,
        "_nrt": options.allocates,
        "fastmath": {"reassoc", "contract", "nsz"} if options.reorders else False,
        "error_model": "numpy",
        "forceinline": True,  # a call would pass seven words for each array
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    cpu_target.options.parse_as_flags(flags, settings)
    flags.no_compile = True
    context = cpu_target.target_context
    library = _Unoptimized(context.codegen(), function.__qualname__)
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, given, None, flags, {}, library,
        Pipeline,
    )  # fmt: skip


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, ArrayKind):
        return types.Array(from_dtype(kind.dtype), kind.ndim, kind.layout, not kind.writable)
    if isinstance(kind, TupleKind):
        return types.BaseTuple.from_types(list(map(_numba_type, kind.items)), kind.cls)
    return types.none if kind is None else from_dtype(kind)


def _callable_type(signature_for: Callable[[Types], Any], generate: Callable[..., Any]) -> Any:
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(generate)

        def generic(self, given: Types, keywords: dict[str, Any]) -> Any:
            return None if keywords else signature_for(tuple(map(types.unliteral, given)))

    cpu_target.target_context.insert_func_defn([(generate, generate, (types.VarArg(types.Any),))])
    return types.Function(Template)


def function_type(function_for: Callable[[Types], Callable[..., Any]], options: Options) -> Any:
    """Return the type of a Python function, which may depend on its arguments' types."""

    def translated(given: Types) -> Any:
        reorders = options.reorders or bool(ConfigStack().top().fastmath)
        return _translate(function_for(given), options._replace(reorders=reorders), given)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = translated(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    return _callable_type(lambda given: translated(given).signature, generate)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: Any) -> None:
        self.lanes = lanes
        super().__init__(f"vector{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.lanes)


def _define_operator(symbol: Any, instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return a if isinstance(a, _Vector) and a == b else None

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*operands)

    type_callable(symbol)(lambda context: result)
    lower_builtin(symbol, _Vector, _Vector)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

_SCALARS = {"void": types.void, "i64": types.int64, "float": types.float32, "double": types.float64}


def operation_type(emit: Callable[..., Any], result: Any, parameters: Sequence[Any]) -> Any:
    def declared(kind: Any, otherwise: Any) -> Any:
        if kind is None:
            return otherwise
        return _Vector(kind) if isinstance(kind, ir.VectorType) else _SCALARS[str(kind)]

    def signature_for(given: Types) -> Any:
        if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in given):
            return None
        wanted = [declared(*pair) for pair in zip(parameters, given, strict=True)]
        return declared(result, wanted[0] if wanted else None)(*wanted)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        emitted = emit(builder, *operands)
        return context.get_dummy_value() if emitted is None else emitted

    return _callable_type(signature_for, generate)
