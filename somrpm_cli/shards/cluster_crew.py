"""The workers that serve one job, as they come and go."""

import asyncio
import logging
import pickle
import time
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass
from typing import Any

from somrpm_cli.errors import ResourceError
from somrpm_cli.shards.cluster_agent import Forgotten, Reply, Summons

log = logging.getLogger(__name__)

FIRST_WORKER_SECONDS = 60
STRAGGLER_SECONDS = 5  # for workers that are there, but still importing when the first is ready
ROLL_CALL_SECONDS = 0.5
POLL_SECONDS = 0.05
ANSWER_SECONDS = 30  # from the scheduler
MOST_LOSSES = 3  # of workers on one piece of work: it may be what kills them


@dataclass(eq=False)
class Member:
    address: str
    threads: int
    future: Any  # Dask's, which keeps the actor alive
    actor: Any = None
    function: bytes | None = None  # the one that its station holds

    @property
    def serving(self) -> bool:
        return self.actor is not None and self.future.status == "finished"


@dataclass(eq=False)
class Call:
    member: Member
    answer: Future[bytes]


def message(function: Callable[..., Any]) -> bytes:
    """Pickle a function of a worker's station."""
    return pickle.dumps(function, pickle.HIGHEST_PROTOCOL)


def kept_dying() -> ResourceError:
    return ResourceError(
        f"{MOST_LOSSES} workers in turn were lost on the same work. See their logs; if they ran "
        "out of memory, start them with a --memory-limit that their job really has."
    )


class Crew:
    def __init__(self, client: Any) -> None:
        self._client, self._scheduler = client, client.scheduler.address
        self._members: dict[str, Member] = {}
        self._next_roll_call = 0.0

    def assemble(self) -> None:
        self.members()
        deadline = time.monotonic() + STRAGGLER_SECONDS
        while len(self.members()) < len(self._members) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        ready = self.members()
        threads = sum(member.threads for member in ready)
        log.info("Dask workers: %d, with %d threads in all", len(ready), threads)

    def members(self) -> list[Member]:
        """Return the workers that are ready, waiting a while if there is none."""
        deadline, told = time.monotonic() + FIRST_WORKER_SECONDS, False
        while not (ready := self._ready()):
            if time.monotonic() > deadline:
                raise ResourceError(
                    f"the Dask scheduler at {self._scheduler} had no free worker for "
                    f"{FIRST_WORKER_SECONDS} s. Start some with `dask worker`, and run this again."
                )
            if not (told or self._members):
                log.info("Waiting up to %d s for a Dask worker", FIRST_WORKER_SECONDS)
                told = True
            time.sleep(POLL_SECONDS)
        return ready

    def send(self, member: Member, sent: bytes) -> Call:
        async def exchange() -> bytes:
            return await member.actor.call(sent)

        loop = self._client.loop.asyncio_loop
        return Call(member, asyncio.run_coroutine_threadsafe(exchange(), loop))

    def ended(self, calls: Collection[Call]) -> dict[Call, Reply | None]:
        """Wait a moment for any of some calls. The reply of a worker that was lost is None."""
        wait([call.answer for call in calls], POLL_SECONDS, FIRST_COMPLETED)
        self._check_scheduler()
        over = [call for call in calls if call.answer.done() or not call.member.serving]
        return {call: self._reply(call) for call in over}

    def _reply(self, call: Call) -> Reply | None:
        member = call.member
        if call.answer.done():
            error = call.answer.exception()
            if error is None:
                reply: Reply = pickle.loads(call.answer.result())
                if not isinstance(reply.value, Forgotten):
                    return reply
            elif not isinstance(error, OSError) and member.serving:
                raise error
        call.answer.cancel()
        self._dismiss(member)
        return None

    def _dismiss(self, member: Member) -> None:
        if self._members.get(member.address) is member:
            del self._members[member.address]
            member.future.release()
            if member.actor is not None:
                member.actor = None  # it holds the future too
                log.warning("worker %s was lost; others take over its work", member.address)

    def _ready(self) -> list[Member]:
        self._check_scheduler()
        if time.monotonic() > self._next_roll_call:
            self._roll_call()
        for member in list(self._members.values()):
            status = member.future.status
            if member.actor is None and status in ("finished", "error"):
                self._greet(member)
            elif member.actor is not None and status != "finished":
                self._dismiss(member)
        return [member for member in self._members.values() if member.actor is not None]

    def _roll_call(self) -> None:
        try:
            present = self._client.nthreads(callback_timeout=ANSWER_SECONDS)
        except (OSError, CancelledError):
            raise self._scheduler_lost() from None
        for member in list(self._members.values()):
            if member.address not in present:
                self._dismiss(member)
        for address in sorted(present.keys() - self._members.keys()):
            future = self._client.submit(
                pickle.loads, pickle.dumps(Summons()), key=f"somrpm-{uuid.uuid4().hex}",
                workers=[address], actor=True,
            )  # fmt: skip
            self._members[address] = Member(address, present[address], future)
        self._next_roll_call = time.monotonic() + ROLL_CALL_SECONDS

    def _greet(self, member: Member) -> None:
        try:
            member.actor = member.future.result(ANSWER_SECONDS)
        except ImportError as error:
            raise ResourceError(
                f"worker {member.address} cannot run this job: {error}. "
                "Start the workers from the same environment as somrpm."
            ) from None
        except (OSError, CancelledError):
            self._dismiss(member)

    def _check_scheduler(self) -> None:
        if self._client.status != "running":
            raise self._scheduler_lost()

    def _scheduler_lost(self) -> ResourceError:
        return ResourceError(
            f"the Dask scheduler at {self._scheduler} was lost. Start it, and run this again."
        )
