"""Time training beside other SOM libraries, with equal threads.

somrpm runs every epoch on every raw pixel, with `-c published`; its time is `seconds.som` of the
real command. The peers run fewer epochs, which are scaled up; their set-up counts once.
"""

import argparse
import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import Target, attempt, print_header, print_row, run_tables
from processes import OUT, PUBLISHED, SOMRPM, metrics, only, sets, timed, timed_peer
from scenes import SHAPES, cached, scene

MEAN_LEAD, EACH_LEAD = Target("at least", 25), Target("at least", 14)
NOISE_LEAD, ONLINE_LEAD = Target("at least", 2.5), Target("at least", 10)
MINISOM_PIXELS, MINISOM_EPOCHS = 5000, 3


@dataclass(frozen=True)
class Case:
    kind: str
    shape: tuple[int, int, int]
    size: int
    target: Target | None = None
    poisson: bool = False
    epochs: int = 100
    online: bool = False
    seed: int = 0

    @property
    def cube(self):
        return scene(self.kind, self.shape, self.seed)

    @property
    def pixels(self):
        return self.shape[0] * self.shape[1]

    @property
    def cells(self):
        name = self.kind + " with `poisson`" * self.poisson + ", online" * self.online
        epochs = f", {self.epochs} epochs" * (self.epochs != 100)
        return f"{name}, {self.pixels:,} x {self.shape[2]}", f"{self.size} x {self.size}{epochs}"


SCENES = [
    Case(kind, SHAPES[kind], size, EACH_LEAD, poisson)
    for kind, poisson in (("airborne", False), ("sims", False), ("sims", True))
    for size in (6, 20)
]
HARD_CASES = [
    Case("noise", (400, 400, 100), 16, NOISE_LEAD),
    Case("noise", (400, 400, 8), 16, NOISE_LEAD),
    Case("noise", (800, 600, 34), 30, NOISE_LEAD, epochs=10),
    Case("sample", SHAPES["sample"], 16, ONLINE_LEAD, epochs=10, online=True),
]


def add_scene_options(parser):
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="times the generated scenes' rows")


def as_asked(case, options):
    if case.kind == "sample":
        return case
    rows = max(1, round(case.shape[0] * options.scale))
    return replace(case, shape=(rows, *case.shape[1:]), seed=options.seed)


def ours(case, threads):
    """Return the seconds of training, and the process's peak megabytes."""
    settings = {"som.size": case.size, "som.epochs": case.epochs, "rpm.max_iterations": 1}
    settings |= {"preprocess": "[poisson]"} if case.poisson else {}
    settings |= {"som.training": "online"} if case.online else {}
    options = "-o", OUT, "--threads", threads, *PUBLISHED, *only(), *sets(settings)
    done = timed(SOMRPM, "run", case.cube, *options, watched=True)
    return metrics()["seconds"]["som"], done.peak_megabytes


def warm_up(case, threads):
    """Compile, and bring the scene into the page cache."""
    ours(replace(case, epochs=min(case.epochs, 6)), threads)


def peer_pixels(case):
    """Return the path of the scene as the peers take it: float32 pixels, already scaled."""

    def write(path):
        pixels = np.load(case.cube).reshape(case.pixels, -1).astype(np.float32)
        if case.poisson:
            pixels /= np.sqrt(np.maximum(pixels.mean(axis=0), 1e-30))
        np.save(path, pixels)

    return cached(f"{'poisson' if case.poisson else 'pixels'}-{case.cube.name}", write)


def theirs(peer, case, options):
    pixels, epochs = case.pixels, min(options.peer_epochs, case.epochs)
    if peer == "MiniSom":
        pixels, epochs = MINISOM_PIXELS, MINISOM_EPOCHS
    script = Path(__file__).with_name("peer.py")
    arguments = script, peer, peer_pixels(case), case.size, epochs, pixels
    done = timed_peer(*arguments, threads=options.threads, watched=True)
    found = json.loads(done.stdout.splitlines()[-1])
    epoch = max(found["seconds"] - found["first"], 0) / (epochs - 1)
    seconds = found["seconds"] + epoch * (case.epochs - epochs)
    return seconds * case.pixels / pixels, done.peak_megabytes


def measure(case, options, *peers):
    """Return the median seconds, and the median peaks, of somrpm and then of each peer."""
    warm_up(case, options.threads)
    runs = [partial(ours, case, options.threads)]
    runs += [partial(theirs, peer, case, options) for peer in peers]
    return np.median([[run() for run in runs] for _ in range(options.repeats)], axis=0).T


def lead_cells(case, lead):
    return f"{lead:.1f}x", case.target.check(f"Lead in training on {', '.join(case.cells)}", lead)


def scenes(options):
    print_header(
        "Scene, pixels x bands", "Map", "somrpm (s)", "fastersom (s)", "Lead", "Target",
        "Peak (MB), somrpm / fastersom",
    )  # fmt: skip
    leads = []
    for case in (as_asked(case, options) for case in SCENES):
        seconds, peaks = measure(case, options, "fastersom")
        leads.append(seconds[1] / seconds[0])
        print_row(
            *case.cells, *(f"{each:.2f}" for each in seconds), *lead_cells(case, leads[-1]),
            " / ".join(f"{peak:,.0f}" for peak in peaks),
        )  # fmt: skip
    mean = geometric_mean(leads)
    target = MEAN_LEAD.check("Mean lead in training", mean)
    print_row("Geometric mean", "", "", "", f"**{mean:.1f}x**", target, "")


def noise(options):
    print_header(
        "Scene, pixels x bands", "Map", "somrpm (s)", "Peer", "Its time (s)", "Lead", "Target",
        "Bare product (s)",
    )  # fmt: skip
    for case in (as_asked(case, options) for case in HARD_CASES):
        with attempt(f"Training on {case.cells[0]}"):
            peers = ["MiniSom"] if case.online else ["fastersom", "product"]
            own, other, *product = measure(case, options, *peers)[0]
            print_row(
                *case.cells, f"{own:.2f}", peers[0], f"{other:.2f}", *lead_cells(case, other / own),
                f"{product[0]:.2f}" if product else "",
            )  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-epochs", type=int, default=10, help="100 runs fastersom in full")
    add_scene_options(parser)
    run_tables(parser, scenes, noise)
