"""Time training on 1, 2, 4 and more threads, through the real command."""

import argparse
from statistics import geometric_mean

import numpy as np
from harness import Target, print_header, print_row, run_tables
from training import SCENES, Case, add_scene_options, as_asked, ours, warm_up

from somrpm._runtime.limits import default_threads

GAINS = {2: Target("at least", 1.5), 16: Target("at least", 8)}
# The size of the MATLAB toolbox's example, which has enough work for many cores.
LARGE = Case("sims", (960, 800, 963), 6, epochs=500)


def threads(options):
    most = options.threads
    if most > 1:
        counts = [2**power for power in range((most - 1).bit_length())] + [most]
        print_gains(counts, SCENES + [LARGE] * (most >= max(GAINS)), options)
    for count, target in GAINS.items():
        if count > most:
            print(f"\nSkipped: the gain on {count} cores ({target}), as this run has {most}.")


def print_gains(counts, cases, options):
    names = [name for count in counts[1:] for name in (f"{count} threads (s)", "Gain")]
    print_header("Scene, pixels x bands", "Map", "1 thread (s)", *names)
    gains = []
    for case in (as_asked(case, options) for case in cases):
        warm_up(case, counts[-1])
        rounds = [[ours(case, count)[0] for count in counts] for _ in range(options.repeats)]
        alone, *times = np.median(rounds, axis=0)
        gains.append([alone / each for each in times])
        cells = [cell for each in times for cell in (f"{each:.2f}", f"{alone / each:.2f}x")]
        print_row(*case.cells, f"{alone:.2f}", *cells)
    cells = []
    for count, mean in zip(counts[1:], map(geometric_mean, np.transpose(gains)), strict=True):
        cells += ["", f"**{mean:.2f}x**"]
        if count in GAINS:
            cells[-1] += f" ({GAINS[count].check(f'Gain on {count} threads', mean)})"
    print_row("Geometric mean", "", "", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=default_threads(), help="the most to try")
    parser.add_argument("--repeats", type=int, default=2)
    add_scene_options(parser)
    run_tables(parser, threads)
