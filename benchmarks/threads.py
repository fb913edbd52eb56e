"""Time training on 1, 2, 4, ... threads, through the real command. Prints a Markdown table.

Cores share caches and memory, so the table also gives what they can do here at best: the gain of
as many separate one-thread jobs, run side by side.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import geometric_mean, mean, median

from harness import print_header, print_row, scene
from training import HEADLINE, Case, ours

from somrpm._runtime.limits import default_threads

TOOLBOX_EXAMPLE = Case("sims", 6, None, "960,800,963", epochs=500)


def target(threads):
    """1.5x on two threads and 8x on sixteen, beyond which these scenes are too small to gain."""
    return min(max(threads / 2, 1.5), 8)


def seconds(case, threads, folder="out"):
    return ours(case, scene(case.kind, case.shape), threads, folder, watched=False)[0]


def side_by_side(case, jobs):
    with ThreadPoolExecutor(jobs) as pool:
        return mean(pool.map(partial(seconds, case, 1), (f"out-{job}" for job in range(jobs))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=default_threads(), help="the most to try")
    parser.add_argument("--quick", action="store_true", help="leave out the toolbox's example")
    options = parser.parse_args()
    if (most := options.threads) < 2:
        parser.error("this needs two threads or more")
    counts = [2**power for power in range((most - 1).bit_length())] + [most]
    print_header("Scene", "Map", "1 thread (s)", *counts[1:], "Gain", f"{most} separate jobs")
    gains = []
    for case in HEADLINE + [TOOLBOX_EXAMPLE] * (not options.quick):
        seconds(replace(case, epochs=6), most)  # compiles, and brings the scene into memory
        rounds = [
            [*(seconds(case, count) for count in counts), side_by_side(case, most)]
            for _ in range(options.repeats)
        ]
        *times, beside = map(median, zip(*rounds, strict=True))
        gains.append(times[0] / times[-1])
        name = case.name + ", the toolbox's example" * (case is TOOLBOX_EXAMPLE)
        print_row(
            name, f"{case.size} x {case.size}", *(f"{each:.2f}" for each in times),
            f"{gains[-1]:.2f}x", f"{most * times[0] / beside:.2f}x",
        )  # fmt: skip
    print(f"\nGeometric mean: {geometric_mean(gains):.2f}x (target {target(most):g}x)")
    sys.exit("The target was missed." if geometric_mean(gains) < target(most) else 0)


if __name__ == "__main__":
    main()
