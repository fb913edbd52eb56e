"""Time whole commands as processes, and hold them to their yardsticks. Prints Markdown tables."""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
from harness import (
    PEERS,
    PUBLISHED,
    SAMPLE,
    SOMRPM,
    WORK,
    in_turns,
    metrics,
    only,
    print_header,
    print_row,
    scene,
    sets,
    timed,
)

OUT, MODEL = WORK / "out", WORK / "model.npz"
LABELS = SAMPLE.with_name("indian_pines_labels.tif")
FIT_FASTERSOM = """
import fastersom, numpy, sys
pixels = numpy.load(sys.argv[1]).reshape(-1, 200).astype("float32")
fastersom.SOM(16, 16, 100, 3.2, 0.8, "sample", random_state=0, device="cpu").fit(pixels)
"""
BARE_APPLY = """
import numpy, sys, PIL.Image
cube, model = numpy.load(sys.argv[1], "r"), numpy.load(sys.argv[2])
weights = model["spectra" if "spectra" in model else "weights"].T.astype("float32")  # in bands
for row in range(0, len(cube), 4):
    numpy.array(cube[row : row + 4], "float32").reshape(-1, cube.shape[2]) @ weights
PIL.Image.fromarray(numpy.load(sys.argv[3])).save(sys.argv[4])
"""


def large_cube(gigabytes):
    """Return float32 copies of the airborne scene, each a little brighter, one below the other."""
    path = WORK / f"large-{gigabytes}.npy"
    if not path.exists():
        tile = np.load(scene("airborne"))
        rows = round(gigabytes * 1e9 / (4 * tile[0].size))
        cube = np.lib.format.open_memmap(WORK / "new.npy", "w+", "f4", (rows, *tile.shape[1:]))
        for start in range(0, rows, len(tile)):
            cube[start : start + len(tile)] = tile[: rows - start] * np.float32(
                1 + start / rows / 50
            )
        cube.flush()
        (WORK / "new.npy").rename(path)
    return path


def wall(*command, **options):
    return lambda: timed(*command, **options).seconds


def cold(*command):
    shutil.rmtree(WORK / "cache", ignore_errors=True)
    return timed(*command, NUMBA_CACHE_DIR=str(WORK / "cache")).seconds


def yardsticks(options):
    from PIL import Image

    print_header("Work", "Seconds", "Against", "Seconds", "Ratio", "Target")

    def row(work, ours, against, theirs, target, repeats=options.repeats):
        first, second = in_turns(repeats, ours, theirs)
        ratio = (
            f"{first / second:.2f}x the time"
            if "most" in target
            else f"{second / first:.2f}x as fast"
        )
        print_row(work, f"{first:.3g}", against, f"{second:.3g}", ratio, target)

    run, cube = (SOMRPM, "run", SAMPLE, "-o", OUT, "-c", options.preset), large_cube(2)
    row(
        "`--help`",
        wall(SOMRPM, "--help"),
        "`import click`",
        wall(sys.executable, "-c", "import click"),
        "at most 2x",
        20,
    )
    if options.peers.exists():
        fit = wall(options.peers, "-c", FIT_FASTERSOM, scene("sample"))
        row("`run` on the sample", wall(*run), "importing fastersom and fitting", fit, "1x")
    row(
        "The first `run`, compiling", lambda: cold(*run), "a warm one", wall(*run), "at most 10x", 1
    )
    timed(SOMRPM, "train", scene("airborne"), "-o", MODEL, "-c", options.preset)
    apply = (SOMRPM, "apply", MODEL, cube, "-o", OUT, *only("png"))
    timed(*apply)
    np.save(WORK / "picture.npy", np.asarray(Image.open(OUT / "similarity.png")))
    bare = wall(
        sys.executable, "-c", BARE_APPLY, cube, MODEL, WORK / "picture.npy", WORK / "bare.png"
    )
    row(
        "`apply` on 2 GB, PNG only",
        wall(*apply),
        "reading, the bare product, and a PNG",
        bare,
        "1.5x",
    )


def memory(options):
    print_header("Cube", "`--memory`", "Peak MB", "Training (s)", "Whole `run` (s)")
    for gigabytes, limit in ((0.8, "2G"), (2, "8G"), (2, "800M"), (2, "500M"), (8, "2G")):
        settings = "-c", options.preset, "--memory", limit
        done = timed(SOMRPM, "run", large_cube(gigabytes), "-o", OUT, *settings)
        seconds = f"{metrics(OUT)['seconds']['som']:.1f}", f"{done.seconds:.1f}"
        print_row(f"{gigabytes} GB", limit, f"{done.peak_megabytes:.0f}", *seconds)


def scaling(options):
    """The seed sets the map's course, and so how many pixels change neuron: take several."""
    print_header("Seed", "0.8 GB (s)", "8 GB, in 2 GB of memory (s)")

    def training(gigabytes, seed):
        settings = "-c", options.preset, *sets({"seed": seed}), *only(), "--memory", "2G"
        timed(SOMRPM, "run", large_cube(gigabytes), "-o", OUT, *settings)
        return metrics(OUT)["seconds"]["som"]

    rounds = []
    for seed in range(5):
        rounds.append([training(gigabytes, seed) for gigabytes in (0.8, 8)])
        print_row(seed, *(f"{seconds:.1f}" for seconds in rounds[-1]))
    small, large = np.sum(rounds, axis=0)
    print(f"\nTen times the pixels take {large / small:.1f}x the time (target: at most 11x)")


def commands(options):
    print_header("Command", "Sample, first run", "Sample", "Airborne scene, 314,368 x 200")
    run, other = WORK / "run", WORK / "other"
    steps = ["tic", "snv", "sqrt", "log", "savgol", "poisson", "keenan", "standardize"]
    variants = [{"preprocess": step} for step in steps] + [
        {"bands.drop_noisy": "true"},
        {"input.bin": 2},
    ]
    variants += [
        {"color.palette": "solid"},
        {"color.palette": "colorblind"},
        {"color.shading": "true"},
    ]
    variants += [{"output.format": "envi"}, {"output.report": "false"}, {"output.figures": "false"}]
    np.save(
        WORK / "labels.npy",
        np.digitize(np.load(scene("airborne"))[..., 40], [4500, 5500, 6500]) + 1,
    )

    def listed(cube, labels):
        return {
            "`info`": ("info", cube),
            "`info --stats`": ("info", cube, "--stats"),
            "`run`": ("run", cube, "-o", run),
            "`train`": ("train", cube, "-o", MODEL),
            "`apply`": ("apply", MODEL, cube, "-o", other),
            "`recolor`": ("recolor", MODEL, "-o", WORK / "new.npz", "--set", "rpm.rigidity=1"),
            "`roi`": ("roi", run, "-o", other, "--rect", "10,10,40,40"),
            "`cluster`": ("cluster", run, "-o", other, "-k", 6),
            "`sweep`, 3 rigidities": ("sweep", cube, "-o", other, "--vary", "rpm.rigidity=0,0.5,1"),
            "`reduce`, `pca`": ("reduce", cube, "-o", WORK / "reduced.tif", "--method", "pca"),
            "`classify`": ("classify", cube, "-o", other, "--labels", labels),
            "`run -c published`": ("run", cube, "-o", other, *PUBLISHED),
        } | {
            f"`run --set {sets(each)[1]}`": ("run", cube, "-o", other, *sets(each))
            for each in variants
        }

    small, large = listed(SAMPLE, LABELS), listed(scene("airborne"), WORK / "labels.npy")
    first = {name: f"{cold(SOMRPM, *small[name]):.1f}" for name in small if "--set" not in name}
    warm = [
        {
            name: f"{min(timed(SOMRPM, *each).seconds for _ in range(2)):.1f}"
            for name, each in table.items()
        }
        for table in (small, large)
    ]
    for name in small:
        print_row(name, first.get(name, ""), *(table[name] for table in warm))


def main():
    tables = {table.__name__: table for table in (yardsticks, memory, scaling, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--peers", type=Path, default=PEERS, help="the Python that has fastersom")
    parser.add_argument("--preset", default="default", help="for all tables but `commands`")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    tables[options.table](options)


if __name__ == "__main__":
    main()
