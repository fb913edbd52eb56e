"""The LLVM function through which Python calls a kernel: see `machine.Entry`."""

from itertools import count
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

_OBJECT, _INT, _SIZE = cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t

# NumPy's PyArrayObject, which its ABI fixes. Every object's head ends in its class.
_HEAD = ir.ArrayType(_OBJECT, object.__basicsize__ * 8 // _SIZE.width - 1)
_ARRAY = ir.LiteralStructType(
    [_HEAD, _OBJECT, _OBJECT, _INT, _SIZE.as_pointer(), _SIZE.as_pointer(), _OBJECT, _OBJECT, _INT]
)
CLASS, DATA, NDIM, SHAPE, STRIDES, BASE, DTYPE, FLAGS = range(1, 9)
C_CONTIGUOUS, F_CONTIGUOUS, WRITABLE = 0x1, 0x2, 0x400
LAYOUT_FLAGS = {"C": C_CONTIGUOUS, "F": F_CONTIGUOUS, "A": 0}
_FIXED_OPERANDS = {"Py_BuildValue": 1, "PyObject_CallMethod": 3}  # of the variadic functions


class Wrapper:
    def __init__(self, context: Any, compiled: Any, name: str) -> None:
        self.context, self.module = context, context.create_module(name)
        function = ir.Function(self.module, ir.FunctionType(_OBJECT, [_OBJECT] * 2), name)
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self.python = python = context.get_python_api(builder)
        self.classes, arguments = function.args
        self.places, self.misfit = count(), function.append_basic_block()
        with builder.goto_block(self.misfit):
            python.incref(self.classes)
            builder.ret(self.classes)

        given, returned = compiled.signature.args, compiled.signature.return_type
        self._require_class(arguments, CLASS)
        values = self._items(arguments, given)
        with builder.if_then(python.c_api_error(), likely=False):  # an integer was too large
            builder.ret(_OBJECT(None))
        thread = python.save_thread()
        callee = context.declare_function(self.module, compiled.fndesc)
        status, result = context.call_conv.call_function(builder, callee, returned, given, values)
        python.restore_thread(thread)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.raise_error(builder, python, status)
            builder.ret(_OBJECT(None))
        builder.ret(self._box(result, returned))

    def _field(self, value: Any, field: int) -> Any:
        fields = self.builder.bitcast(value, _ARRAY.as_pointer())
        return self.builder.load(self.builder.gep(fields, [_INT(0), _INT(field)]))

    def _require(self, found: Any, wanted: Any) -> None:
        rest = self.builder.append_basic_block()
        fits = self.builder.icmp_unsigned("==", found, wanted)
        # With even odds at every check, LLVM would take the kernel for code that seldom runs.
        self.builder.cbranch(fits, rest, self.misfit).set_weights([1 << 20, 1])
        self.builder.position_at_end(rest)

    def _require_class(self, value: Any, field: int) -> None:
        wanted = self.python.tuple_getitem(self.classes, next(self.places))
        self._require(self._field(value, field), wanted)

    def _items(self, value: Any, kinds: Any) -> list[Any]:
        self._require(self.python.tuple_size(value), _SIZE(len(kinds)))
        return [self._unbox(self.python.tuple_getitem(value, i), k) for i, k in enumerate(kinds)]

    def _unbox(self, value: Any, kind: Any) -> Any:
        self._require_class(value, CLASS)
        if isinstance(kind, types.BaseTuple):
            return self.context.make_tuple(self.builder, kind, self._items(value, kind))
        if isinstance(kind, types.Array):
            return self._unbox_array(value, kind)
        return self.python.to_native_value(kind, value).value

    def _unbox_array(self, value: Any, kind: Any) -> Any:
        """Return numba's form of an array. It has no reference count, as the caller keeps it."""
        context, builder = self.context, self.builder
        self._require_class(value, DTYPE)
        self._require(self._field(value, NDIM), _INT(kind.ndim))
        tested = WRITABLE | C_CONTIGUOUS | (0 if kind.layout == "C" else F_CONTIGUOUS)
        self._require(
            builder.and_(self._field(value, FLAGS), _INT(tested)),
            _INT(LAYOUT_FLAGS[kind.layout] | WRITABLE * kind.mutable),
        )
        shape, strides = (
            [builder.load(builder.gep(sizes, [_INT(axis)])) for axis in range(kind.ndim)]
            for sizes in (self._field(value, SHAPE), self._field(value, STRIDES))
        )
        item = context.get_data_type(kind.dtype)
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(self._field(value, DATA), item.as_pointer())
        populate_array(array, data, shape, strides, context.get_abi_sizeof(item), meminfo=None)
        return array._getvalue()

    def _box(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            items = [self._box(self.builder.extract_value(value, i), k) for i, k in enumerate(kind)]
            return self._call("Py_BuildValue", f"({'N' * len(items)})", *items)
        if isinstance(kind, types.Array) and kind.layout == "C":
            return self._box_array(value, kind)
        if not isinstance(kind, types.Number | types.Boolean | types.NoneType):
            raise TypeError(f"a kernel cannot return {kind}")
        return self.python.from_native_value(kind, value)

    def _box_array(self, value: Any, kind: Any) -> Any:
        """Return numpy.ndarray(shape, dtype, a copy of the data)."""
        builder = self.builder
        array = self.context.make_array(kind)(self.context, builder, value)
        data, size = builder.bitcast(array.data, _OBJECT), builder.mul(array.nitems, array.itemsize)
        copy = self._call("PyByteArray_FromStringAndSize", data, size)
        self.context.nrt.decref(builder, kind, value)
        numpy = self._call("PyImport_ImportModule", "numpy")
        shape, dtype = cgutils.unpack_tuple(builder, array.shape), as_dtype(kind.dtype).str
        boxed = self._call(
            "PyObject_CallMethod", numpy, "ndarray", f"({'n' * kind.ndim})sN", *shape, dtype, copy
        )
        self.python.decref(numpy)
        return boxed

    def _call(self, name: str, *operands: Any) -> Any:
        """Call a function of Python's C API that returns an object."""
        values = [
            self.context.insert_const_string(self.module, each) if isinstance(each, str) else each
            for each in operands
        ]
        fixed = [value.type for value in values[: _FIXED_OPERANDS.get(name)]]
        kind = ir.FunctionType(_OBJECT, fixed, var_arg=name in _FIXED_OPERANDS)
        return self.builder.call(cgutils.get_or_insert_function(self.module, kind, name), values)
