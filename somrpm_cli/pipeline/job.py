"""What every command hands to the pipeline."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from threadpoolctl import threadpool_limits

from somrpm_cli import __version__
from somrpm_cli.config.schema import Config
from somrpm_cli.errors import ConfigError
from somrpm_cli.pipeline.stopwatch import Stopwatch
from somrpm_cli.runtime import Resources
from somrpm_cli.shards.backend import Backend


@dataclass(frozen=True)
class Job:
    config: Config
    resources: Resources
    command: str = ""
    settings_files: tuple[Path, ...] = ()  # inputs too, which no output may replace
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def signature(self) -> dict[str, str]:
        """Return how every metrics.json begins."""
        return {"version": __version__, "command": self.command}

    @contextmanager
    def backend(self) -> Iterator[Backend]:
        # BLAS rounds differently on another number of threads.
        with threadpool_limits(1), _open_backend(self.resources, self.config) as backend:
            yield backend


def _open_backend(resources: Resources, config: Config) -> AbstractContextManager[Backend]:
    if resources.scheduler and resources.device == "cuda":
        raise ConfigError("--device cuda runs on this machine's card, so it takes no --scheduler.")
    if resources.scheduler:
        from somrpm_cli.shards.cluster import open_cluster

        return open_cluster(resources, config)
    if resources.device == "cuda":
        from somrpm_cli.shards.card import open_card

        return open_card()
    return nullcontext(Backend())
