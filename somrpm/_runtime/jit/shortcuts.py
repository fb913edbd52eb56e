"""Work that numba need not do for our kernels. Leaving it out saves a third of translating."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

from numba import types
from numba.core import base
from numba.core.compiler import Compiler

# Kernels have no inner functions, and no expressions on whole arrays that could be fused.
_NEEDLESS_PASSES = {"inline_closure_likes", "nopython_rewrites"}


class Pipeline(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            each for each in pipeline.passes if each[0].name() not in _NEEDLESS_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


@contextmanager
def shortcuts() -> Iterator[None]:
    """Hold numba's lock around this, so that others' functions compile as they always do."""
    call_type = types.Function.get_call_type
    known: dict[tuple[Any, ...], Any] = {}

    def remembered_call_type(function: Any, context: Any, given: Any, keywords: Any) -> Any:
        """Cache operators' types: numba searches all their versions several times for each use."""
        if keywords or getattr(function.typing_key, "__module__", None) != "_operator":
            return call_type(function, context, given, keywords)
        if (key := (id(function), *given)) not in known:
            known[key] = call_type(function, context, given, keywords), function
        return known[key][0]

    with (
        patch.object(types.Function, "get_call_type", remembered_call_type),
        patch.object(base, "_has_loc", cache(base._has_loc)),
        patch("numba.np.linalg.ensure_blas"),  # it imports scipy.linalg, to see that it is there
    ):
        yield
