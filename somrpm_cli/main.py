"""The command line. Nothing heavy is imported until a command runs, so that --help is instant."""

import atexit
import gc
import io
import os
import sys
from typing import Any

import click

from somrpm import __version__
from somrpm._runtime.address_space import check_room_to_start, shortage_behind
from somrpm.errors import SomrpmError
from somrpm_cli.commands import (
    apply,
    classify,
    cluster,
    compare,
    config,
    figure,
    identify,
    image,
    info,
    recolor,
    reduce,
    roi,
    run,
    sweep,
    train,
)
from somrpm_cli.console import say, with_options


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SomrpmError as error:
            failure = error
        except Exception as error:
            if (shortage := shortage_behind(error)) is None:
                raise
            failure = shortage
        say(f"Error: {with_options(failure)}")
        raise click.exceptions.Exit(failure.exit_code)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="somrpm")
@click.pass_context
def cli(context: click.Context) -> None:
    """Turn a hyperspectral cube into one picture in which similar spectra have similar colours.

    \b
    Example:
      somrpm run scene.hdr -o result
    """
    check_room_to_start(computing=context.invoked_subcommand not in ("info", "config"))
    from somrpm._runtime.changes import noting_reads

    context.with_resource(noting_reads(afresh=True))


for module in (
    run, train, apply, recolor, roi, cluster, identify, compare, image, figure, sweep, reduce,
    classify, info, config,
):  # fmt: skip
    # Without this, Click cuts each summary off at the terminal's edge.
    module.command.short_help = module.command.get_short_help_str(limit=200)
    cli.add_command(module.command)


def main() -> None:
    from somrpm_cli.signals import stop_on_signals

    stop_on_signals()
    # We run our own threads. BLAS would start one for each core of the node, whatever the job got.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["VECLIB_MAXIMUM_THREADS"] = "1"
    for stream in (sys.stdout, sys.stderr):  # Windows would write files and pipes in a code page
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    # Imports make many objects and little garbage: look for it seldom, and not at all on exit.
    gc.set_threshold(250_000)
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    if sys.platform == "win32":
        from somrpm_cli.shells import expanded

        arguments = [word for argument in arguments for word in expanded(argument)]
    cli(arguments, prog_name="somrpm")
