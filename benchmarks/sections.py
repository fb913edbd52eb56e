"""Hold the default `run` and `cluster` to their floors on MALDI sections and depth profiles."""

import argparse
import csv
import sys
from itertools import product

import numpy as np
from harness import WORK, Target, attempt, from_tests, print_header, print_row, run_tables
from PIL import Image
from processes import SOMRPM, only, timed
from scenes import MAKE_SECTION
from sklearn.metrics import adjusted_rand_score

from somrpm.io.readers import open_plane

known = from_tests("known_scenes")

RUN, CLASSES = WORK / "section", WORK / "section-classes"
DEPOSIT, FIRST_ROWS, MARKER_ERROR = 6, 6, 30e-6
SECTION_INDEX, PROFILE_INDEX = Target("at least", 0.9, ""), Target("at least", 0.97, "")
DEPOSIT_APART, MARKERS = Target("at least", 10, " deltaE"), Target("at least", 0.85, "")
LAYERS = Target("at least", 5, " layers")


def classes_of(cube, count, *options):
    timed(SOMRPM, "run", cube, "-o", RUN, *only("png", "bmu", "model"), *options)
    timed(SOMRPM, "cluster", RUN, "-k", count, "-o", CLASSES)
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
    path, options = WORK / "section.imzML", ("--seed", seed, "--ions", ions, "--drift", 25)
    timed(sys.executable, MAKE_SECTION, kind, path, *options)
    truth, classes = np.load(WORK / "section_truth.npz"), classes_of(path, 6)
    regions, found = truth["regions"], markers_found(classes, truth)
    index = adjusted_rand_score(regions.ravel(), classes.ravel())
    apart = known.least_delta_e(np.array(Image.open(RUN / "similarity.png")), regions, DEPOSIT)
    small = f"deposit {apart:.0f} deltaE away; {sum(found)} markers of {len(found)}"
    print_row(f"{kind}, {ions} ions", str(seed), f"{index:.3f}", small)
    name = f"{kind}, {ions} ions, seed {seed}"
    SECTION_INDEX.check(f"Adjusted Rand index of {name}", index)
    DEPOSIT_APART.check(f"The deposit of {name}", apart)
    MARKERS.check(f"Share of the markers of {name}", np.mean(found))


def depth_profile(seed):
    cube, truth = known.layers(seed, 64)
    np.save(path := WORK / "layers.npy", cube)
    classes = classes_of(path, 5, "--set", "input.axes=zyxb").reshape(truth.shape)
    index = adjusted_rand_score(truth.ravel(), classes.ravel())
    layers = known.named_classes(classes, truth)
    print_row("depth profile", str(seed), f"{index:.3f}", f"{layers} layers of 5")
    PROFILE_INDEX.check(f"Adjusted Rand index of the depth profile, seed {seed}", index)
    LAYERS.check(f"The depth profile, seed {seed}", layers)


def sections(options):
    print_header("Scene", "Seed", "Adjusted Rand index", "Small parts")
    for kind, ions, seed in product(("profile", "centroid"), options.ions, options.seeds):
        with attempt(f"{kind}, {ions} ions, seed {seed}"):
            section(kind, ions, seed)
    for seed in options.seeds:
        depth_profile(seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--ions", type=int, nargs="*", default=[90, 300, 900])
    run_tables(parser, sections)
