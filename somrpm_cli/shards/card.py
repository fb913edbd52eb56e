"""The search and the sums on this machine's CUDA card."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from somrpm_cli.errors import ResourceError
from somrpm_cli.runtime import own_memory
from somrpm_cli.shards.backend import Backend

REMEDY = "or use --device cpu."


@contextmanager
def open_card() -> Iterator[Backend]:
    before = own_memory()
    try:
        import cupy
    except ImportError as error:
        raise ResourceError(
            f"--device cuda needs CuPy ({_gist(error)}): install the extra somrpm[cuda], {REMEDY}"
        ) from None
    from somrpm_cli.shards.card_backend import CardBackend

    try:
        _try_out(cupy)
        yield CardBackend(libraries=max(own_memory() - before, 0))
    except cupy.cuda.memory.OutOfMemoryError:
        raise ResourceError(
            f"the card is out of memory. Choose a free one with CUDA_VISIBLE_DEVICES, {REMEDY}"
        ) from None


def _try_out(cupy: ModuleType) -> None:
    from somrpm_cli.som.cuda.matching import searches_rightly

    try:
        cupy.cuda.runtime.memGetInfo()
    except (RuntimeError, OSError) as error:
        raise ResourceError(
            f"--device cuda found no usable card ({_gist(error)}). "
            f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, {REMEDY}"
        ) from None
    try:
        # CuPy loads its compiler and cuBLAS on first use, which should not be after the reading.
        sound = searches_rightly()
        cupy.zeros((2, 2)) @ cupy.zeros((2, 2))
    except (ImportError, RuntimeError, OSError, cupy.cuda.compiler.CompileException) as error:
        raise ResourceError(
            f"CuPy cannot run on this card ({_gist(error)}). "
            f"Install or load the CUDA toolkit that it was built for, {REMEDY}"
        ) from None
    if not sound:
        raise ResourceError(f"this card gave wrong neurons in a trial. Try another, {REMEDY}")


def _gist(error: Exception) -> str:
    """CuPy wraps a failure to load in a page of advice."""
    return str(error.__cause__ or error).strip().partition("\n")[0]
