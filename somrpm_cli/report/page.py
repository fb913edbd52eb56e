"""report.html."""

import html
from typing import Any

from somrpm_cli.model import Model
from somrpm_cli.scene_map import SceneMap


def render_report(model: Model, scene: SceneMap, metrics: dict[str, Any], threads: int) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{html.escape(repr(metrics))}</pre>"
