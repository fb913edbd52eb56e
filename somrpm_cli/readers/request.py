"""What a reader is asked for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from somrpm_cli.config.schema import InputConfig
from somrpm_cli.errors import ConfigError
from somrpm_cli.scratch import Scratch


@dataclass(frozen=True)
class Request:
    path: Path
    config: InputConfig
    scratch: Scratch
    role: Literal["cube", "plane", "reference"] = "cube"

    @property
    def axis_variable(self) -> str | None:
        """`input.wavelengths`, unless it names a text file."""
        name = self.config.wavelengths
        return None if name is None or Path(name).is_file() else name

    def refuse_array_settings(self, kind: str) -> None:
        """For formats that state their own layout and hold one array."""
        for key in ("variable", "axes", "shape", "order"):
            if getattr(self.config, key) is not None:
                raise ConfigError(
                    f"input.{key} does not apply to {self.path}: {kind} files hold one array "
                    "and state its layout. Remove the setting."
                )
        if self.axis_variable is not None:
            raise ConfigError(
                f"input.wavelengths: there is no file {self.axis_variable}, and {kind} files have "
                "no variables. Name a text file with one value a band."
            )
