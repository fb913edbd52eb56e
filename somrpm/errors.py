"""Errors that are not bugs. Each message names the cause and the remedy.

Messages name an argument in backticks, such as `memory`. The command shows its own option there.
"""

from collections.abc import Iterable


class SomrpmError(Exception):
    exit_code: int


class ConfigError(SomrpmError, ValueError):
    """A setting or an argument is wrong."""

    exit_code = 2


class InputError(SomrpmError, ValueError):
    """A cube, label file or model cannot be used."""

    exit_code = 3


class ResourceError(SomrpmError, RuntimeError):
    """An output cannot be written, or memory, a device or a cluster is lacking."""

    exit_code = 4


class MemoryLimitError(ResourceError, ValueError):
    """The memory limit is too small for the job."""


def combined_error(errors: Iterable[SomrpmError], message: str) -> SomrpmError:
    """Return one error that stands for several, with the highest of their exit codes."""
    return type(max(errors, key=lambda error: error.exit_code))(message)


def first_line(error: BaseException) -> str:
    """Return the gist of another library's error, which may be wrapped in a page of advice."""
    return str(error.__cause__ or error).strip().partition("\n")[0]
