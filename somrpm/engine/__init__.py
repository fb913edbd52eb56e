"""Passes over the blocks of cubes, within a memory limit: in this process, on Dask, or on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.limits import Resources, own_memory
from somrpm.engine.dataset import Backend
from somrpm.errors import ConfigError, ResourceError, first_line


@contextmanager
def open_backend(resources: Resources) -> Iterator[Backend]:
    if resources.scheduler and resources.device == "cuda":
        raise ConfigError("`device=cuda` runs on this machine's GPU, so it takes no `scheduler`.")
    with own_warning_filters(), _opener(resources)(resources) as backend:
        yield backend


def _opener(resources: Resources) -> Callable[[Resources], AbstractContextManager[Backend]]:
    try:
        if resources.scheduler:
            from somrpm.engine.dask import open_cluster

            return open_cluster
        if resources.device == "cuda":
            before = own_memory()
            from somrpm.engine.cuda import open_gpu

            return partial(open_gpu, memory_before=before)
    except ImportError as error:
        raise ResourceError(
            "`scheduler` needs Dask: install the extra somrpm[dask]."
            if resources.scheduler
            else f"`device=cuda` needs CuPy ({first_line(error)}): install the extra "
            "somrpm[cuda], or use `device=cpu`."
        ) from None
    return lambda resources: nullcontext(Backend(resources))
