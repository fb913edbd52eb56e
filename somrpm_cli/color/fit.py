"""From a trained map to its palettes."""

from somrpm_cli.arrays import Array
from somrpm_cli.color.palette import Palette
from somrpm_cli.color.ring_colours import rgb_palette, torus_palette
from somrpm_cli.color.solid import solid_palette
from somrpm_cli.config.schema import Config, PaletteName
from somrpm_cli.rpm.layout import Layout

RING_PALETTES = {"torus": torus_palette, "rgb": rgb_palette}


def fit_palette(
    name: PaletteName, weights: Array, hits: Array, layout: Layout, config: Config
) -> Palette:
    if name in RING_PALETTES:
        return RING_PALETTES[name](layout)
    return solid_palette(name, weights, hits, config.rpm.metric, config.color.exponent)


def fit_palettes(
    weights: Array, hits: Array, layouts: tuple[Layout, ...], config: Config
) -> tuple[Palette, ...]:
    """Return one palette for each layout, after the main one if that does not use the ring."""
    name = config.color.palette
    if name in RING_PALETTES:
        return tuple(map(RING_PALETTES[name], layouts))
    return fit_palette(name, weights, hits, layouts[0], config), *map(torus_palette, layouts)
