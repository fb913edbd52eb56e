"""A benchmark fails for a missed target or a missing peer, and the others still run."""

import argparse
import math
import sys
from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def harness(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    harness = import_module("harness")
    monkeypatch.setattr(sys, "argv", ["benchmark"])
    monkeypatch.setattr(harness, "WORK", tmp_path)
    for name in harness.SLOWING:
        monkeypatch.delenv(name, raising=False)
    yield harness
    harness.misses.clear()


def status_of(harness, *tables):
    with pytest.raises(SystemExit) as ended:
        harness.run_tables(argparse.ArgumentParser(), *tables)
    return ended.value.code


@pytest.mark.parametrize(
    ("relation", "value", "missed"),
    [
        ("at least", 2, False),
        ("at least", 1.99, True),
        ("at least", math.nan, True),
        ("at most", 2, False),
        ("at most", 2.01, True),
        ("at most", math.nan, True),
    ],
)
def test_the_status_tells_of_a_missed_target(harness, capsys, relation, value, missed):
    status = status_of(harness, lambda _: print(harness.Target(relation, 2).check("Lead", value)))
    assert bool(status) == missed
    assert ("missed" in capsys.readouterr().out) == missed


def test_a_missing_peer_is_a_miss_and_the_next_table_runs(harness, monkeypatch, tmp_path):
    processes = import_module("processes")
    monkeypatch.setattr(processes, "PEERS", tmp_path / "python")

    def beside_peer(options):
        processes.timed_peer("-c", "pass")

    def slow(options):
        harness.Target("at least", 2).check("Lead", 1)

    first, second = status_of(harness, beside_peer, slow).splitlines()
    assert first.startswith("Missed: beside_peer was not measured.")
    assert second == "Missed: Lead: 1x, where the target is at least 2x"


def test_the_whole_run_lists_misses_and_crashes(harness, tmp_path):
    scripts = {"good.py": "", "slow.py": "exit('Missed: a\\nMissed: b')", "broken.py": "1 / 0"}
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        import_module("all").run(sys.executable, tmp_path / name)
    assert harness.misses == ["slow.py: a", "slow.py: b", "broken.py: exit 1"]
