"""From a command's options to its job: the settings that it can honor, its limits, and its log."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from somrpm import __version__
from somrpm._runtime.files import read_text
from somrpm._runtime.limits import Resources
from somrpm._runtime.progress import stage, start_stopwatch
from somrpm.config.schema import Config, ReductionConfig
from somrpm.config.text import (
    Changes,
    changed,
    changes_in,
    find_config,
    folder_of,
    parse_yaml,
    render_value,
    settings,
    typed_path,
    value_of,
)
from somrpm.errors import ConfigError
from somrpm_cli.console import say
from somrpm_cli.scopes import SCOPES, Scope
from somrpm_cli.shells import quoted

if TYPE_CHECKING:
    from somrpm.engine.dataset import Dataset

log = logging.getLogger(__name__)

NOT_IN_MODELS = ("input.", "peaks.list", "som.init_weights")


@dataclass(frozen=True)
class Job:
    config: Config
    resources: Resources
    command: str = ""
    settings_files: tuple[Path, ...] = ()  # inputs too, which no output may replace

    def metrics(self) -> dict[str, Any]:
        """Return how every metrics.json begins."""
        return {"version": __version__, "command": self.command}

    @contextmanager
    def open(self, cubes: Sequence[Path]) -> Iterator[Dataset]:
        from somrpm.engine import open_backend
        from somrpm.engine.scene import open_scenes

        with open_backend(self.resources) as backend:
            with stage("read"):
                scenes = open_scenes(cubes, self.config.input, self.config.peaks, self.resources)
            with backend.dataset(scenes, self.config) as dataset:
                yield dataset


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

    def __post_init__(self) -> None:
        level = logging.WARNING if self.quiet else logging.DEBUG if self.verbose else logging.INFO
        for logger in map(logging.getLogger, ("somrpm", "somrpm_cli")):
            logger.handlers, logger.propagate = [_Stderr()], False
            logger.setLevel(level)

    @staticmethod
    def for_reduction(options: dict[str, Any]) -> Invocation:
        """Return the invocation of `reduce` or `classify`.

        An option that is named as a key under `reduction` acts as a last --set of that key.
        """
        shared = dict(options)
        for key in ReductionConfig.__struct_fields__:
            if (value := shared.pop(key, None)) not in (None, ()):
                text = json.dumps(value, ensure_ascii=False)
                shared["assignments"] += (f"reduction.{key}={text}",)
        return Invocation(**shared)

    def config(self) -> Config:
        config = self.config_with(())
        self.warn_of_unused(SCOPES[_command_name()])
        if _command_name() != "info" and not config.denoises:
            self.warn_of_unused(Scope(("denoise.",)))
        return config

    def config_with(self, assignments: Sequence[str]) -> Config:
        """Return the settings. These assignments win over --set, as that wins over the file."""
        changes = self._in_file | self._assigned | changes_in_options(assignments)
        if _command_name() not in ("reduce", "classify"):
            return changed(Config(), changes)
        # These filter only when asked, and make their own features from spectra.
        config = changed(Config(preprocess=()), changes)
        steps = ["denoise" if name == "auto" else name for name in config.preprocess]
        return changed(config, {"preprocess": steps})

    def config_over(self, stored: Config, scope: Scope) -> Config:
        """Change a model's or a run's configuration, as far as this command can.

        The file may be the one that the model was trained with, so it is never refused for that.
        """
        changes = self._in_file | self._assigned
        wanted = changed(stored, changes)
        self.warn_of_unused(scope)
        for key in changes:
            value = value_of(stored, key)
            if key.startswith(scope.free + scope.unused) or value_of(wanted, key) == value:
                continue
            fixed = f"only `somrpm {scope.remedy(key)}` can change {key}"
            known = not key.startswith(NOT_IN_MODELS) or scope.earlier_command == "run"
            if known:
                fixed += f", which is {render_value(value)}"
            if key in self._assigned:
                raise ConfigError(f"{fixed}.")
            if known:
                log.warning("%s; that setting of %s is not used", fixed, self.config_name)
        return changed(stored, {key: changes[key] for key in changes if key.startswith(scope.free)})

    def warn_of_unused(self, scope: Scope) -> None:
        """Warn of unused --set keys. A file may serve many commands, so it gets no warning."""
        if keys := [key for key in self._assigned if key.startswith(scope.unused)]:
            log.warning("this `somrpm %s` has no use for %s", _command_name(), ", ".join(keys))

    def job(self, config: Config | None = None, *lists: Path | None) -> Job:
        config = config or self.config()

        resources = Resources.of(self.threads, self.memory, self.device, self.scheduler)
        start_stopwatch()
        files = [*lists, find_config(self.config_name) if self.config_name else None]
        files += [Path(config.peaks.list)] if config.peaks.list else []
        command = " ".join(map(quoted, ["somrpm", *sys.argv[1:]]))
        return Job(config, resources, command, tuple(filter(None, files)))

    @cached_property
    def _assigned(self) -> Changes:
        return changes_in_options(self.assignments)

    @cached_property
    def _in_file(self) -> Changes:
        """Read only once, as the file may be a pipe."""
        return changes_in(self.config_name)


def _command_name() -> str:
    return str(click.get_current_context().command.name)


def listed_cubes(named: Sequence[Path], list_file: Path | None) -> list[Path]:
    """Return each cube once, in the order given."""
    cubes = list(named)
    if list_file is not None:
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


def changes_in_options(options: Iterable[str]) -> Changes:
    """Read the KEY=VALUE texts of --set."""
    changes: Changes = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, such as som.size=20, not {option!r}.")
        key = key.strip()
        # Unless quoted, a name or a path is meant to the letter, whatever YAML would make of it.
        literal = _is_text(key) and text.strip() not in ("", "null", "~") and text[0] not in "'\""
        changes |= changes_in({key: text if literal else parse_yaml(text, f"--set {key}")})
    return changes


def _is_text(key: str) -> bool:
    return key in settings() and any(
        isinstance(k, msgspec.inspect.StrType) for k in settings()[key].kinds
    )
