"""The command that the report shows selects what the report shows."""

import cubes
import numpy as np
import pytest
from regions import region_oracle as oracle

SHAPES = {
    "rect": [(2, 3), (13, 18)],
    "circle": [(15, 20), (18, 24)],
    "polygon": [(2, 2), (26, 30), (3, 35), (27, 5)],
}


@pytest.mark.parametrize(
    ("pipeline", "depth"),
    [pytest.param(cubes.PUBLISHED, 1, marks=pytest.mark.stress), (cubes.DEFAULT, 3)],
    ids=["published", "default"],
)
@pytest.mark.usefixtures("undrawn_figures")
def test_the_reports_command(somrpm, run, open_report, pipeline, depth):
    cube = np.stack([cubes.materials(seed=z) * (1 + z / 4) for z in range(depth)], axis=2)
    cube[:4, :6] = np.nan
    folder = run(cube.squeeze(), pipeline | {"output.report": True})
    report = open_report(folder / "report.html")

    def replayed():
        result = somrpm(*report.command()[1:])
        assert result.exit_code == 0, result.stderr
        out = folder / report.command()[4]
        assert f"{cubes.metrics(out)['pixels']['selected']:,} pixel" in report.text(
            ".card .summary"
        )
        return oracle.numbers(oracle.table(out / "spectra.csv")["mean"])

    for tool, places in SHAPES.items():
        report.draw(tool, *places)
        assert report.command()[-2:] == ["--mode", "material"]
        _, shown, _ = report.download().values()
        np.testing.assert_allclose(replayed(), oracle.numbers(shown), 1e-4)
        report.page.select_option(".card .mode", "similar")
        report.type(".card .top-p", "0.4")
        report.type(".card .distance", "0.15")
        _, shown, _ = report.download().values()
        np.testing.assert_allclose(replayed(), oracle.numbers(shown), 1e-4)
        report.page.select_option(".card .mode", "selection")
        replayed()
        report.page.click("#clear")
