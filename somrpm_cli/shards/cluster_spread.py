"""Hand the items of a pass to whichever worker is free, and give the results back in order."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from somrpm_cli.shards.cluster_agent import Reply
from somrpm_cli.shards.cluster_crew import MOST_LOSSES, Call, Crew, Member, kept_dying, message

FIRST_WINDOW = 16
ITEMS_A_THREAD = 8
REFRESH_GROWTH = 1.5


@dataclass(frozen=True)
class Pass:
    function: Callable[..., Any]  # each worker keeps it
    count: int
    request: Callable[[bytes | None, range], Callable[..., Any]]  # gives a function of the station
    most_waiting: int | None = None  # for many small items; None sends them one by one


def spread(crew: Crew, work: Pass) -> Iterator[tuple[range, Reply]]:
    """Yield runs of items, each with its reply.

    The function of a pass over blocks may hold a `Lottery`, whose limit falls as results are taken
    in. Until it has fallen, results are large: so the window opens slowly, and the function is
    pickled anew as it does.
    """
    # It comes with Dask, whose absence `connected` reports.
    import cloudpickle  # type: ignore[import-untyped]

    running: dict[Call, range] = {}
    finished: dict[int, tuple[range, Reply]] = {}
    again: list[range] = []
    losses: Counter[range] = Counter()
    sent = taken = pickled_at = 0
    pickled = cloudpickle.dumps(work.function)

    def next_run(member: Member, workers: int) -> range:
        if work.most_waiting is None:
            return range(sent, min(sent + 1, work.count))
        window = min(FIRST_WINDOW + taken, work.most_waiting)
        length = max(1, min(window, work.count) // (2 * workers), min(member.threads, window // 2))
        length = min(length, ITEMS_A_THREAD * member.threads)
        return range(sent, min(sent + length, work.count) if sent < taken + window else sent)

    while taken < work.count:
        if work.most_waiting and taken > REFRESH_GROWTH * pickled_at + FIRST_WINDOW:
            fresh, pickled_at = cloudpickle.dumps(work.function), taken
            pickled = pickled if fresh == pickled else fresh
        members, busy = crew.members(), {call.member for call in running}
        for member in (member for member in members if member not in busy):
            run = again.pop() if again else next_run(member, len(members))
            if not run:
                break
            request = work.request(None if member.function is pickled else pickled, run)
            running[crew.send(member, message(request))] = run
            member.function, sent = pickled, max(sent, run.stop)
        if taken in finished:
            run, answered = finished.pop(taken)
            taken = run.stop
            yield run, answered
            continue
        for call, reply in crew.ended(running).items():
            run = running.pop(call)
            losses[run] += reply is None
            if reply is None and losses[run] < MOST_LOSSES:
                again.append(run)
            else:
                finished[run.start] = run, reply or Reply(kept_dying(), [])
