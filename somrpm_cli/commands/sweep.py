import math
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import print_plans

MOST_VARIANTS = 1000
PIECES = re.compile(r"""(?<![^\s,\[{])(?:"[^"]*"|'[^']*')|.""", re.DOTALL)


def _values(text: str) -> list[str]:
    """Split at the commas that are in no brackets and no quotes."""
    values, depth = [""], 0
    for piece in PIECES.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    return list(dict.fromkeys(filter(None, map(str.strip, values))))


def _grid(
    context: click.Context, option: click.Parameter, texts: Sequence[str]
) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for text in texts:
        key, _, listed = map(str.strip, text.partition("="))
        if not (values := _values(listed)):
            raise click.BadParameter(f"{text!r} is not KEY=A,B, such as som.size=12,16,20.")
        if key in grid:
            raise click.BadParameter(f"{key} is given twice. List all its values in one place.")
        if key.partition(".")[0] in ("output", "reduction"):
            raise click.BadParameter(f"{key} changes no picture, so there is nothing to compare.")
        grid[key] = values
    if (count := math.prod(map(len, grid.values()))) > MOST_VARIANTS:
        raise click.BadParameter(f"that makes {count:,} pictures; the most is {MOST_VARIANTS:,}.")
    return grid


@click.command("sweep")
@click.argument("cube", type=options.PATH)
@options.output("DIR", "The folder for the table, the contact sheet, the pictures and the models.")
@click.option(
    "--vary", "grid", multiple=True, required=True, callback=_grid, metavar="KEY=A,B...",
    shell_complete=options.complete_key,
    help="A setting and its values. Repeatable: every combination is run.",
)  # fmt: skip
@options.settings
@options.limits
@options.hardware
@options.dry_run
def command(
    cube: Path, output: Path, grid: dict[str, list[str]], dry_run: bool, **shared: Any
) -> None:
    """Compare a grid of settings in one table and one contact sheet.

    \b
    Example:
      somrpm sweep scene.hdr -o trials --vary som.size=12,20 --vary "preprocess=[tic],[tic,sqrt]"
    """
    from somrpm_cli.job import Invocation
    from somrpm_cli.scopes import SCOPES

    call, variants = Invocation(**shared), []
    for values in product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        varied = [f"{key}={value}" for key, value in chosen.items()]
        try:
            config = call.config_with(varied)
        except ConfigError as error:
            raise ConfigError(f"with {' '.join(varied)}: {error}") from None
        variants.append((chosen, config))
    call.warn_of_unused(SCOPES["sweep"])
    job = call.job(variants[0][1])
    from somrpm_cli.sweeping import plans_of_sweep, sweep

    if dry_run:
        print_plans(plans_of_sweep(job, cube, variants))
    else:
        sweep(job, cube, variants, output)
