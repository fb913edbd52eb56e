"""All that training learnt about turning a cube's values into the pixels that the SOM sees."""

from dataclasses import dataclass

from somrpm_cli.prepare.bands import BandChoice


@dataclass(frozen=True)
class Preparation:
    bands: BandChoice
