"""Settings as text: from YAML, dictionaries and KEY=VALUE to a Config, and back to YAML."""

import difflib
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect, structs

from somrpm._runtime.files import read_text
from somrpm.config.schema import Config, choices, plain_value
from somrpm.errors import ConfigError, InputError

COMMENT_COLUMN = 26
STEM = "{stem}"
TYPED_PART = "/./"  # in a path with {stem} that was made absolute, what follows was relative


@dataclass(frozen=True)
class Setting:
    default: Any
    description: str
    kinds: tuple[inspect.Type, ...]  # what it may be, with unions and annotations unwrapped
    path: bool | str  # True, False, or "if it exists"
    choices: list[str]


def _unwrapped(kind: inspect.Type) -> list[inspect.Type]:
    """Return the type and all that it wraps."""
    inner = [kind.type] if isinstance(kind, inspect.Metadata) else getattr(kind, "types", [])
    return [kind, *(found for part in inner for found in _unwrapped(part))]


@cache
def settings() -> dict[str, Setting]:
    """Return every setting by its dotted key."""

    def listed(struct: Any, prefix: str) -> dict[str, Setting]:
        found: dict[str, Setting] = {}
        for field, declared in zip(struct.fields, structs.fields(struct.cls), strict=True):
            kinds = _unwrapped(field.type)
            if isinstance(kinds[-1], inspect.StructType):
                found |= listed(kinds[-1], f"{field.name}.")
                continue
            notes = [kind for kind in kinds if isinstance(kind, inspect.Metadata)]
            description = (notes[0].extra_json_schema or {})["description"]
            path = next((note.extra["path"] for note in notes if note.extra), False)
            found[prefix + field.name] = Setting(
                field.default, description, tuple(kinds), path, choices(declared.type)
            )
        return found

    return listed(inspect.type_info(Config), "")


def value_of(config: Config, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return getattr(getattr(config, section) if section else config, name)


def render_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(render_value, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    if isinstance(value, str) and value.isascii() and value.isidentifier() and len(value) > 1:
        reserved = ("null", "true", "false", "yes", "no", "on", "off")
        return json.dumps(value) if value.lower() in reserved else value
    if isinstance(value, str):
        return yaml.safe_dump(
            value, default_style='"', allow_unicode=str.isprintable(value), width=math.inf
        ).strip()
    # YAML 1.1, which other programs may read this with, needs a point before an exponent.
    return re.sub(r"^(-?\d+)e", r"\1.0e", json.dumps(value))


def render_config(config: Config) -> str:
    lines, current = [], ""
    for key, setting in settings().items():
        section, _, name = key.rpartition(".")
        if section != current:
            lines.append("")
            if section:
                summary = (type(getattr(config, section)).__doc__ or "").splitlines()[0]
                lines.append(f"{section + ':':<{COMMENT_COLUMN}} # {summary}")
            current = section
        entry = f"{'  ' * bool(section)}{name}: {render_value(value_of(config, key))}"
        allowed = f" ({', '.join(setting.choices)})" if setting.choices else ""
        lines.append(f"{entry:<{COMMENT_COLUMN}} # {setting.description}{allowed}")
    return "\n".join(lines) + "\n"


Changes = dict[str, Any]  # by dotted key

PRESETS = Path(__file__).with_name("presets")
if not PRESETS.is_dir():  # this is a clone, since setup.py copies them only into a wheel
    PRESETS = Path(__file__).parents[2] / "configs"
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


def _absolute_pattern(text: str, folder: Path) -> str:
    """Keep the part that was typed apart, as it is also looked for beside each cube."""
    typed = os.path.expanduser(text).replace("\\", "/")  # noqa: PTH111
    if Path(typed).anchor:
        return typed
    return f"{folder.absolute().as_posix()}{TYPED_PART}{Path(typed).as_posix()}"


def _quoted_patterns(text: str) -> str:
    """Quote each value that begins with {stem}, which YAML would take for a mapping."""
    return re.sub(
        r"(?m)^( *[\w.]+ *: +)(\{stem\}.*?)(?= +#| *$)",
        lambda match: match[1] + render_value(match[2]),
        text,
    )


def changes_in_text(text: str, path: Path) -> Changes:
    # YAML knows neither tabs nor the no-break spaces of text pasted from web pages.
    text = text.replace("\N{NO-BREAK SPACE}", " ").expandtabs()
    tree = parse_yaml(_quoted_patterns(text), str(path))
    if not isinstance(tree, dict | None):
        raise ConfigError(f"{path} must hold lines of 'key: value', as the presets do.")
    return _flattened(tree or {}, "", folder_of(path))


def changed(base: Config, changes: Changes) -> Config:
    by_section: dict[str, Changes] = defaultdict(dict)
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        by_section[section][name] = value
    values = structs.asdict(base) | by_section.pop("", {})
    for section, own in by_section.items():
        values[section] = type(values[section])(**structs.asdict(values[section]) | own)
    return Config(**values)


def parse_yaml(text: str, source: str) -> Any:
    try:
        tree = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{error.problem}"
        snippet = error.problem_mark and error.problem_mark.get_snippet(max_length=1000)
        if "escape" in problem:
            problem += "; write a Windows path in single quotes, or with /"
        elif STEM in (snippet or ""):
            problem += f"; put a path with {STEM} in quotes"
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
    if key.endswith(("_values", "_bits")) and isinstance(value, str):
        value = value.replace(",", " ").split()  # a list typed without its brackets
    if isinstance(setting.default, tuple) and not isinstance(value, list | tuple):
        value = [] if value is None else [value]
    if spelling := {choice.lower(): choice for choice in setting.choices}:
        items = value if isinstance(value, list | tuple) else [value]
        items = [
            spelling.get(item.lower(), item) if isinstance(item, str) else item for item in items
        ]
        return items if isinstance(value, list | tuple) else items[0]
    if key == "input.nodata" and value is not True:
        return value
    if isinstance(value, float) and not math.isfinite(value):
        raise ConfigError(f"{key} must be finite.")
    if setting.path is True and key.startswith("input.") and STEM in str(value):
        return _absolute_pattern(value, folder) if isinstance(value, str) else value
    if setting.path and isinstance(value, str) and value:
        path = typed_path(value, folder)
        if setting.path is True or path.is_file():
            return str(path.absolute())
    return value


def changes_in(config: object) -> Changes:
    """Return the settings of a preset's name, a YAML file, a dictionary or a `Config`."""
    if isinstance(config, str | os.PathLike):
        path = find_config(os.fspath(config))
        try:
            return changes_in_text(read_text(path), path)
        except InputError as error:
            raise ConfigError(str(error)) from None
    if not isinstance(config, Mapping | Config | None):
        raise ConfigError(f"`config` must be a preset, a path or a dictionary, not {config!r:.60}.")
    try:
        tree = msgspec.to_builtins(config or {}, enc_hook=plain_value)
    except TypeError as error:
        raise ConfigError(f"a setting has the wrong type: {error}.") from None
    return _flattened(tree, "", Path())
