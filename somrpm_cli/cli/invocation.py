"""Turn the shared options into a configuration, a log and a job."""

import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from somrpm_cli.cli.streams import say
from somrpm_cli.config.loading import (
    changed,
    changes_in_options,
    changes_in_text,
    find_config,
    folder_of,
    typed_path,
)
from somrpm_cli.config.schema import Config
from somrpm_cli.config.text import render_value, value_of
from somrpm_cli.errors import ConfigError, InputError
from somrpm_cli.runtime import Resources, default_memory, default_threads

if TYPE_CHECKING:
    from somrpm_cli.pipeline.job import Job

log = logging.getLogger(__name__)

CHANGED_BY = {"rpm": "recolor", "color": "recolor", "reduction": "classify"}


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        say(label + record.getMessage())


@dataclass(frozen=True)
class Invocation:
    config_name: str | None
    assignments: Sequence[str]
    quiet: bool
    verbose: bool
    threads: int | None = None
    memory: int | None = None
    device: str = "cpu"
    scheduler: str | None = None
    read: dict[str, str] = field(default_factory=dict)  # the file may be a pipe, so once only

    def __post_init__(self) -> None:
        logger = logging.getLogger("somrpm_cli")
        logger.handlers, logger.propagate = [_Stderr()], False
        logger.setLevel(
            logging.WARNING if self.quiet else logging.DEBUG if self.verbose else logging.INFO
        )

    def config(self) -> Config:
        return changed(Config(), self._file_changes() | changes_in_options(self.assignments))

    def config_over(self, stored: Config, free: tuple[str, ...]) -> Config:
        """Change a model's configuration. Only keys that start as in `free` can still change.

        A file may be the one that the model was trained with, so its other keys are passed over.
        """
        assigned = changes_in_options(self.assignments)
        changes = self._file_changes() | assigned
        wanted = changed(stored, changes)
        for key in changes:
            value = value_of(stored, key)
            if (
                not key.startswith(free)
                and value_of(wanted, key) != value
                and key != "som.init_weights"
            ):
                remedy = CHANGED_BY.get(key.partition(".")[0], "train")
                fixed = f"only `somrpm {remedy}` can change the model's {key}={render_value(value)}"
                if key in assigned:
                    raise ConfigError(f"{fixed}.")
                log.warning("%s; that setting of %s is not used", fixed, self.config_name)
        return changed(stored, {key: changes[key] for key in changes if key.startswith(free)})

    def job(self, config: Config | None = None, *lists: Path | None) -> "Job":
        config = config or self.config()
        from somrpm_cli.pipeline.job import Job

        resources = Resources(
            self.threads or default_threads(),
            default_memory() if self.memory is None else self.memory,
            self.device,
            self.scheduler,
        )
        files = [*lists, find_config(self.config_name) if self.config_name else None]
        return Job(
            config, resources, shlex.join(["somrpm", *sys.argv[1:]]), tuple(filter(None, files))
        )

    def _file_changes(self) -> dict[str, Any]:
        if self.config_name is None:
            return {}
        from somrpm_cli.readers import read_text

        path = find_config(self.config_name)
        try:
            if self.config_name not in self.read:
                self.read[self.config_name] = read_text(path)
            return changes_in_text(self.read[self.config_name], path)
        except InputError as error:
            raise ConfigError(str(error)) from None


def listed_cubes(named: Sequence[Path], list_file: Path | None) -> list[Path]:
    """Return each cube once, in the order given."""
    cubes = list(named)
    if list_file is not None:
        from somrpm_cli.readers import read_text

        for line in read_text(list_file).split("\n"):
            name = line.strip().strip('"')
            if name and not name.startswith("#"):
                cubes.append(typed_path(name, folder_of(list_file)))
    if not cubes:
        raise ConfigError("name at least one cube, on the command line or with --list.")
    distinct: dict[Path, Path] = {}
    for cube in cubes:
        distinct.setdefault(cube.absolute(), cube)
    return list(distinct.values())
