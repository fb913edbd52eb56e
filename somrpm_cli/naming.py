"""What `--library` and its options mean for a finished run, and how a match is reported."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click

from somrpm._typing import Array
from somrpm.adapting import adapt
from somrpm.analysis.identification import Identified, Identifier
from somrpm.analysis.library import RUNNERS_UP, UNKNOWN, Match, References
from somrpm.analysis.spectra import Normalization
from somrpm.io.readers.library import SpectralLibrary, read_library
from somrpm_cli.console import Facts
from somrpm_cli.finished_run import FinishedRun
from somrpm_cli.outputs.folder import provenance


@dataclass(frozen=True)
class Naming:
    run: FinishedRun
    library: SpectralLibrary
    references: References
    given_angle: float | None

    @staticmethod
    def of(run: FinishedRun, path: Path, continuum: bool, max_angle: float | None) -> Naming:
        """Read the library, and refuse one that does not fit the run's bands."""
        library, preparation = read_library(path), run.model.preparation
        ignored = Normalization(preparation).ignored
        references = References.of(library, preparation.bands, ignored=ignored, continuum=continuum)
        return Naming(run, library, references, max_angle)

    @cached_property
    def identified(self) -> Identified:
        run = self.run
        reader, _ = adapt(run.model.preparation, run.dataset)
        neurons = len(run.model.som.hits)
        identifier = Identifier(
            run.dataset, reader, run.bmu, neurons, self.references, run.allocate
        )
        return identifier.identify(self.given_angle)

    @property
    def max_angle(self) -> float:
        """The limit of a fit. The whole scene sets it, as a region cannot show what to expect."""
        return self.given_angle or self.identified.max_angle

    def match(self, means: Array) -> list[Match]:
        return self.references.match(means, self.max_angle)

    def metrics(self) -> Facts:
        return {
            "library": provenance(self.library.path, self.library.files),
            "library_spectra": len(self.references.names),
            "compared_bands": len(self.references.compared),
            "continuum": self.references.continuum,
            "max_angle": self.max_angle,
            "max_angle_chosen": self.given_angle is None,
        }


def naming_of(
    run: FinishedRun, path: Path | None, continuum: bool, max_angle: float | None
) -> Naming | None:
    """Return the naming for a command whose library is optional, or None without one."""
    if path is None and (continuum or max_angle):
        raise click.UsageError("--continuum and --max-angle need a --library.")
    return Naming.of(run, path, continuum, max_angle) if path else None


def match_columns(match: Match) -> Facts:
    """Return a match as columns of a table.

    The runners-up of what is unknown begin with the material that it is nearest to.
    """
    others = list(match.runners_up)
    if match.name == UNKNOWN and match.nearest:
        others.insert(0, (match.nearest, match.angle))
    columns: Facts = {"name": match.name, "angle": round(match.angle, 3)}
    for at in range(RUNNERS_UP):
        name, angle = (others[at][0], round(others[at][1], 3)) if at < len(others) else (None, None)
        columns |= {f"runner_up_{at + 1}": name, f"runner_up_{at + 1}_angle": angle}
    return columns


def match_text(row: Facts) -> str:
    """Word a row that has `match_columns`, for the log."""
    others = ", ".join(
        f"{name} ({row[f'runner_up_{at}_angle']:.1f}°)"
        for at in range(1, RUNNERS_UP + 1)
        if (name := row[f"runner_up_{at}"])
    )
    if row["name"] == UNKNOWN:
        return UNKNOWN + f"; nearest are {others}" * bool(others)
    return f"{row['name']} ({row['angle']:.1f}°)" + f"; next are {others}" * bool(others)
