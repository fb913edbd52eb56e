"""The one place that turns errors into messages and exit codes."""

from typing import Any

import click

from somrpm_cli.cli.streams import say
from somrpm_cli.errors import ResourceError, SomrpmError


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SomrpmError as error:
            fault = error
        except MemoryError:
            fault = ResourceError("out of memory. Give --memory a limit that this job really has.")
        say(f"Error: {fault}")
        raise click.exceptions.Exit(fault.exit_code)
