"""Data goes to stdout and messages to stderr. Either may be a closed pipe or a full disk."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import click

from somrpm.errors import ResourceError, SomrpmError, combined_error


def say(message: str) -> None:
    """Write to stderr. If that fails, the job goes on without its log."""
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


log = logging.getLogger(__name__)

SHOWN_ITEMS = 6
Facts = dict[str, Any]
# The library's messages name its arguments in backticks. Here, they are options.
OPTIONS = {
    r"`(memory|threads|scheduler|width)`": r"--\1",
    r"`device=(\w+)`": r"--device \1",
    r"`label_field`": "--label-field",
    r"`(input\.\w+=\w+)`": r"--set \1",
    r"`(input\.\w+=\S+)`": r'--set "\1"',  # cmd knows no single quotes
}


def with_options(error: SomrpmError) -> str:
    text = str(error)
    for argument, option in OPTIONS.items():
        text = re.sub(argument, option, text)
    return text


def print_facts(facts: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        finite = {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in facts.items()
        }
        show(json.dumps(finite, allow_nan=False))
        return
    for key, value in facts.items():
        if key != "config":
            show(f"{key.replace('_', ' ') + ':':<20}{_text(value, whole=key == 'spectrum')}")


def print_plans(plans: Mapping[str, Callable[[], dict[str, Any]]]) -> None:
    """Make and print each named plan of a dry run. One that fails does not stop the others."""
    errors = []
    for name, plan in plans.items():
        try:
            facts = plan()
        except SomrpmError as error:
            if len(plans) == 1:
                raise
            log.error("%s would be skipped: %s", name, with_options(error))
            errors.append(error)
        else:
            print_facts(facts)
    if errors:
        raise combined_error(errors, f"{len(errors)} of {len(plans)} would fail.")


def _text(value: Any, whole: bool = False) -> str:
    if value is None or value in ([], {}):
        return "none"
    if isinstance(value, dict):
        return "; ".join(f"{item} ({key})" for key, item in value.items())
    if isinstance(value, list):
        shown = value if whole or len(value) <= SHOWN_ITEMS else [*value[:2], "...", *value[-2:]]
        return ", ".join(map(_text, shown))
    if isinstance(value, float):
        return f"{value:.8g}"
    return str(value).encode(errors="replace").decode()  # a file's name may not be valid Unicode
