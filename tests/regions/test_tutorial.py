"""Run the tutorial's commands, as they stand in its Markdown."""

import re
import shlex
from pathlib import Path

import cubes
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.stress
@pytest.mark.posix
def test_tutorial(somrpm, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)
    commands = []
    for block in re.findall(r"```\w*\n(.*?)```", page.replace("\\\n", ""), re.DOTALL):
        line, *shown = block.splitlines()
        prompt, program, *arguments = shlex.split(line)
        assert (prompt, program) == ("$", "somrpm")
        result = somrpm(*arguments)
        assert result.exit_code == 0, result.stderr
        assert set(shown) <= set(result.output.splitlines())
        commands.append(arguments[0])
    assert commands == ["info", "run", "roi", "run", "cluster", "sweep"]
    for name in re.findall(r"`(out/[^` ]+)`", page):
        assert Path(name).exists()

    woods = cubes.raster("out/woods/mask.tif") == 1
    np.testing.assert_array_equal(cubes.raster("out/second/similarity.tif")[3] == 0, woods)
    labeled_woods = cubes.raster(ROOT / "sample_data" / "indian_pines_labels.tif") == 14
    assert woods[labeled_woods].mean() > 0.9
    assert woods.mean() < 0.4
