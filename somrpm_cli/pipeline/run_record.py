"""What a folder of `run` or `apply` says about where it came from."""

import json
from pathlib import Path
from typing import Any

import msgspec

from somrpm_cli.config.schema import Config
from somrpm_cli.errors import InputError
from somrpm_cli.readers import read_text
from somrpm_cli.writers.folder import METRICS


class Source(msgspec.Struct, frozen=True):
    path: str
    fingerprint: str


class RunRecord(msgspec.Struct, frozen=True):
    cube: Source
    model: Source | None
    config: Config
    som: dict[str, Any]  # only `run` and `apply` write this


def read_record(folder: Path) -> RunRecord:
    remedy = "Give the folder that `somrpm run` or `somrpm apply` wrote."
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} is not a finished run: there is no {METRICS} in it. {remedy}")
    try:
        return msgspec.convert(json.loads(read_text(folder / METRICS)), RunRecord, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{folder / METRICS} is not of a run ({error}). {remedy}") from error
