"""Run every benchmark, each in its own process, and end with the list of missed targets."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from harness import MISSED, ROOT, attempt, finish, machine, misses
from processes import PEERS

BENCHMARKS = (
    "picture", "commands", "readers", "mass_spectra", "training", "threads", "strategies", "gpu",
    "memory", "rpm", "report", "cluster", "reduction", "legibility", "sections", "palettes",
)  # fmt: skip
WITH_UMAP = ("picture", "legibility")


def run(python, script, *options):
    """Let the tables through, and take over the misses. A crash is a miss too."""
    done = subprocess.run(
        [python, script, *options],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.getenv("PYTHONPATH", "")])},
        stderr=subprocess.PIPE,
        text=True,
    )
    found = []
    for line in done.stderr.splitlines():
        if line.startswith(MISSED):
            found.append(line.removeprefix(MISSED))
        elif line != machine():
            print(line, file=sys.stderr)
    if done.returncode:
        misses.extend(f"{script.name}: {each}" for each in found or [f"exit {done.returncode}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="all, if none is named")
    parser.add_argument("--quick", action="store_true", help="leave UMAP out")
    options = parser.parse_args()
    print(machine())
    for name in options.names or BENCHMARKS:
        script = Path(__file__).with_name(f"{name}.py")
        print(f"\n## {script.name}", flush=True)
        python = PEERS if name == "gpu" else sys.executable  # it calls fastersom in its own process
        with attempt(script.name):
            run(python, script, *["--quick"] * (options.quick and name in WITH_UMAP))
    print("" if misses else "\nNo target was missed.", flush=True)
    finish()


if __name__ == "__main__":
    main()
