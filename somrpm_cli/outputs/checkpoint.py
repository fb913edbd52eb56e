"""The state of a training that has not finished, kept so that the same job can go on from it."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec

from somrpm import __version__
from somrpm._runtime.changes import fingerprint
from somrpm.config.schema import Config
from somrpm.errors import InputError, ResourceError
from somrpm.io.archive import open_archive, write_archive
from somrpm.training import Progress
from somrpm_cli.job import Job
from somrpm_cli.outputs.staging import OutputFile, name_key
from somrpm_cli.signals import on_stop, uninterrupted

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60


class CheckpointFile:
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
        """Save a checkpoint if one is due.

        `progress` is called only to save it, as it may have to wait for a thread or a GPU.
        """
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
            with suppress(OSError):  # the job has succeeded, even if Windows keeps this file
                self._path.unlink()


def start_files(config: Config) -> list[Path]:
    return [Path(config.som.init_weights)] if config.som.init_weights else []


def checkpoint_key(config: Config, device: str, cubes_fingerprint: str) -> str:
    """Return a text that differs if anything does that could change the weights."""
    steps = config.preprocess, config.denoise, config.savgol, config.baseline
    settings = config.seed, config.input, config.bands, steps, config.som
    inputs = cubes_fingerprint, fingerprint(start_files(config))
    return json.dumps([__version__, device, inputs, msgspec.to_builtins(settings)])


def checkpoint_in(
    folder: Path, job: Job, cubes_fingerprint: str, model: str = ""
) -> CheckpointFile:
    """Return this job's checkpoint file.

    Jobs that share a folder tell their checkpoints apart by the name of their `model`.
    """
    key = checkpoint_key(job.config, job.resources.device, cubes_fingerprint)
    own = f"-{name_key(model)}" if model else ""
    return CheckpointFile(folder / f".somrpm-checkpoint{own}.npz", key)
