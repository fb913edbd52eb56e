"""The search and the sums on this machine's CUDA card."""

from contextlib import AbstractContextManager

from somrpm_cli.errors import ResourceError
from somrpm_cli.shards.backend import Backend


def open_card() -> AbstractContextManager[Backend]:
    raise ResourceError("--device cuda is not available yet. Use --device cpu.")
