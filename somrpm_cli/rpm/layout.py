"""Where the relational perspective map put the neurons."""

from dataclasses import dataclass

from somrpm_cli.arrays import Array


@dataclass(frozen=True)
class Layout:
    rigidity: float
    places: Array  # (neurons, 2): u and v in [0, 1)
    flat_energy: Array  # by iteration; empty if the stage is off
    ring_energy: Array
