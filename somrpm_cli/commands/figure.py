import logging
from pathlib import Path
from typing import Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.commands.image import FIGURE_SUFFIXES

log = logging.getLogger(__name__)

PROGRAM_BYTES, BYTES_PER_SQUARE_MM = 300 << 20, 5000  # the latter of the width squared


def _width(context: click.Context, option: click.Parameter, text: str) -> float:
    width = click.FLOAT(text.strip().removesuffix("mm"), option, context)
    if not 60 <= width <= 400:
        raise click.BadParameter("give 60 to 400 mm, such as 85 for one column or 180 for two.")
    return width


@click.command("figure")
@click.argument("folder", type=options.PATH, metavar="DIR")
@options.output("FILE", "A .pdf, .svg or .png. NAME_methods.txt goes beside it.")
@click.option(
    "--width", default="180", callback=_width, metavar="MM",
    help="Of the whole figure, such as 85 for one column. Default: 180.",
)  # fmt: skip
@click.option(
    "--spectra", "count", type=click.IntRange(1, 20), default=6, metavar="N",
    help="How many main colours, or of the largest classes, get a spectrum. Default: 6.",
)  # fmt: skip
@click.option(
    "--y-label", metavar="TEXT", help="What the spectra's values are, such as reflectance."
)
@click.option(
    "--slice", "z", type=click.IntRange(0), metavar="K",
    help="The slice of a volume, from 0. Default: the middle one.",
)  # fmt: skip
@options.messages
@options.limits
def command(
    folder: Path, output: Path, width: float, count: int, y_label: str | None, z: int | None,
    **shared: Any,
) -> None:  # fmt: skip
    """Make a figure for a paper, with its caption and a methods paragraph.

    DIR is a folder of run, apply, cluster, identify or classify.

    \b
    Example:
      somrpm figure result -o figure.pdf --width 85
    """
    if output.suffix.lower() not in FIGURE_SUFFIXES:
        raise ConfigError(
            f"cannot tell the format of the output {output.name}. "
            "End its name in .pdf, .svg or .png."
        )
    from somrpm._runtime.files import writing
    from somrpm.config.schema import Config
    from somrpm.engine.memory import too_little
    from somrpm_cli.figures import plotting
    from somrpm_cli.figures.methods import methods_text
    from somrpm_cli.figures.paper_figure import main_spectra, render_figure
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.folder import is_as_written
    from somrpm_cli.outputs.staging import OutputFile
    from somrpm_cli.result_folder import read_result

    memory = Invocation(None, (), **shared).job(Config()).resources.memory
    if memory < (need := PROGRAM_BYTES + round(BYTES_PER_SQUARE_MM * width**2)):
        raise too_little(memory, need, f"a figure {width:g} mm wide")
    if is_as_written(output):
        raise ConfigError(f"{output} is another command's output. Choose another name.")
    result, methods = read_result(folder, count), output.with_name(f"{output.stem}_methods.txt")
    with OutputFile(output, result.raster.files) as file:
        views = result.views(z, round(width / plotting.MM_PER_INCH * plotting.DPI))
        shown, place = main_spectra(result, count), result.location.georeference
        masses = result.bands.axis is not None and result.bands.axis.unit == "m/z"
        quantity = y_label or ("mean intensity" if masses else "mean value")
        figure = render_figure(result, views, shown, width, quantity, output.suffix)
        text = methods_text(result, views, shown, place.crs_name if place else None)
        with writing(output):
            file.stage().write_bytes(figure)
            file.stage().with_name(methods.name).write_text(text, encoding="utf-8")
        file.commit()
    letters = plotting.missing_letters("".join([quantity, *(each.name for each in result.entries)]))
    if letters and output.suffix.lower() != ".svg":
        log.warning("the font lacks %.20s, so boxes stand there; an .svg keeps them", letters)
    log.info("Wrote %s, %g mm wide, and %s", output, width, methods.name)
