"""Time RPM steps beside the same steps in plain NumPy: python benchmarks/rpm.py"""

import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from harness import print_header, print_row
from scipy.spatial.distance import cdist

from somrpm.rpm.distances import pair_distances
from somrpm.rpm.layout import Stage, relax

sys.path.append(str(Path(__file__).parents[1] / "tests" / "rpm"))
import rpm_oracle

TARGET = 10
SIZES_AND_STEPS = {6: 100, 10: 100, 16: 50, 24: 10, 32: 5}


def step_seconds(size, steps, rigidity, on_ring):
    """Return the seconds a step in NumPy and in somrpm, after checking that the two agree."""
    weights = np.random.default_rng(0).random((size**2, 200))
    start, rate = rpm_oracle.start(size, True), 0.01 if on_ring else 0.5
    matrix, table = cdist(weights, weights), pair_distances(weights, "euclidean")
    plain = partial(rpm_oracle.stage, start, matrix, rigidity, on_ring, rate, steps, steps)
    ours = partial(relax, start, table, rigidity, Stage(on_ring, rate, steps, 0.9999, steps))
    np.testing.assert_allclose(ours()[1][:6], plain()[1][:6], rtol=1e-9)
    return [min(timeit.repeat(run, number=1, repeat=3)) / (steps + 1) for run in (plain, ours)]


def main():
    print("Microseconds a step, NumPy / somrpm, on one thread")
    cases = [(rigidity, on_ring) for rigidity in (0, 0.3) for on_ring in (False, True)]
    names = [f"{'Ring' if on_ring else 'Flat'}, rigidity {p}" for p, on_ring in cases]
    print_header("Map", *names)
    leads = []
    for size, steps in SIZES_AND_STEPS.items():
        times = [step_seconds(size, steps, *case) for case in cases]
        leads += [plain / ours for plain, ours in times]
        cells = [f"{1e6 * a:,.0f} / {1e6 * b:,.1f} ({a / b:.0f}x)" for a, b in times]
        print_row(f"{size} x {size}", *cells)
    print(f"\nLeast lead: {min(leads):.1f}x (target {TARGET}x)")
    sys.exit("The target was missed." if min(leads) < TARGET else 0)


if __name__ == "__main__":
    main()
