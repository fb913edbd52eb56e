"""A color for each neuron, and scores of the resulting picture."""

from dataclasses import dataclass

from somrpm._typing import Array


@dataclass(frozen=True)
class Palette:
    name: str
    rigidity: float | None  # None where the palette does not depend on the RPM
    rgb: Array  # (neurons, 3) uint8 sRGB
    lab: Array  # (neurons, 3), before rounding to 8 bits


@dataclass(frozen=True)
class NeuronStatistics:
    """What `auto` knows of the neurons, beyond their weights."""

    noise: float = 0.0  # the distance that noise puts between two pixels
    brightness: Array | None = None  # of each neuron
    pulls: Array | None = None  # (neurons, features): towards similar neighbors in the scene
