"""From a trained SOM to a model with colours."""

from somrpm_cli.color.fit import fit_palettes
from somrpm_cli.config.schema import Config
from somrpm_cli.model import Model, TrainedSom, model_config
from somrpm_cli.prepare.preparation import Preparation
from somrpm_cli.rpm.layout import Layout
from somrpm_cli.rpm.relax import lay_out
from somrpm_cli.threads import map_in_order


def laid_out(config: Config, som: TrainedSom, threads: int) -> tuple[Layout, ...]:
    return tuple(
        map_in_order(
            lambda rigidity: lay_out(
                som.weights, som.hits, som.grid, config.rpm, rigidity, config.seed
            ),
            config.rpm.rigidities,
            threads,
        )
    )


def coloured(
    config: Config,
    preparation: Preparation,
    som: TrainedSom,
    threads: int,
    layouts: tuple[Layout, ...] | None = None,
) -> Model:
    """`layouts` spares the RPM, where this SOM has been laid out with the same settings."""
    layouts = layouts or laid_out(config, som, threads)
    palettes = fit_palettes(som.means, som.hits, layouts, config)
    return Model(model_config(config), preparation, som, layouts, palettes)
