"""The schema as a flat list of settings, and a Config as commented YAML."""

import json
import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml
from msgspec import inspect, structs

from somrpm_cli.config.schema import Config, choices

COMMENT_COLUMN = 26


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
