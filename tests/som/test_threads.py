"""Sharing work among threads."""

import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest

from somrpm_cli.threads import Errand, Helpers, beside, share_out, start_errands


def test_an_errand_runs_once_beside_the_next_shared_work():
    done, runners = threading.Event(), []

    def run():
        runners.append(threading.current_thread())
        done.set()
        return 7

    errand = Errand(run).send()
    assert not runners
    assert share_out(lambda _: done.wait(30), range(2), threads=2) == [True, True]
    assert errand.result() == 7
    assert len(runners) == 1 and runners[0] is not threading.current_thread()


def test_with_one_thread_an_errand_waits_until_it_is_asked_for():
    runners = []
    errand = Errand(lambda: runners.append(threading.current_thread())).send()
    share_out(abs, range(5), threads=1)
    assert not runners
    errand.result()
    assert runners == [threading.current_thread()]


def test_every_item_is_done_once_and_a_helpers_fault_is_raised():
    assert sorted(share_out(abs, range(500), threads=4)) == list(range(500))
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def fail_on_the_helper(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        share_out(fail_on_the_helper, range(2), threads=2)


def test_an_errand_that_is_under_way_is_waited_for_and_not_done_again():
    begun, runs = threading.Event(), []

    def run():
        begun.set()
        time.sleep(0.05)
        runs.append(threading.current_thread())

    errand = Errand(run).send()
    share_out(abs, range(2), threads=2)
    assert begun.wait(30)
    errand.result()
    assert len(runs) == 1 and runs[0] is not threading.current_thread()


def test_an_errand_that_a_signal_interrupts_gives_the_handler_its_result():
    seen, signals = [], [signal.SIGUSR1]

    def run():
        if signals:
            signal.raise_signal(signals.pop())
        return 7

    errand = Errand(run)
    previous = signal.signal(signal.SIGUSR1, lambda *_: seen.append(errand.result()))
    try:
        assert errand.result() == 7
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen == [7]


def test_an_errand_that_is_done_lets_go_of_its_arguments():
    weights = np.ones(3)
    errand, alive = Errand(weights.sum), weakref.ref(weights)
    del weights
    assert errand.result() == 3 and alive() is None


def test_a_fault_of_work_done_beside_is_raised():
    waiting = beside(lambda: 1 / 0, threads=2)
    with pytest.raises(ZeroDivisionError):
        waiting()


def test_an_errand_that_fails_on_a_helper_fails_for_the_one_who_asks():
    tried = threading.Event()

    def fail():
        tried.set()
        raise MemoryError

    errand = Errand(fail).send()
    start_errands(threads=2)
    assert tried.wait(30)
    with pytest.raises(MemoryError):
        errand.result()
    both = threading.Barrier(2, timeout=30)
    assert sorted(share_out(lambda _: both.wait(), range(2), threads=2)) == [0, 1]


def test_a_helper_that_is_busy_elsewhere_is_neither_waited_for_nor_called_later():
    go, after, calls = threading.Event(), threading.Event(), []
    busy = Errand(lambda: go.wait(30)).send()
    Helpers(calls.append, threads=2, wanted=2).wait()
    go.set()
    last = Errand(after.set).send()
    start_errands(threads=2)
    assert after.wait(30) and busy.result() and last.result() is None
    assert not calls


def test_python_waits_for_a_busy_helper_before_it_ends():
    program = """
import time
from somrpm_cli.threads import Errand, start_errands
errand = Errand(lambda: (time.sleep(0.2), print("done"))).send()
start_errands(threads=3)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"done\n", b"")
