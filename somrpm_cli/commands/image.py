import logging
import math
from pathlib import Path
from typing import Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import print_facts

log = logging.getLogger(__name__)

FIGURE_SUFFIXES, VALUE_SUFFIXES = (".png", ".pdf", ".svg"), (".tif", ".tiff")
MOST_PANELS, MOST_OVERLAID = 24, 6
DRAWING_BYTES = 150 << 20  # matplotlib and its canvas


def _limits(
    context: click.Context, option: click.Parameter, text: str | None
) -> tuple[float, float] | None:
    if text is None:
        return None
    low, _, high = text.partition(",")
    limits = click.FLOAT(low, option, context), click.FLOAT(high, option, context)
    if not -math.inf < limits[0] < limits[1] < math.inf:
        raise click.BadParameter("give the lower value first, such as 0,500.")
    return limits


def _slice(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """Take z=K too, as `roi` does."""
    return None if text is None else click.IntRange(0)(text.removeprefix("z="), option, context)


@click.command("image")
@click.argument("cube", type=options.PATH)
@options.output("FILE", "A figure (.png, .pdf or .svg), or the values (.tif).")
@click.option(
    "--at", "names", multiple=True, required=True, metavar="PLACE",
    help="An m/z, a wavelength or another place on the axis; a band's name; or 'band 12'. "
    "Repeat it for a sheet.",
)  # fmt: skip
@click.option(
    "--width", metavar="W",
    help="Sum a window of this whole width, such as 0.2 or 50ppm. Default: one peak or band.",
)  # fmt: skip
@click.option("--overlay", is_flag=True, help="Draw up to six in one picture, each in its colour.")
@click.option(
    "--normalise", "--normalize", "normalize", is_flag=True, help="Divide by each pixel's total."
)
@click.option(
    "--slice", "z", callback=_slice, metavar="K",
    help="The slice of a volume, from 0. Default: the sum of all.",
)  # fmt: skip
@click.option(
    "--range", "limits", callback=_limits, metavar="LOW,HIGH",
    help="The ends of the colour scale. Default: all but the hot pixels.",
)  # fmt: skip
@options.settings
@options.limits
@options.dry_run
def command(
    cube: Path, output: Path, names: tuple[str, ...], width: str | None, overlay: bool,
    normalize: bool, z: int | None, limits: tuple[float, float] | None, dry_run: bool,
    **shared: Any,
) -> None:  # fmt: skip
    """Draw ions or bands, with a colour bar and a scale bar.

    \b
    Example:
      somrpm image scene.hdr --at 660 --at 850 -o bands.png
      somrpm image section.imzML --at 760.58 -o ion.pdf
    """
    import numpy as np

    from somrpm._runtime.files import writing
    from somrpm.analysis.band_images import BandImages, open_for_images
    from somrpm.config.text import changed
    from somrpm.engine.dataset import Backend
    from somrpm.io.writers import write_raster
    from somrpm_cli.dry_run import space_facts
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.staging import OutputFile
    from somrpm_cli.scopes import SOM, Scope

    call = Invocation(**shared)
    # No map is trained, so none must count against the memory limit.
    job = call.job(changed(call.config_with(()), {"preprocess": [], "som.size": 2}))
    call.warn_of_unused(Scope(("preprocess", "denoise.", "savgol.", *SOM, "output.", "reduction.")))
    draws = _is_figure(output, len(names), overlay, limits)
    scene = open_for_images(cube, job.config, job.resources, names, width)
    if z is not None and z >= scene.cube.depth:
        raise ConfigError(
            f"--slice {z}: the slices of {cube} run from 0 to {scene.cube.depth - 1}."
        )
    with Backend(job.resources, DRAWING_BYTES * draws).dataset([scene], job.config) as dataset:
        if dry_run:
            found = BandImages.find(dataset, names, width)
            space = space_facts([scene], dataset.plan, 4 * len(names) * scene.pixels)
            images = {"images": "; ".join(window.label for window in found.windows)}
            print_facts(images | found.statistics.bands.summary() | space)
            return
        with OutputFile(output, [*scene.files, *job.settings_files]) as file:
            found = BandImages.find(dataset, names, width)
            labels, values = [window.label for window in found.windows], found.read(normalize)
            if draws:
                from somrpm_cli.figures.band_figures import BandFigure

                masses = scene.cube.axis is not None and scene.cube.axis.unit == "m/z"
                quantity = "share of the total" if normalize else "intensity" if masses else "value"
                figure = BandFigure(
                    cube.name, labels, values, scene.location, quantity, masses, limits, z, overlay
                )
                with writing(output):
                    file.stage().write_bytes(figure.render(output.suffix))
            else:
                layers = np.moveaxis(values if z is None else values[:, z : z + 1], 0, -1)
                write_raster(
                    file.stage(), lambda k, start, stop: layers[k, start:stop], layers.shape,
                    np.float32, location=scene.location, nodata=np.nan, band_names=labels,
                )  # fmt: skip
            file.commit()
    log.info("Wrote %s: %s", output, "; ".join(labels))


def _is_figure(output: Path, count: int, overlay: bool, limits: object) -> bool:
    """Refuse now what the output cannot hold."""
    if output.suffix.lower() in VALUE_SUFFIXES:
        if overlay or limits:
            raise ConfigError(
                "a .tif holds the values, so --overlay and --range do not apply. "
                "For a figure, end the output's name in .png, .pdf or .svg."
            )
        return False
    if output.suffix.lower() not in FIGURE_SUFFIXES:
        raise ConfigError(
            f"cannot tell the format of the output {output.name}. "
            "End its name in .png, .pdf or .svg for a figure, or in .tif for the values."
        )
    if count > (most := MOST_OVERLAID if overlay else MOST_PANELS):
        raise ConfigError(
            f"{'an overlay' if overlay else 'a sheet'} holds at most {most} images, not {count}. "
            "Make several, or write the values to a .tif."
        )
    return True
