"""The backend for a Dask cluster, whose workers read the cubes themselves (see `dask_worker`).

A pass is a series of ordinary tasks, which Dask schedules and retries. In training, each worker
keeps a share of the pixels, gets the weights in each epoch, and returns its sums.
"""

import asyncio
import json
import logging
import pickle
import re
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, methodcaller
from pathlib import Path
from typing import Any

import cloudpickle
import dask.config
import numpy as np
from distributed import Client, KilledWorker, Security
from distributed.comm.core import connect

from somrpm import __version__
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.limits import Resources
from somrpm._typing import Array
from somrpm.config.schema import Config
from somrpm.engine.dask_worker import (
    Abandoned,
    Deferred,
    Reply,
    SceneFiles,
    Share,
    run_task,
    stamps,
    state_of,
)
from somrpm.engine.dataset import Backend, BlockFunction, Dataset
from somrpm.engine.memory import MemoryPlan
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import BLOCK_VALUES, Block, Scene
from somrpm.engine.shards import PixelRange
from somrpm.errors import ConfigError, InputError, ResourceError, SomrpmError, first_line
from somrpm.som.batch import Pixels
from somrpm.som.search.accumulator import units_of
from somrpm.som.search.planner import Planner

log = logging.getLogger(__name__)

CONNECT_SECONDS = 5
FIRST_WORKER_SECONDS = 60
STRAGGLER_SECONDS = 5  # for workers that are there, but still importing when the first is ready
REFRESH_SECONDS, POLL_SECONDS = 0.5, 0.05
ANSWER_SECONDS = 30  # from the scheduler
# What Dask raises for a wrong address, missing certificates, and a server of another protocol.
FAILURES = OSError, ValueError, TypeError, RuntimeError, ImportError, MemoryError
ADDRESS = re.compile(r"\w+://.*|[^/]*:\d+")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield a `distributed.Client`."""
    with ExitStack() as stack:
        # Dask logs a traceback for each dropped connection. We say what matters, once.
        for logger in map(logging.getLogger, ("distributed", "tornado", "asyncio")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        stack.enter_context(own_warning_filters())
        warnings.filterwarnings("ignore", module="distributed")
        timeouts = {"distributed.comm.timeouts.connect": 2 * CONNECT_SECONDS}
        stack.enter_context(dask.config.set(timeouts))
        try:
            with ThreadPoolExecutor(1) as thread:  # in a notebook, this one has an event loop
                knock = asyncio.wait_for(_knock(address), CONNECT_SECONDS + 0.5)
                thread.submit(asyncio.run, knock).result()
            client = Client(address, timeout=CONNECT_SECONDS)
        except FAILURES as error:
            cause = "refused" if "refused" in first_line(error) else first_line(error)
            raise ResourceError(
                f"cannot reach a Dask scheduler at {address} ({cause or 'no answer'}). "
                "Check that `dask scheduler` is running, and the address that it printed."
            ) from None
        try:
            yield client
        finally:
            with suppress(Exception, asyncio.CancelledError):
                client.close(timeout=1)


async def _knock(address: str) -> None:
    """A Client would wait for ever on a port that accepts connections and says nothing."""
    comm = await connect(address, CONNECT_SECONDS, **Security().get_connection_args("client"))
    comm.abort()


def _address_in(file: Path) -> str:
    """Read the scheduler's address from its file.

    A job script starts the scheduler just before us, so its file gets a moment to appear.
    """
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            return str(json.loads(file.read_text("utf-8-sig", "replace"))["address"])
        except OSError as error:
            problem = f"cannot read the scheduler file {file}: {error.strerror}"
        except ValueError, KeyError, TypeError:
            problem = f"{file} is not a scheduler file: it holds no address"
        if time.monotonic() > deadline:
            raise ResourceError(
                f"{problem}. Give `scheduler` the file of `dask scheduler --scheduler-file`, "
                "or an address such as tcp://node1:8786."
            )
        time.sleep(0.1)


@dataclass(eq=False)
class Worker:
    address: str
    threads: int
    future: Any  # Dask's, which keeps the actor alive
    actor: Any = None

    @property
    def serving(self) -> bool:
        return self.actor is not None and self.future.status == "finished"


class WorkerPool:
    """Keeps an actor on every worker. Work is a function that takes a `JobState`."""

    def __init__(self, client: Any, scheduler: str) -> None:
        self._client, self.scheduler = client, scheduler
        self._job, self._next_refresh = uuid.uuid4().hex, 0.0
        self._workers: dict[str, Worker] = {}
        self.workers()
        deadline = time.monotonic() + STRAGGLER_SECONDS
        while len(ready := self.workers()) < len(self._workers) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        threads = sum(worker.threads for worker in ready)
        log.info("Dask workers: %d; threads in all: %d", len(ready), threads)

    def workers(self) -> list[Worker]:
        """Return the workers that are ready, waiting a while if there is none."""
        deadline, told = time.monotonic() + FIRST_WORKER_SECONDS, False
        while not (ready := self._ready()):
            if time.monotonic() > deadline:
                raise ResourceError(
                    f"the Dask scheduler at {self.scheduler} had no free worker for "
                    f"{FIRST_WORKER_SECONDS} s. Start some with `dask worker`, and run this again."
                )
            if not (told or self._workers):
                log.info("Waiting up to %d s for a Dask worker", FIRST_WORKER_SECONDS)
                told = True
            time.sleep(POLL_SECONDS)
        return ready

    def submit(self, work: Callable[..., Any]) -> Future[bytes]:
        """Let Dask choose the worker, and choose another if that one is lost."""
        task = Deferred(run_task, self._job, __version__, cloudpickle.dumps(work))
        # Given a list of workers, Dask picks the least busy one, however many there are.
        ready = [worker.address for worker in self.workers()]
        future = self._submit(task, workers=ready, allow_other_workers=True)
        return self._awaited(lambda: future)

    def call(self, worker: Worker, message: bytes) -> Future[bytes]:
        """Send pickled work to one worker's actor, without a task on the scheduler."""
        return self._awaited(partial(worker.actor.call, message))

    def wait(self, futures: Iterable[Future[bytes]]) -> None:
        """Wait a moment for any of these, and take note of workers that have come or gone."""
        wait(futures, POLL_SECONDS, FIRST_COMPLETED)
        self.workers()

    def _submit(self, task: Deferred, **options: Any) -> Any:
        key = f"somrpm-{uuid.uuid4().hex}"
        return self._client.submit(pickle.loads, pickle.dumps(task), key=key, **options)

    def _awaited(self, start: Callable[[], Any]) -> Future[bytes]:
        async def result() -> bytes:
            return await start()

        return asyncio.run_coroutine_threadsafe(result(), self._client.loop.asyncio_loop)

    def dismiss(self, worker: Worker) -> None:
        if self._workers.get(worker.address) is worker:
            del self._workers[worker.address]
            worker.future.release()
            if worker.actor is not None:
                worker.actor = None  # it holds the future too
                log.warning("worker %s was lost; others take over its work", worker.address)

    def _ready(self) -> list[Worker]:
        if self._client.status != "running":
            raise scheduler_lost(self.scheduler)
        if time.monotonic() > self._next_refresh:
            self._refresh()
        for worker in list(self._workers.values()):
            if worker.actor is None and worker.future.status in ("finished", "error"):
                self._take_on(worker)
            elif worker.actor is not None and not worker.serving:
                self.dismiss(worker)
        return [worker for worker in self._workers.values() if worker.actor is not None]

    def _refresh(self) -> None:
        try:
            present = self._client.nthreads(callback_timeout=ANSWER_SECONDS)
        except OSError, CancelledError:
            raise scheduler_lost(self.scheduler) from None
        for address in self._workers.keys() - present.keys():
            self.dismiss(self._workers[address])
        for address in sorted(present.keys() - self._workers.keys()):
            actor = Deferred(state_of, self._job, __version__)
            future = self._submit(actor, workers=[address], actor=True)
            self._workers[address] = Worker(address, present[address], future)
        self._next_refresh = time.monotonic() + REFRESH_SECONDS

    def _take_on(self, worker: Worker) -> None:
        try:
            worker.actor = worker.future.result(ANSWER_SECONDS)
        except ImportError as error:
            raise ResourceError(
                f"worker {worker.address} cannot run this job: {error}. "
                "Start the workers from the same environment as somrpm."
            ) from None
        except OSError, CancelledError:
            self.dismiss(worker)


def scheduler_lost(address: str) -> ResourceError:
    return ResourceError(f"the Dask scheduler at {address} was lost. Start it, and run this again.")


RESULT_BYTES = 16 * BLOCK_VALUES  # of a block at most: as it arrives, and unpickled
FIRST_WINDOW = 16  # blocks
BLOCKS_A_THREAD = 8  # in a task
MOST_LOSSES = 3  # of workers in one epoch: the work may be what kills them
WORTH_RELOADING = 1.25  # times the threads that hold the pixels now
MOST_ROUNDS = 8
KEPT_DYING = (
    "several workers in turn were lost on the same work. See their logs; if they ran out of "
    "memory, start them with a --memory-limit that their job really has."
)


@contextmanager
def open_cluster(resources: Resources) -> Iterator[Backend]:
    given = str(resources.scheduler)
    address = given if ADDRESS.fullmatch(given) else _address_in(Path(given))
    with connected(address) as client:
        try:
            yield DaskBackend(resources, WorkerPool(client, address))
        except (Exception, asyncio.CancelledError) as error:
            # Any call can fail when the scheduler goes, and each does so in its own way.
            if isinstance(error, SomrpmError) or _is_alive(client):
                raise
            raise scheduler_lost(address) from None


def _is_alive(client: Any) -> bool:
    with suppress(Exception, asyncio.CancelledError):
        client.nthreads(callback_timeout=CONNECT_SECONDS)
        return bool(client.status == "running")
    return False


class DaskBackend(Backend):
    def __init__(self, resources: Resources, pool: WorkerPool) -> None:
        super().__init__(resources)
        self._pool = pool

    @contextmanager
    def dataset(
        self, scenes: Sequence[Scene], config: Config, plan: MemoryPlan | None = None
    ) -> Iterator[Dataset]:
        if any(scene.cube.changed or not scene.cube.files for scene in scenes):
            raise ConfigError(
                "Dask workers read the cubes from files, so `scheduler` takes no arrays. Save the "
                "cube, and give wavelengths and masks as input.wavelengths and input.keep_mask."
            )
        self._files: list[SceneFiles] = []
        with super().dataset(scenes, config, plan) as dataset:
            yield dataset

    def _share(self, dataset: Dataset, blocks: Sequence[Block]) -> Share:
        if not self._files:  # only now, as they carry the digests of the job's fingerprint
            with dataset.watch.guard():
                self._files = [SceneFiles.of(scene) for scene in dataset.scenes]
        return Share(blocks, {b.scene: self._files[b.scene] for b in blocks}, dataset.config)

    def map_blocks[R](self, function: BlockFunction[R], dataset: Dataset) -> Iterator[R]:
        """Yield each block's result in order.

        Results are large until a reservoir sample has filled, so few blocks are sent at first.
        """
        blocks = dataset.blocks
        widest = max(FIRST_WINDOW, dataset.plan.spare // 2 // RESULT_BYTES)
        sent = taken = 0

        def next_task() -> Callable[..., Any] | None:
            nonlocal sent
            workers, window = self._pool.workers(), min(FIRST_WINDOW + taken, widest)
            if sent >= min(len(blocks), taken + window):
                return None
            threads = max(worker.threads for worker in workers)
            length = max(min(window, len(blocks)) // (2 * len(workers)), min(threads, window // 2))
            own = blocks[sent : sent + min(length, BLOCKS_A_THREAD * threads)]
            sent += len(own)
            return methodcaller("map_share", cloudpickle.dumps(function), self._share(dataset, own))

        for reply in self._in_order(next_task):
            if isinstance(reply.value, Exception):
                raise reply.value
            taken += len(reply.value)
            yield from reply.value

    def each_cube[R](
        self, work: Callable[[Backend, Path, Path], R], places: Sequence[tuple[Path, Path]],
        witness: Path,
    ) -> Iterator[R | SomrpmError]:  # fmt: skip
        if len(places) == 1:  # all workers then share its blocks
            yield from super().each_cube(work, places, witness)
            return
        tasks = (
            methodcaller(
                "work_on_cube", work, cube.absolute(), output.absolute(), stamps([cube]),
                witness.absolute(),
            )
            for cube, output in places
        )  # fmt: skip
        for reply in self._in_order(partial(next, tasks, None)):
            for level, line in reply.logged:
                log.log(level, "%s", line)
            yield reply.value

    def _in_order(self, next_task: Callable[[], Callable[..., Any] | None]) -> Iterator[Reply]:
        """Keep one task running for each worker, as far as `next_task` has any to give."""
        futures = deque[Future[bytes]]()
        while True:
            running = [future for future in futures if not future.done()]
            if len(running) < len(self._pool.workers()) and (task := next_task()):
                futures.append(self._pool.submit(task))
            elif not futures:
                return
            elif futures[0] in running:
                self._pool.wait(running)
            else:
                try:
                    reply = pickle.loads(futures.popleft().result())
                except KilledWorker:
                    reply = Reply(ResourceError(KEPT_DYING), [])
                except OSError, CancelledError:
                    raise scheduler_lost(self._pool.scheduler) from None
                yield reply

    @contextmanager
    def training_pixels(
        self, dataset: Dataset, reader: BlockReader, planner: Planner
    ) -> Iterator[tuple[Pixels, int]]:
        def loading(blocks: Sequence[Block]) -> Callable[..., Any]:
            return methodcaller("load", self._share(dataset, blocks), reader, planner)

        pixels = DaskPixels(self._pool, dataset, loading)
        yield pixels, pixels.count
        pixels.unload()


def divide_blocks(dataset: Dataset, threads: Sequence[int]) -> list[list[Block]]:
    """Divide the blocks in proportion to threads, in several rounds, as borders hold few pixels."""
    blocks = dataset.blocks
    sizes = np.array(
        [(b.rows.stop - b.rows.start) * dataset.scenes[b.scene].shape[2] for b in blocks]
    )
    rounds = min(max(len(blocks) // (16 * len(threads)), 1), MOST_ROUNDS)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum() * rounds % 1
    owners = np.searchsorted(np.cumsum(threads) / sum(threads), middles)
    return [[blocks[i] for i in np.flatnonzero(owners == owner)] for owner in range(len(threads))]


class _WorkerLost(Exception):
    """A worker went, and its pixels with it."""


class DaskPixels:
    """Training pixels on the workers. Their sums are integers, so any worker may hold any."""

    def __init__(self, pool: WorkerPool, dataset: Dataset, loading: Callable[..., Any]) -> None:
        self._pool, self._dataset, self._loading = pool, dataset, loading
        self._holders: list[Worker] = []  # those of `_asked` that got any pixels
        self._asked: list[Worker] = []
        found: PixelRange = self._retried(self._load)
        self.count, self._scales = found.count, found.scales()

    def sums(self, weights: Array) -> Array:
        return self._retried(partial(self._totals, weights)) * units_of(self._scales)

    def unload(self) -> None:
        with suppress(_WorkerLost):
            list(self._answers(dict.fromkeys(self._asked, pickle.dumps(methodcaller("unload")))))

    def _retried(self, step: Callable[[], Any]) -> Any:
        for _ in range(MOST_LOSSES):
            try:
                return step()
            except _WorkerLost:
                self._holders = []
        raise ResourceError(KEPT_DYING)

    def _totals(self, weights: Array) -> Array:
        workers = self._pool.workers()
        threads, used = (sum(each.threads for each in group) for group in (workers, self._asked))
        grown = threads >= WORTH_RELOADING * used and len(self._holders) < len(self._dataset.blocks)
        if grown or not self._holders or not set(self._holders) <= set(workers):
            log.info("Dividing the pixels anew; Dask workers: %d", len(workers))
            if self._load().count != self.count:
                raise InputError("a cube changed during training. Run this again.")
        message = pickle.dumps(methodcaller("totals", weights, self._scales))
        return reduce(
            add, (sums for _, sums in self._answers(dict.fromkeys(self._holders, message)))
        )

    def _load(self) -> PixelRange:
        dataset, self._asked = self._dataset, self._pool.workers()
        shares = divide_blocks(dataset, [worker.threads for worker in self._asked])
        work = (self._loading(blocks) if blocks else methodcaller("unload") for blocks in shares)
        messages = dict(zip(self._asked, map(pickle.dumps, work), strict=True))
        with dataset.watch.guard():
            found = list(self._answers(messages))
        self._holders = [worker for worker, part in found if part and part.count]
        return reduce(add, (part for _, part in found if part))

    def _answers(self, messages: dict[Worker, bytes]) -> Iterator[tuple[Worker, Any]]:
        """Yield answers as they come. All are awaited, so that no call overtakes an earlier one."""
        calls, lost = {each: self._pool.call(each, sent) for each, sent in messages.items()}, False
        while calls:
            self._pool.wait(calls.values())
            for worker in [each for each, call in calls.items() if call.done() or not each.serving]:
                call = calls.pop(worker)
                try:
                    value = pickle.loads(call.result()).value if worker.serving else Abandoned()
                except OSError:
                    value = Abandoned()
                if isinstance(value, Abandoned):
                    lost = True
                    call.cancel()
                    self._pool.dismiss(worker)
                elif isinstance(value, SomrpmError):
                    raise value
                else:
                    yield worker, value
        if lost:
            raise _WorkerLost
