"""Data goes to stdout and messages to stderr. Either may be a closed pipe or a full disk."""

import os
from contextlib import suppress

import click

from somrpm_cli.errors import ResourceError


def say(message: str) -> None:
    """A lost log is no reason to lose the job."""
    try:
        click.echo(message, err=True)
    except OSError:
        _discard(2)


def show(data: str) -> None:
    try:
        click.echo(data)
    except OSError as error:
        _discard(1)
        raise ResourceError(f"cannot write to stdout: {error.strerror}.") from None


def _discard(descriptor: int) -> None:
    # Python would try what is left in the buffer again on exit, and end with its own code.
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
