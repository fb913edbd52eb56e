"""Connect to a Dask scheduler, quietly, or say why that cannot be done."""

import asyncio
import json
import logging
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from somrpm_cli.errors import ResourceError

CONNECT_SECONDS = 5
# Dask's for a wrong address, missing certificates, and a server that speaks another protocol.
FAILURES = OSError, ValueError, TypeError, RuntimeError, ImportError, MemoryError
ADDRESS = re.compile(r"\w+://.*|[^/]*:\d+")


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """Yield a `distributed.Client`. `scheduler` is an address or a scheduler file."""
    try:
        import dask.config
        import distributed
    except ImportError:
        raise ResourceError("--scheduler needs Dask: install the extra somrpm[dask].") from None
    address = scheduler if ADDRESS.fullmatch(scheduler) else _address_in(Path(scheduler))
    with ExitStack() as stack:
        # Dask logs a traceback for each dropped connection. We say what matters, once.
        for logger in map(logging.getLogger, ("distributed", "tornado", "asyncio")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="distributed")
        timeouts = {"distributed.comm.timeouts.connect": 2 * CONNECT_SECONDS}
        stack.enter_context(dask.config.set(timeouts))
        try:
            asyncio.run(asyncio.wait_for(_knock(address), CONNECT_SECONDS + 0.5))
            client = distributed.Client(address, timeout=CONNECT_SECONDS)
        except FAILURES as error:
            raise ResourceError(
                f"cannot reach a Dask scheduler at {address} ({_first_line(error)}). "
                "Check that `dask scheduler` is running, and the address that it printed."
            ) from None
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close(timeout=1)


async def _knock(address: str) -> None:
    """A Client would wait for ever on a port that accepts connections and says nothing."""
    from distributed import Security
    from distributed.comm.core import connect

    comm = await connect(address, CONNECT_SECONDS, **Security().get_connection_args("client"))
    comm.abort()


def _first_line(error: Exception) -> str:
    cause = error.__cause__ or error
    return "refused" if "refused" in str(cause) else str(error).partition("\n")[0] or "no answer"


def _address_in(file: Path) -> str:
    """A job script starts the scheduler just before us, so its file gets a moment to appear."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return str(json.loads(file.read_text("utf-8-sig", "replace"))["address"])
        except OSError as error:
            problem = f"cannot read the scheduler file {file}: {error.strerror}"
        except (ValueError, KeyError, TypeError):
            problem = f"{file} is not a scheduler file: it holds no address"
        if time.monotonic() > deadline:
            raise ResourceError(
                f"{problem}. Give --scheduler the file of `dask scheduler --scheduler-file`, "
                "or an address such as tcp://node1:8786."
            )
        time.sleep(0.1)
