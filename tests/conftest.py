from pathlib import Path

import pytest
from click.testing import CliRunner

from somrpm_cli.cli import somrpm as commands


@pytest.fixture(scope="session")
def somrpm():
    """Call the real command in this process. A traceback fails the test."""

    def call(*arguments):
        return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)

    return call


@pytest.fixture(scope="session")
def sample():
    return Path(__file__).parents[1] / "sample_data" / "indian_pines.hdr"
