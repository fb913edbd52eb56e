import itertools
import sys
from pathlib import Path

import cubes
import pytest
from click.testing import CliRunner

from somrpm_cli.main import cli


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("Windows lacks what this test needs")


@pytest.fixture(scope="session")
def somrpm():
    """Call the real command in this process. A traceback fails the test."""

    def call(*arguments):
        return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)

    return call


@pytest.fixture(scope="session")
def sample():
    return Path(__file__).parents[1] / "sample_data" / "indian_pines.hdr"


@pytest.fixture(params=[cubes.PUBLISHED, cubes.DEFAULT], ids=["published", "default"])
def pipeline(request):
    """The settings of each method in turn, for promises that both must keep."""
    return request.param


@pytest.fixture
def undrawn_figures(monkeypatch):
    """For tests that call `roi` or `cluster` often and look at no figure: drawing is most of it."""
    monkeypatch.setattr("somrpm_cli.figures.plotting.figure_bytes", lambda *_, **__: b"")


@pytest.fixture
def run(somrpm, tmp_path):
    """Run the main job with `cubes.small` on an array or a file, and return its folder."""
    numbers = itertools.count()

    def call(cube, settings=None, *options):
        number = next(numbers)
        path = cube if isinstance(cube, Path) else cubes.saved(tmp_path, cube, f"{number}.npy")
        folder = tmp_path / f"run-{number}"
        result = somrpm("run", path, "-o", folder, *cubes.small(settings), *options)
        assert result.exit_code == 0, result.stderr
        return folder

    return call
