"""The Dask actor through which one job uses one worker, and the messages that it exchanges.

Dask drops an actor when its client ends or dies, and with it goes all that the job kept there.
"""

import logging
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from somrpm_cli import __version__
from somrpm_cli.errors import ResourceError, SomrpmError

MEMORY_SHARE = 0.7  # of a worker's limit: Dask pauses it at 0.8, and kills it at 0.95


class Forgotten(Exception):
    """The worker no longer has what an earlier call left there."""


class Reply(NamedTuple):
    value: Any  # a result, a SomrpmError, or Forgotten
    logged: list[tuple[int, str]]


class Summons:
    """Unpickles as an Agent, so that only workers need somrpm, and the scheduler does not."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Agent, (__version__,)


class Agent:
    def __init__(self, version: str) -> None:
        if version != __version__:
            raise ImportError(f"it has somrpm {__version__}, and this machine has {version}")
        import scipy.linalg  # noqa: F401  (so that the controller finds its BLAS too)
        from distributed import get_worker
        from threadpoolctl import ThreadpoolController

        from somrpm_cli.runtime import Resources, default_memory
        from somrpm_cli.shards.cluster_station import Station

        worker, identity = get_worker(), id(self)
        limit = worker.memory_manager.memory_limit or default_memory()
        self._blas = ThreadpoolController()
        self._station = Station(
            worker.address,
            Resources(worker.state.nthreads, int(MEMORY_SHARE * limit)),
            lambda: identity in map(id, list(worker.state.actors.values())),
        )

    def call(self, message: bytes) -> bytes:
        """Run a pickled function of the station. Dask runs one such call at a time on a worker."""
        with _gathered_log() as logged, self._blas.limit(limits=1), self._station.trimming():
            try:
                value = pickle.loads(message)(self._station)
            except (SomrpmError, Forgotten) as error:
                value = error.with_traceback(None)  # its frames would keep the station alive
            except MemoryError:
                value = ResourceError(
                    f"worker {self._station.address} is out of memory. "
                    "Start it with a --memory-limit that its job really has."
                )
        return pickle.dumps(Reply(value, logged), pickle.HIGHEST_PROTOCOL)


class _Gatherer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.logged: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "somrpm_cli.progress":  # stale by the time it arrives
            self.logged.append((record.levelno, record.getMessage()))


@contextmanager
def _gathered_log() -> Iterator[list[tuple[int, str]]]:
    logger, gatherer = logging.getLogger("somrpm_cli"), _Gatherer()
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [gatherer], False
    logger.setLevel(logging.DEBUG)
    try:
        yield gatherer.logged
    finally:
        logger.handlers, logger.propagate = before[:2]
        logger.setLevel(before[2])
