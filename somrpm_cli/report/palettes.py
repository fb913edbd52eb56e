"""The palettes that the report offers besides the model's own."""

from typing import get_args

from somrpm.color import Palette
from somrpm.color.palette import FROM_RING, RING_PALETTES, fit_palette, fit_without_ring
from somrpm.config.schema import Config, PaletteName
from somrpm.model import Model, TrainedSom, neuron_statistics
from somrpm.preprocessing.preparation import Preparation
from somrpm_cli.figures.neuron_maps import for_last_model

MOST_NEURONS_TO_FIT = 32**2


def fit_ringless(preparation: Preparation, som: TrainedSom, config: Config) -> list[Palette]:
    """Fit those that need no layout, except the main one, unless they would take long."""
    known = neuron_statistics(preparation, som)
    return [
        fit_without_ring(name, som.means, som.hits, config, known)
        for name in get_args(PaletteName)
        if name not in (*FROM_RING, config.color.palette)
        and som.grid.neurons <= MOST_NEURONS_TO_FIT
    ]


@for_last_model
def ringless_palettes(model: Model) -> list[Palette]:
    return fit_ringless(model.preparation, model.som, model.config)


@for_last_model
def ring_palettes(model: Model) -> list[Palette]:
    """Fit those of each layout, unless they are stored or would take long."""
    som, stored = model.som, {(palette.name, palette.rigidity) for palette in model.palettes}
    known = neuron_statistics(model.preparation, som)
    return [
        fit_palette(name, som.means, som.hits, layout, model.config, known)
        for name in (FROM_RING if som.grid.neurons <= MOST_NEURONS_TO_FIT else RING_PALETTES)
        for layout in model.layouts
        if (name, layout.rigidity) not in stored
    ]
