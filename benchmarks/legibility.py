"""Score the default picture beside the published method, PCA and UMAP, and hold it to its floors.

Generated scenes give the mean over the seeds, and each seed must reach the floor. The baselines
run on the first seed. The README's picture is drawn again with --picture.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import HERE, PEERS, PUBLISHED, SOMRPM, WORK, only, print_header, print_row, timed
from matplotlib.figure import Figure
from PIL import Image
from scipy.io import loadmat

sys.path.append(str(HERE.parent / "tests"))
import known_scenes as known

CUBE = WORK / "legibility.npy"
BASELINES = {"pca": sys.executable, "umap": PEERS, "blurred-umap": PEERS}


def legibility(picture, truth):
    return known.recalls(picture, truth).mean()


class Row(NamedTuple):
    name: str
    make: Callable  # takes a seed, and gives a cube and its truth
    floor: float
    each: float = 0  # the floor of every material
    score: Callable = legibility
    generated: bool = True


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
        "one compound, mean deltaE", known.blank, 10, score=lambda p, _: known.mean_delta_e(p)
    )


def ours(*options):
    timed(SOMRPM, "run", CUBE, "-o", WORK / "legibility", *only("png"), *options, watched=False)
    return np.array(Image.open(WORK / "legibility" / "similarity.png").convert("RGB"))


def baseline(method):
    with suppress(OSError, subprocess.CalledProcessError):  # the peers may not be installed
        timed(BASELINES[method], HERE / "peer_picture.py", method, CUBE, WORK / "peer.npy")
        return np.load(WORK / "peer.npy")


def measure(row, seeds, methods):
    """Print the row, and tell whether it reached its floors."""
    scores, least, others = [], [], []
    for seed in seeds if row.generated else seeds[:1]:
        cube, truth = row.make(seed)
        np.save(CUBE, cube)
        scores.append(row.score(picture := ours(), truth))
        if row.score is legibility:
            least.append(known.recalls(picture, truth).min())
        if not others:
            pictures = [ours(*PUBLISHED), *map(baseline, methods)]
            others = ["" if p is None else f"{row.score(p, truth):.3f}" for p in pictures]
    even = row.floor > 1
    floor = f"at most {row.floor}" if even else row.floor
    worst = max(scores) if even else min(scores)
    print_row(
        row.name, *others, f"**{np.mean(scores):.3f}**", f"{worst:.3f}",
        f"{min(least):.2f}" if least else "", f"{floor}" + f", each {row.each}" * bool(row.each),
    )  # fmt: skip
    return (worst <= row.floor if even else worst >= row.floor) and min(least or [1]) >= row.each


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--salinas", nargs=2, metavar=("CUBE.mat", "LABELS.mat"))
    parser.add_argument("--counts", type=Path, metavar="FILE.npz", help="with the array `cube`")
    parser.add_argument("--quick", action="store_true", help="leave UMAP out")
    parser.add_argument("--picture", action="store_true")
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    if options.picture:
        return draw(HERE.parent / "docs" / "images" / "comparison.png")
    names = {"pca": "PCA", "umap": "UMAP", "blurred-umap": "UMAP after a blur"}
    methods = ["pca"] if options.quick else list(names)
    print_header(
        "Scene", "Published", *map(names.get, methods), "somrpm", "Worst seed", "Worst material",
        "Floor",
    )  # fmt: skip
    missed = [row.name for row in rows(options) if not measure(row, options.seeds, methods)]
    sys.exit(f"Below the floor: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
