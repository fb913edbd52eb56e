"""Time RPM steps on one thread, beside the same steps in plain NumPy."""

import argparse
import timeit
from functools import partial

import numpy as np
from harness import Target, from_tests, print_header, print_row, run_tables
from scipy.spatial.distance import cdist

from somrpm.rpm.distances import pair_distances
from somrpm.rpm.layout import Stage, relax

rpm_oracle = from_tests("rpm/rpm_oracle")

TARGET = Target("at least", 10)
SIZES_AND_STEPS = {10: 100, 20: 20, 32: 5}


def step_seconds(size, steps, rigidity, on_ring):
    """Return the seconds a step in NumPy and in somrpm, after checking that the two agree."""
    weights = np.random.default_rng(0).random((size**2, 200))
    start, rate = rpm_oracle.start(size, True), 0.01 if on_ring else 0.5
    matrix, table = cdist(weights, weights), pair_distances(weights, "euclidean")
    plain = partial(rpm_oracle.stage, start, matrix, rigidity, on_ring, rate, steps, steps)
    ours = partial(relax, start, table, rigidity, Stage(on_ring, rate, steps, 0.9999, steps))
    np.testing.assert_allclose(ours()[1][:6], plain()[1][:6], rtol=1e-9)
    return [min(timeit.repeat(run, number=1, repeat=3)) / (steps + 1) for run in (plain, ours)]


def rpm(options):
    print_header("Map", "Rigidity", "somrpm (µs a step)", "NumPy (µs a step)", "Lead", "Target")
    for size, steps in SIZES_AND_STEPS.items():
        for rigidity in (0, 0.3):
            stages = [step_seconds(size, steps, rigidity, on_ring) for on_ring in (False, True)]
            plain, ours = 1e6 * np.mean(stages, axis=0)
            target = TARGET.check(f"RPM of {size} x {size}, rigidity {rigidity}", plain / ours)
            cells = f"{ours:,.0f}", f"{plain:,.0f}", f"{plain / ours:.0f}x"
            print_row(f"{size} x {size}", rigidity, *cells, target)


if __name__ == "__main__":
    run_tables(argparse.ArgumentParser(description=__doc__), rpm)
