"""The one pool of threads, and the stopwatch that follows work into it."""

import threading
import time
from types import SimpleNamespace

import pytest

from somrpm._runtime.progress import seconds_by_stage, stage, start_stopwatch
from somrpm._runtime.threads import for_each, map_in_order, run_on_threads, submit, use_threads


def test_results_come_in_order_and_few_are_waiting():
    started = []
    with use_threads(3):
        for taken, result in enumerate(map_in_order(lambda i: started.append(i) or -i, range(99))):
            assert result == -taken and len(started) <= taken + 7


def test_work_on_the_pool_may_itself_be_parallel():
    with use_threads(2):
        sums = map_in_order(lambda n: sum(map_in_order(abs, range(n))), range(20))
        assert list(sums) == [n * (n - 1) // 2 for n in range(20)]


@pytest.mark.parametrize("threads", [1, 4])
def test_every_item_is_done_once(threads):
    done = []
    with use_threads(threads):
        for_each(done.append, range(500))
    assert sorted(done) == list(range(500))


def test_an_error_on_another_thread_is_raised():
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def fail_on_the_pool(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise MemoryError

    with use_threads(2), pytest.raises(MemoryError):
        for_each(fail_on_the_pool, range(2))


def test_a_busy_pool_is_not_waited_for():
    go, calls = threading.Event(), []
    with use_threads(2):
        busy = [submit(go.wait, 30) for _ in range(2)]
        run_on_threads(calls.append, 2)
        go.set()
        assert all(future.result() for future in busy)
    assert calls == [0]


def test_no_thread_outlives_its_block():
    before = threading.enumerate()
    with use_threads(3):
        submit(time.sleep, 0.05)
    assert set(threading.enumerate()) <= set(before)


def test_stages_share_out_the_time_of_nested_and_parallel_work(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        "somrpm._runtime.progress.time", SimpleNamespace(perf_counter=lambda: now[0])
    )

    def work(name, seconds):
        with stage(name):
            now[0] += seconds

    start_stopwatch()
    with stage("read"), use_threads(2):
        work("rpm", 1)
        submit(work, "som", 4).result()
    seconds = seconds_by_stage()
    assert [seconds[name] for name in ("read", "som", "rpm", "render")] == [2, 2, 1, 0]
