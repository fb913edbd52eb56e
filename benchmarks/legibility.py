"""Score the default picture beside the published method, PCA and UMAP, and hold it to its floors.

Generated scenes give the mean over the seeds, and each seed must reach the floor. The baselines
run on the first seed. The README's picture is drawn again with --picture.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import ROOT, WORK, Target, attempt, from_tests, print_header, print_row, run_tables
from matplotlib.figure import Figure
from PIL import Image
from processes import PEER_PICTURE, PEERS, PUBLISHED, SOMRPM, only, timed
from scipy.io import loadmat

known = from_tests("known_scenes")

CUBE = WORK / "legibility.npy"
BASELINES = {"pca": "PCA", "unblurred-umap": "UMAP", "umap": "UMAP after a blur"}


def legibility(picture, truth):
    return known.recalls(picture, truth).mean()


class Row(NamedTuple):
    name: str
    make: Callable  # takes a seed, and gives a cube and its truth
    floor: float
    each: float = 0  # the floor of every material
    score: Callable = legibility
    generated: bool = True
    relation: str = "at least"


def rows(options):
    yield Row("Indian Pines", lambda _: known.indian_pines(), 0.82, generated=False)
    yield Row("the same, shuffled", lambda seed: known.shuffled(*known.indian_pines(), seed), 0.65)
    if options.salinas:
        arrays = [loadmat(path).popitem()[1] for path in options.salinas]
        yield Row("Salinas-A", lambda _: arrays, 0.99, generated=False)
    yield Row("counts, 20 a pixel", known.counts, 0.92, 0.7)
    yield Row("counts, 5 a pixel", partial(known.counts, mean=5), 0.78)
    yield Row("shade", known.shade, 0.92, 0.7)
    yield Row("peak areas", known.intensities, 0.92, 0.7)
    if options.counts:
        cube = np.load(options.counts)["cube"]
        yield Row(
            f"{options.counts.stem}, agreement", lambda seed: (known.halves(cube, seed), None), 0.8,
            score=lambda picture, _: known.agreement(picture),
        )  # fmt: skip
    yield Row(
        "one compound, mean deltaE",
        known.blank,
        10,
        score=lambda p, _: known.mean_delta_e(p),
        relation="at most",
    )


def ours(*options):
    timed(SOMRPM, "run", CUBE, "-o", WORK / "legibility", *only("png"), *options)
    return np.array(Image.open(WORK / "legibility" / "similarity.png").convert("RGB"))


def baseline(method):
    python = sys.executable if method == "pca" else PEERS
    timed(python, PEER_PICTURE, method, CUBE, WORK / "peer.png")
    return np.array(Image.open(WORK / "peer.png"))


def baseline_cell(method, row, truth):
    with attempt(f"{BASELINES[method]} on {row.name}"):
        return f"{row.score(baseline(method), truth):.3f}"
    return "missing"


def measure(row, seeds, methods):
    found, least, others = [], [], []
    for seed in seeds if row.generated else seeds[:1]:
        cube, truth = row.make(seed)
        np.save(CUBE, cube)
        found.append(row.score(picture := ours(), truth))
        if row.score is legibility:
            least.append(known.recalls(picture, truth).min())
        if not others:
            others = [f"{row.score(ours(*PUBLISHED), truth):.3f}"]
            others += [baseline_cell(method, row, truth) for method in methods]
    worst = min(found) if row.relation == "at least" else max(found)
    floor = Target(row.relation, row.floor, "").check(row.name, worst)
    if row.each:
        each = Target("at least", row.each, "").check(f"{row.name}, worst material", min(least))
        floor += f"; each material {each}"
    print_row(
        row.name, *others, f"**{np.mean(found):.3f}**", f"{worst:.3f}",
        f"{min(least):.2f}" if least else "", floor,
    )  # fmt: skip


def draw(path):
    scenes = {"Indian Pines": known.indian_pines(), "Ion counts (generated)": known.counts(1)}
    figure = Figure((8.4, 5.8), dpi=100, layout="constrained")
    for line, (name, (cube, _)) in zip(figure.subplots(2, 3), scenes.items(), strict=True):
        np.save(CUBE, cube)
        pictures = {"PCA": baseline("pca"), "As published": ours(*PUBLISHED), "somrpm": ours()}
        for axes, (title, picture) in zip(line, pictures.items(), strict=True):
            axes.imshow(picture, interpolation="nearest")
            axes.set(xticks=[], yticks=[], title=title * axes.get_subplotspec().is_first_row())
        line[0].set_ylabel(name, fontsize=12)
    figure.savefig(path, metadata={"Software": None})


def scores(options):
    if options.picture:
        draw(ROOT / "docs" / "images" / "comparison.png")
        return
    methods = ["pca"] if options.quick else list(BASELINES)
    print_header(
        "Scene", "Published", *map(BASELINES.get, methods), "somrpm", "Worst seed",
        "Worst material", "Floor",
    )  # fmt: skip
    for row in rows(options):
        with attempt(row.name):
            measure(row, options.seeds, methods)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--salinas", nargs=2, metavar=("CUBE.mat", "LABELS.mat"))
    parser.add_argument("--counts", type=Path, metavar="FILE.npz", help="with the array `cube`")
    parser.add_argument("--quick", action="store_true", help="leave UMAP out")
    parser.add_argument("--picture", action="store_true")
    run_tables(parser, scores)
