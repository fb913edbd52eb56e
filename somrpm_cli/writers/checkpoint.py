"""The state of a training that has not finished, kept so that the same job can go on from it."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from somrpm_cli.arrays import Array
from somrpm_cli.errors import InputError, ResourceError
from somrpm_cli.stopping import on_stop, uninterrupted
from somrpm_cli.writers.archive import open_archive, write_archive
from somrpm_cli.writers.files import OutputFile

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60


@dataclass(frozen=True)
class Progress:
    weights: Array
    errors: Array  # (epochs so far, 2): QE and TE


class Checkpoint:
    """A context that saves if the job is told to stop, and clears up once the job has finished.

    `key` stands for the inputs and settings; a checkpoint with another key is never used.
    """

    def __init__(self, path: Path, key: str) -> None:
        self._path, self._key = path, key
        self._latest: Callable[[], Progress] | None = None
        self._saved_at = time.monotonic()
        self._guard = ExitStack()

    def load(self, shape: tuple[int, int]) -> Progress | None:
        with suppress(InputError), open_archive(self._path) as archive:
            if archive.description(str) == self._key:
                errors = archive.array("errors", (None, 2))
                log.info("Resuming after epoch %d", len(errors))
                return Progress(archive.array("weights", shape), errors)
        return None

    def update(self, progress: Callable[[], Progress]) -> None:
        """`progress` is called only to save it, as it may have to wait for a thread or a card."""
        self._latest = progress
        if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            try:
                self._save()
            except ResourceError as error:  # training is worth more than its checkpoint
                log.warning("no checkpoint was saved: %s", error)
            self._saved_at = time.monotonic()

    def _save(self) -> None:
        if self._latest is not None:
            latest = self._latest()
            arrays = {"weights": latest.weights, "errors": latest.errors}
            with uninterrupted(), OutputFile(self._path, ()) as file:
                write_archive(file.stage(), "checkpoint", self._key, arrays)
                file.commit()

    def __enter__(self) -> Self:
        self._guard.enter_context(on_stop(self._save))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._guard.close()
        if error is None:
            self._path.unlink(missing_ok=True)
