"""From YAML text and --set options to a checked Config."""

import difflib
import math
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml
from msgspec import inspect, structs

from somrpm_cli.config.schema import Config
from somrpm_cli.config.text import settings
from somrpm_cli.errors import ConfigError

Changes = dict[str, Any]  # by dotted key

PRESETS = Path(__file__).parent / "presets"
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them (1e-3 and 010, but not 1:30), and no key twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            twice = next(key for index, key in enumerate(keys) if key in keys[:index])
            raise yaml.MarkedYAMLError(None, None, f"duplicate key {twice!r}", node.start_mark)
        return super().construct_mapping(node, deep)


_INT, _FLOAT, _DATE = (f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "timestamp"))
_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if entry[0] not in (_INT, _FLOAT, _DATE)]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in (
    (_INT, r"[-+]?\d[\d_]{0,30}$"),
    (_FLOAT, r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\.inf|\.nan|\.NaN)$"),
):
    _Loader.add_implicit_resolver(_tag, re.compile(_pattern), list("-+.0123456789"))
_Loader.add_constructor(_INT, lambda loader, node: int(node.value.replace("_", "")))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def find_config(name: str) -> Path:
    if Path(name).exists() and not Path(name).is_dir():
        return Path(name)
    if name in preset_names():
        return PRESETS / f"{name}.yaml"
    raise ConfigError(f"{name} is neither a file nor a preset ({', '.join(preset_names())}).")


def folder_of(file: Path) -> Path:
    """Return what the paths in a file are relative to: for a pipe, the working folder."""
    return file.parent if file.is_file() and file.parent != Path("/dev") else Path()


def typed_path(text: str, folder: Path) -> Path:
    """Return a path as typed in a file of `folder`, perhaps on Windows."""
    path = folder / os.path.expanduser(text)  # noqa: PTH111
    return path if os.path.lexists(path) else Path(str(path).replace("\\", "/"))


def changes_in_text(text: str, path: Path) -> Changes:
    # YAML knows neither tabs nor the no-break spaces of text pasted from web pages.
    tree = _parse(text.replace("\N{NO-BREAK SPACE}", " ").expandtabs(), str(path))
    if not isinstance(tree, dict | None):
        raise ConfigError(f"{path} must hold lines of 'key: value'; `somrpm config` prints them.")
    return _flattened(tree or {}, "", folder_of(path))


def changes_in_options(options: Iterable[str]) -> Changes:
    changes: Changes = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, such as som.size=20, not {option!r}.")
        key = key.strip()
        # Unless quoted, a name or a path is meant to the letter, whatever YAML would make of it.
        literal = _is_text(key) and text.strip() not in ("", "null", "~") and text[0] not in "'\""
        changes |= _flattened({key: text if literal else _parse(text, f"--set {key}")}, "", Path())
    return changes


def changed(base: Config, changes: Changes) -> Config:
    by_section: dict[str, Changes] = defaultdict(dict)
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        by_section[section][name] = value
    values = structs.asdict(base) | by_section.pop("", {})
    for section, own in by_section.items():
        values[section] = type(values[section])(**structs.asdict(values[section]) | own)
    return Config(**values)


def _parse(text: str, source: str) -> Any:
    try:
        tree = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{error.problem}"
        if "escape" in problem:
            problem += "; write a Windows path in single quotes, or with /"
        elif "block" in problem:
            problem += "; check the indentation, and do not mix tabs with spaces"
        raise ConfigError(f"{source}{line}: {problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise ConfigError(f"{source} is not YAML: {str(error).partition(chr(10))[0]}.") from None
    pending, seen = [tree], 0
    while pending:  # aliases can make a few lines stand for endless values
        value, seen = pending.pop(), seen + 1
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        if seen + len(pending) > MAX_VALUES:
            raise ConfigError(f"{source} holds more than {MAX_VALUES:,} values.")
    return tree


def _is_text(key: str) -> bool:
    return key in settings() and any(isinstance(k, inspect.StrType) for k in settings()[key].kinds)


def _flattened(tree: dict[Any, Any], prefix: str, folder: Path) -> Changes:
    changes: Changes = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key in settings():
            found = {key: _tidied(key, value, folder)}
        elif key not in Config.__struct_fields__:
            raise ConfigError(f"unknown key {key}; did you mean {_nearest(key)}?")
        elif isinstance(value, dict | None):
            found = _flattened(value or {}, f"{key}.", folder)
        else:
            raise ConfigError(
                f"{key} is a section: give keys such as {_nearest(key + '.')} a value."
            )
        for twice in found.keys() & changes.keys():
            raise ConfigError(f"duplicate key {twice}.")
        changes |= found
    return changes


def _nearest(key: str) -> str:
    def likeness(known: str) -> float:
        pairs = ((key, known), (key.rpartition(".")[2], known.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, a.lower(), b).ratio() for a, b in pairs)

    return max([*settings(), *Config.__struct_fields__], key=likeness)


def _tidied(key: str, value: Any, folder: Path) -> Any:
    setting = settings()[key]
    if isinstance(setting.default, tuple) and not isinstance(value, list):
        value = [] if value is None else [value]
    if spelling := {choice.lower(): choice for choice in setting.choices}:
        items = value if isinstance(value, list) else [value]
        items = [
            spelling.get(item.lower(), item) if isinstance(item, str) else item for item in items
        ]
        return items if isinstance(value, list) else items[0]
    if key == "input.nodata" and value is not True:
        return value
    if isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(f"{key} must be finite.")
    if setting.path and isinstance(value, str) and value:
        path = typed_path(value, folder)
        if setting.path is True or path.is_file():
            return str(path.absolute())
    return value
