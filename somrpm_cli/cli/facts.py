"""Print plain data on stdout, for a person or for a script."""

import json
import math
from typing import Any

from somrpm_cli.cli.streams import show

SHOWN_ITEMS = 6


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


def _text(value: Any, whole: bool = False) -> str:
    if value is None or value in ([], {}):
        return "none"
    if isinstance(value, dict):
        return "; ".join(f"{item} ({key})" for key, item in value.items())
    if isinstance(value, list):
        shown = value if whole or len(value) <= SHOWN_ITEMS else [*value[:2], "...", *value[-2:]]
        return ", ".join(map(_text, shown))
    return (
        f"{value:.8g}" if isinstance(value, float) else str(value).encode(errors="replace").decode()
    )
