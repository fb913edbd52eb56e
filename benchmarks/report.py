"""Size and opening time of report.html, and the time to write each output, on pure noise.

Run from the repository's root, with chromium on PATH: python benchmarks/report.py
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from somrpm._runtime.threads import use_threads

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "report"))
from handmade import make_metrics, make_model, make_scene

from somrpm.config.schema import OutputConfig
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.scene import write_outputs

OUTPUTS = ("png", "similarity", "bmu", "distance", "neurons", "figures", "report")


def seconds_to_open(page_path: Path) -> float:
    """From navigation to the first frame with everything drawn: the median of three."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            page = browser.new_page(viewport={"width": 1366, "height": 800})
            page.goto(page_path.as_uri())
            page.wait_for_selector("body[data-ready]")
            times.append(
                page.evaluate("new Promise(requestAnimationFrame).then(() => performance.now())")
            )
            page.close()
    return sorted(times)[1] / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4000, help="rows and columns of the scene")
    parser.add_argument("--depth", type=int, default=1, help="slices of the scene")
    parser.add_argument("--size", type=int, default=16, help="neurons a side")
    parser.add_argument("--bands", type=int, default=200)
    parser.add_argument("--shading", action="store_true", help="noise in every colour channel")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--outputs", nargs="+", choices=OUTPUTS, default=OUTPUTS)
    options = parser.parse_args()
    model = make_model(options.size, options.bands)
    shape = options.depth, options.side, options.side
    scene = make_scene(model, shape, shaded=options.shading, previews=True)
    metrics = make_metrics(model, scene)

    with tempfile.TemporaryDirectory() as root:
        for name in options.outputs:
            only = OutputConfig(**{each: each == name for each in OUTPUTS})
            start = time.perf_counter()
            with use_threads(options.threads), OutputFolder(Path(root, name), []) as folder:
                write_outputs(folder, model, scene, only, metrics)
                folder.commit({})
            size = sum(file.stat().st_size for file in folder.path.rglob("[!.]*.*"))
            print(f"{name:12}{time.perf_counter() - start:6.2f} s {size / 1e6:7.1f} MB")
        if "report" in options.outputs:
            print(f"the report opens in {seconds_to_open(Path(root, 'report/report.html')):.2f} s")


if __name__ == "__main__":
    main()
