"""Time the writing of each large output, and the opening of report.html, on pure noise.

It needs chromium on PATH, or Playwright's own.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from harness import Target, from_tests, print_header, print_row, run_tables
from playwright.sync_api import sync_playwright
from processes import OUTPUTS

from somrpm._runtime.limits import default_threads
from somrpm._runtime.threads import use_threads
from somrpm.config.schema import OutputConfig
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.scene import write_outputs

handmade = from_tests("report/handmade")

FILES = {
    "png": "similarity.png",
    "similarity": "similarity.tif",
    "bmu": "bmu.tif",
    "distance": "distance.tif",
    "report": "report.html",
}
REPORT_SIZE = Target("at most", 25, " MB")


def seconds_to_open(page_path):
    """Return the time until the first frame with everything drawn: the median of three."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(3):
            page = browser.new_page(viewport={"width": 1366, "height": 800})
            page.goto(page_path.as_uri())
            page.wait_for_selector("body[data-ready]")
            now = page.evaluate("new Promise(requestAnimationFrame).then(() => performance.now())")
            times.append(now / 1000)
            page.close()
    return sorted(times)[1]


def outputs(options):
    model = handmade.make_model(options.size, options.bands)
    shape = options.depth, options.side, options.side
    scene = handmade.make_scene(model, shape, shaded=options.shading, previews=True)
    metrics = handmade.make_metrics(model, scene)
    print_header("Output", "Written in (s)", "Size (MB)", "Target", "Opens in (s)")
    for setting, name in FILES.items():
        only = OutputConfig(**{each: each == setting for each in OUTPUTS})
        with tempfile.TemporaryDirectory() as root:
            started = time.perf_counter()
            with use_threads(default_threads()), OutputFolder(Path(root), []) as folder:
                write_outputs(folder, model, scene, only, metrics)
                folder.commit({})
            seconds, path = time.perf_counter() - started, Path(root, name)
            size, cells = path.stat().st_size / 1e6, ("", "")
            if setting == "report":
                cells = REPORT_SIZE.check(name, size), f"{seconds_to_open(path):.1f}"
            print_row(f"`{name}`", f"{seconds:.2f}", f"{size:.1f}", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4000, help="rows and columns of the scene")
    parser.add_argument("--depth", type=int, default=1, help="slices of the scene")
    parser.add_argument("--size", type=int, default=16, help="neurons a side")
    parser.add_argument("--bands", type=int, default=200)
    parser.add_argument("--shading", action="store_true", help="noise in every colour channel")
    run_tables(parser, outputs)
