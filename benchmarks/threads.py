"""Time training on one thread and on two, through the real command. Prints a Markdown table.

Cores share caches and memory, so the table also gives what two of them can do here at best: the
gain of two separate one-thread jobs, run side by side.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean, mean

from harness import in_turns, print_header, print_row, scene
from training import HEADLINE, Case, ours

TARGET = 1.5
TOOLBOX_EXAMPLE = Case("sims", 6, None, "960,800,963", epochs=500)


def seconds(case, threads, folder="out"):
    return ours(case, scene(case.kind, case.shape), threads, folder, watched=False)[0]


def side_by_side(case):
    with ThreadPoolExecutor(2) as pool:
        return mean(pool.map(partial(seconds, case, 1), ("out", "out-beside")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print_header("Scene", "Map", "One thread (s)", "Two (s)", "Gain", "Two separate jobs")
    gains = []
    for case in (*HEADLINE, TOOLBOX_EXAMPLE):
        measures = partial(seconds, case, 1), partial(seconds, case, 2), partial(side_by_side, case)
        one, two, beside = in_turns(repeats, *measures)
        gains.append(one / two)
        figures = f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}x", f"{2 * one / beside:.2f}x"
        name = case.name + ", the toolbox's example" * (case is TOOLBOX_EXAMPLE)
        print_row(name, f"{case.size} x {case.size}", *figures)
    print(f"\nGeometric mean: {geometric_mean(gains):.2f}x (target {TARGET}x)")
    sys.exit("The target was missed." if geometric_mean(gains) < TARGET else 0)


if __name__ == "__main__":
    main()
