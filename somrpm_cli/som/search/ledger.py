"""Keep the neurons' fixed-point sums up to date, by moving only the pixels that change neuron."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import kernel_part
from somrpm_cli.som.search.rows import Rows, fetch, transfer

LOOK_AHEAD = 6


class Ledger(NamedTuple):
    held: Array  # the neuron in whose sum each pixel is; empty if no sums are wanted
    scales: Array
    totals: Array  # a row a neuron, with the count in its last column; a last row for "none yet"


NO_LEDGER = Ledger(np.empty(0, np.uint16), np.empty(0), np.empty((0, 0), np.int64))


@kernel_part
def move_changed(
    rows: Rows, order: Array, start: int, stop: int, best: Array, ledger: Ledger, changed: Array
) -> None:
    """Move the pixels order[start:stop] to their `best` neurons. `changed` is only a buffer."""
    held, count = ledger.held, np.uint64(0)
    for index in range(np.uint64(start), np.uint64(min(stop, len(held)))):
        changed[count] = index
        count += np.uint64(held[index] != best[index])
    for step in range(-LOOK_AHEAD, np.int64(count)):
        if step + LOOK_AHEAD < count:
            fetch(rows, order[changed[step + LOOK_AHEAD]])
        if step >= 0:
            place = changed[step]
            source, target = ledger.totals[held[place]], ledger.totals[best[place]]
            transfer(rows, order[place], ledger.scales, source, target)
            source[-1] -= 1
            target[-1] += 1
            held[place] = best[place]
