"""From a trained map to its palettes. `torus` and `rgb` read colors off the points on the ring."""

from collections.abc import Callable

import numpy as np

from somrpm._typing import Array
from somrpm.color import NeuronStatistics, Palette
from somrpm.color.mended import mended_palette
from somrpm.color.solid import solid_palette
from somrpm.color.space import to_bytes, to_lab, to_srgb
from somrpm.config.schema import Config, PaletteName
from somrpm.rpm.layout import Layout, ring_points

# Placed, tilted and sized so that the whole ring just fits inside sRGB.
RING_CENTER = np.array([57.6, 13.9, 5.7])
RING_AXES = 103 * np.array([[-0.3616, 0.9323, 0], [0, 0, 1], [0.9323, 0.3616, 0]])  # x, y, z


def torus_palette(layout: Layout) -> Palette:
    lab = RING_CENTER + ring_points(layout.places) @ RING_AXES
    return Palette("torus", layout.rigidity, to_bytes(to_srgb(lab)), lab)


def rgb_palette(layout: Layout) -> Palette:
    srgb = ring_points(layout.places) + 0.5
    return Palette("rgb", layout.rigidity, to_bytes(srgb), to_lab(srgb))


RING_PALETTES: dict[PaletteName, Callable[[Layout], Palette]] = {
    "torus": torus_palette,
    "rgb": rgb_palette,
}
FROM_RING: tuple[PaletteName, ...] = ("mended", *RING_PALETTES)  # these depend on the rigidity
MENDED_EXPONENT = 0.6


def fit_palette(
    name: PaletteName, weights: Array, hits: Array, layout: Layout, config: Config,
    statistics: NeuronStatistics = NeuronStatistics(),  # noqa: B008  (it is immutable)
) -> Palette:  # fmt: skip
    if name in RING_PALETTES:
        return RING_PALETTES[name](layout)
    if name == "mended":
        ring, exponent = torus_palette(layout), config.color.exponent or MENDED_EXPONENT
        return mended_palette(ring, weights, hits, config.rpm.metric, exponent, statistics)
    return fit_without_ring(name, weights, hits, config, statistics)


def fit_without_ring(
    name: PaletteName, weights: Array, hits: Array, config: Config, statistics: NeuronStatistics
) -> Palette:
    exponent = config.color.exponent or 1.0
    return solid_palette(name, weights, hits, config.rpm.metric, exponent, statistics)


def fit_palettes(
    weights: Array,
    hits: Array,
    layouts: tuple[Layout, ...],
    config: Config,
    statistics: NeuronStatistics,
) -> tuple[Palette, ...]:
    """Return one palette for each layout, after the main one if that does not use the ring."""
    name = config.color.palette
    if name in FROM_RING:
        return tuple(fit_palette(name, weights, hits, each, config, statistics) for each in layouts)
    main = fit_palette(name, weights, hits, layouts[0], config, statistics)
    return main, *map(torus_palette, layouts)
