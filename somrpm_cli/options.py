"""Options that mean the same in every command, each declared once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from somrpm.config import METHOD_NAMES
from somrpm.errors import ConfigError

PATH = click.Path(path_type=Path, readable=False)  # readers say better than Click what is wrong
LARGEST_NUMBER = 1e12


def together[F: Callable[..., Any]](*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _bytes(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    from somrpm._runtime.limits import parse_size

    try:
        return None if text is None else parse_size(text)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


def _one_config(context: click.Context, option: click.Parameter, names: list[str]) -> str | None:
    """Click would keep the last and drop the others without a word."""
    if len(set(names)) > 1:
        raise click.BadParameter("give it once. Put all settings into one file, or add --set.")
    return names[0] if names else None


def complete_key(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from somrpm.config.text import settings

    return [key for key in settings() if key.startswith(typed)]


def _complete_config(
    context: click.Context, option: click.Parameter, typed: str
) -> list[CompletionItem]:
    """Complete --config in a shell.

    A shell offers either words or files, so presets are offered where no file fits.
    """
    from somrpm.config.text import preset_names

    presets = [CompletionItem(name) for name in preset_names() if name.startswith(typed)]
    if presets and not any(Path().glob(f"{typed}*.yaml")):
        return presets
    return [CompletionItem(typed, "file")]


def output[F: Callable[..., Any]](metavar: str, meaning: str) -> Callable[[F], F]:
    return click.option("-o", "--output", required=True, type=PATH, metavar=metavar, help=meaning)


messages = together(
    click.option("-q", "--quiet", is_flag=True, help="Say nothing but warnings and errors."),
    click.option("-v", "--verbose", is_flag=True, help="Log more detail."),
)
settings = together(
    click.option(
        "-c",
        "--config",
        "config_name",
        multiple=True,
        callback=_one_config,
        shell_complete=_complete_config,
        metavar="FILE|PRESET",
        help="A YAML file, or one of: default, airborne, maldi, tofsims, raman, quick, published.",
    ),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        shell_complete=complete_key,
        metavar="KEY=VALUE",
        help="Change one of the settings that `somrpm config` lists. Repeatable; wins over -c.",
    ),
    messages,
)
limits = together(
    click.option(
        "--threads",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="Default: all CPUs that the job may use.",
    ),
    click.option(
        "--memory",
        callback=_bytes,
        metavar="SIZE",
        help="A limit, such as 4G. Default: all memory that the job may use.",
    ),
)
hardware = together(
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        default="cpu",
        help="Where to train and map.",
    ),
    click.option(
        "--scheduler", metavar="ADDRESS", help="A Dask scheduler's address or scheduler file."
    ),
)
dry_run = click.option(
    "--dry-run",
    is_flag=True,
    help="Print the bands to be dropped and the space needed; write nothing.",
)
polygons = click.option(
    "--polygons", is_flag=True, help="Write the map as polygons too, in a GeoPackage."
)
cubes = together(
    click.argument("cubes", nargs=-1, type=PATH, metavar="CUBE..."),
    click.option(
        "--list",
        "list_file",
        type=PATH,
        metavar="FILE",
        help="More cubes: one path a line, relative to this file.",
    ),
)


def finite(context: click.Context, option: click.Parameter, number: float | None) -> float | None:
    """Refuse NaN, which Click's ranges let through, and huge numbers."""
    if number is not None and not number < LARGEST_NUMBER:
        raise click.BadParameter(f"{number} is out of range.")
    return number


def library[F: Callable[..., Any]](required: bool = False) -> Callable[[F], F]:
    return together(
        click.option(
            "--library",
            type=PATH,
            required=required,
            metavar="FILE",
            help="Take names from this spectral library: ENVI .sli, or a table of named spectra.",
        ),
        click.option("--continuum", is_flag=True, help="Remove the continuum before matching."),
        click.option(
            "--max-angle",
            type=click.FloatRange(0, 90, min_open=True),
            callback=finite,
            metavar="DEGREES",
            help="A match beyond this angle is unknown. Default: set from how the scene matches.",
        ),
    )


finished_run = together(
    click.argument("run_dir", type=PATH),
    click.option("--cube", type=PATH, metavar="FILE", help="The run's cube, if it was moved."),
    click.option("--model", type=PATH, metavar="FILE", help="Its model, if that was moved."),
    settings,
    limits,
    dry_run,
)

METHODS = click.Choice(METHOD_NAMES, case_sensitive=False)
feature_options = together(
    click.option("--features", type=int, metavar="N", help="How many features. Default: 10."),
    click.option(
        "--smooth",
        is_flag=True,
        default=None,
        help="Pass the features through an edge-keeping 9 x 9 filter.",
    ),
    click.option(
        "--label-field",
        metavar="NAME",
        help="The shapes' field with the class, or the labels' array in a .mat file.",
    ),
)
