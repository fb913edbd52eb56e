"""Hold the default `run` and `cluster` to their floors on MALDI sections and depth profiles."""

import argparse
import csv
import sys

import numpy as np
from harness import HERE, SOMRPM, WORK, only, print_header, print_row, timed
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from somrpm.io.readers import open_plane

sys.path.append(str(HERE.parent / "tests"))
import known_scenes as known

RUN, CLASSES = WORK / "section", WORK / "section-classes"
DEPOSIT, LEAST_DELTA_E = 6, 10
LEAST_MARKERS, FIRST_ROWS, MARKER_ERROR = 0.85, 6, 30e-6


def classes_of(cube, count, *options):
    timed(SOMRPM, "run", cube, "-o", RUN, *only("png", "bmu", "model"), *options, watched=False)
    timed(SOMRPM, "cluster", RUN, "-k", count, "-o", CLASSES, watched=False)
    raster = open_plane(CLASSES / "classes.tif")
    return raster.read(0, raster.lines)


def markers_found(classes, truth):
    """Tell for each true marker whether the first rows of its region's class list it."""
    with (CLASSES / "markers.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["rank"]) <= FIRST_ROWS]
    found = []
    for region, masses in enumerate(truth["markers"], 2):
        own = np.bincount(classes.ravel()[truth["regions"].ravel() == region]).argmax()
        listed = np.array([float(row["position"]) for row in rows if int(row["class"]) == own])
        found += [(np.abs(listed / mass - 1) < MARKER_ERROR).any() for mass in masses]
    return found


def section(kind, ions, seed):
    """Print the row, and tell whether it reached its floors."""
    path, options = WORK / "section.imzML", ("--seed", seed, "--ions", ions, "--drift", 25)
    timed(sys.executable, HERE.parent / "examples" / "make_section.py", kind, path, *options)
    truth, classes = np.load(WORK / "section_truth.npz"), classes_of(path, 6)
    regions, found = truth["regions"], markers_found(classes, truth)
    index = adjusted_rand_score(regions.ravel(), classes.ravel())
    apart = known.least_delta_e(np.array(Image.open(RUN / "similarity.png")), regions, DEPOSIT)
    small = f"deposit {apart:.0f} deltaE away; {sum(found)} markers of {len(found)}"
    print_row(f"{kind}, {ions} ions", str(seed), f"{index:.3f}", small)
    return index >= 0.9 and apart >= LEAST_DELTA_E and np.mean(found) >= LEAST_MARKERS


def depth_profile(seed):
    cube, truth = known.layers(seed, 64)
    np.save(path := WORK / "layers.npy", cube)
    classes = classes_of(path, 5, "--set", "input.axes=zyxb").reshape(truth.shape)
    index = adjusted_rand_score(truth.ravel(), classes.ravel())
    layers = known.named_classes(classes, truth)
    print_row("depth profile", str(seed), f"{index:.3f}", f"{layers} layers of 5")
    return index >= 0.97 and layers == 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--ions", type=int, nargs="*", default=[90, 300, 900])
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    print_header("Scene", "Seed", "Adjusted Rand index", "Small parts")
    reached = [
        section(kind, ions, seed)
        for kind in ("profile", "centroid")
        for ions in options.ions
        for seed in options.seeds
    ]
    reached += map(depth_profile, options.seeds)
    sys.exit(0 if all(reached) else f"Below the floor: {reached.count(False)} of {len(reached)}")


if __name__ == "__main__":
    main()
