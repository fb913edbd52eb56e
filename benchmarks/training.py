"""Time training beside other SOM libraries, with equal threads, and print Markdown tables.

somrpm runs every epoch on every raw pixel, with `-c published`; its time is `seconds.som` of the
real command. fastersom and the bare product run --peer-epochs on every pixel, and the slow peers on
some of the pixels; their times are scaled up, with their set-up counted once.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from harness import (
    HERE,
    PEERS,
    PUBLISHED,
    SOMRPM,
    WORK,
    metrics,
    only,
    print_header,
    print_row,
    scene,
    sets,
    timed,
)

HEADLINE_TARGET = 12
SLOW_PEER_PRODUCTS = 1e9  # pixels x bands x neurons of a slow peer's epoch
SLOW_PEER_EPOCHS = 3
BATCH_PEERS = ("fastersom", "product", "xpysom", "somoclu")


@dataclass(frozen=True)
class Case:
    kind: str
    size: int
    target: float | None
    shape: str | None = None
    poisson: bool = False
    epochs: int = 100
    online: bool = False

    @property
    def name(self):
        return Path(self.kind).stem + " with `poisson`" * self.poisson + ", online" * self.online


HEADLINE = [
    Case(kind, size, 6, poisson=poisson)
    for kind, poisson in (("airborne", False), ("sims", False), ("sims", True))
    for size in (6, 20)
]
OTHERS = [
    Case("noise", 16, 2),
    Case("noise", 16, 2, "400,400,8"),
    Case("noise", 30, 2, "800,600,34", epochs=10),
    Case("sample", 16, None),
    Case("sample", 16, 10, epochs=10, online=True),
]


def ours(case, cube, threads, folder="out", watched=True):
    settings = {"som.size": case.size, "som.epochs": case.epochs, "rpm.max_iterations": 1}
    settings |= {"preprocess": "[poisson]"} if case.poisson else {}
    settings |= {"som.training": "online"} if case.online else {}
    options = "-o", WORK / folder, "--threads", threads, *PUBLISHED, *only(), *sets(settings)
    done = timed(SOMRPM, "run", cube, *options, watched=watched)
    found = metrics(WORK / folder)
    return found["seconds"]["som"], done.peak_megabytes, found["som"]["quantization_error"]


def theirs(peer, case, shape, options):
    pixels, epochs = shape[0], min(options.peer_epochs, case.epochs)
    if peer not in ("fastersom", "product"):
        affordable = int(SLOW_PEER_PRODUCTS / shape[1] / case.size**2)
        pixels, epochs = min(pixels, affordable, 5000 if case.online else 20_000), SLOW_PEER_EPOCHS
    arguments = peer, WORK / "pixels.npy", case.size, epochs, options.threads, pixels
    done = timed(options.peers, HERE / "peer.py", *arguments, threads=options.threads)
    found = json.loads(done.stdout.splitlines()[-1])
    epoch = (found["seconds"] - found["first"]) / (epochs - 1)
    seconds = (found["seconds"] + epoch * (case.epochs - epochs)) * shape[0] / pixels
    return seconds, done.peak_megabytes, found["error"] or np.nan


def save_pixels(case, cube):
    pixels = np.load(cube).astype(np.float32)
    pixels = pixels.reshape(-1, pixels.shape[-1])
    if case.poisson:
        pixels /= np.sqrt(np.maximum(pixels.mean(axis=0), 1e-30))
    np.save(WORK / "pixels.npy", pixels)
    return pixels.shape


def is_installed(peer, python):
    command = [python, "-c", f"import {'numpy' if peer == 'product' else peer}"]
    return python.exists() and not subprocess.run(command, capture_output=True).returncode


def compare(case, installed, options):
    """Print a row for each contender, and return our lead over the one that the target names."""
    cube = case.kind if case.kind.endswith(".npy") else scene(case.kind, case.shape, options.seed)
    shape = save_pixels(case, cube)
    peers = (
        ("minisom",)
        if case.online
        else BATCH_PEERS[: 4 if case in HEADLINE and not options.quick else 2]
    )
    ours(
        Case(case.kind, case.size, None, poisson=case.poisson, epochs=3, online=case.online),
        cube,
        options.threads,
    )  # compiles
    runs = {name: [] for name in ("somrpm", *peers)}
    for _ in range(options.repeats):  # in turns, so that a slow minute hits all alike
        runs["somrpm"].append(ours(case, cube, options.threads))
        for peer in filter(installed.get, peers):
            runs[peer].append(theirs(peer, case, shape, options))
    figures = {
        name: [median(column) for column in zip(*found, strict=True)]
        for name, found in runs.items()
    }
    label = (
        f"{case.name}, {shape[0]:,} x {shape[1]}; {case.size} x {case.size}; {case.epochs} epochs"
    )
    for name, found in figures.items():
        if not found:
            print_row("", name, "missing", "", "", "", "")
            continue
        lead = "" if name == "somrpm" else f"{found[0] / figures['somrpm'][0]:.1f}x"
        target = f"{case.target}x" if name == peers[0] and case.target else ""
        error = "" if np.isnan(found[2]) else f"{found[2]:.4g}"
        print_row(
            label * (name == "somrpm"),
            name,
            f"{found[0]:.3g}",
            f"{found[1]:.0f}",
            error,
            lead,
            target,
        )
    return figures[peers[0]][0] / figures["somrpm"][0] if figures[peers[0]] else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cubes", nargs="*", help="real cubes to add, as .npy")
    parser.add_argument("--peers", type=Path, default=PEERS, help="the Python that has them")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["headline", "others"])
    parser.add_argument("--quick", action="store_true", help="leave out XPySom and Somoclu")
    options = parser.parse_args()
    installed = {peer: is_installed(peer, options.peers) for peer in (*BATCH_PEERS, "minisom")}
    cases = HEADLINE * (options.only != "others") + OTHERS * (options.only != "headline")
    cases += [Case(cube, 16, None) for cube in options.cubes]
    print_header("Scene; map", "Library", "Seconds", "Peak MB", "QE", "Our lead", "Target")
    leads = {case: compare(case, installed, options) for case in cases}
    missed = [case for case, lead in leads.items() if lead and case.target and lead < case.target]
    if all(leads.get(case) for case in HEADLINE):
        mean = geometric_mean(leads[case] for case in HEADLINE)
        print(f"\nGeometric mean of the first six leads: {mean:.1f}x (target {HEADLINE_TARGET}x)")
        missed += HEADLINE * (mean < HEADLINE_TARGET)
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main()
