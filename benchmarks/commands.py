"""Time every command as a whole process, and hold some to a yardstick."""

import argparse
import sys
import tempfile
from functools import partial

import numpy as np
from harness import WORK, Target, attempt, print_header, print_row, run_tables
from PIL import Image
from processes import OUT, PUBLISHED, SOMRPM, in_turns, only, timed, timed_peer
from scenes import LABELS, SAMPLE, SHAPES, cached, known_scene, large_scene, scene

HELP_REPEATS = 20
APPLY_ROUNDS = 5  # times the repeats: the machine's noise is larger than the lead over the target
FIT = "import somrpm, sys; somrpm.SOMRPM().fit(sys.argv[1])"
FIT_FASTERSOM = """
import fastersom, numpy, sys
pixels = numpy.load(sys.argv[1]).reshape(-1, 200).astype("float32")
fastersom.SOM(16, 16, 100, 3.2, 0.8, "sample", random_state=0, device="cpu").fit(pixels)
"""
BARE_APPLY = """
import numpy, sys, PIL.Image
cube, model = numpy.load(sys.argv[1], "r"), numpy.load(sys.argv[2])
weights = model["spectra" if "spectra" in model else "weights"].T.astype("float32")
for row in range(0, len(cube), 4):
    numpy.array(cube[row : row + 4], "float32").reshape(-1, cube.shape[2]) @ weights
PIL.Image.fromarray(numpy.load(sys.argv[3])).save(sys.argv[4])
"""

somrpm = partial(timed, SOMRPM)


def with_empty_cache(*command, warm_runs=0):
    """Return a first run, which compiles, and then the later ones."""
    with tempfile.TemporaryDirectory() as cache:
        return [timed(*command, NUMBA_CACHE_DIR=cache) for _ in range(1 + warm_runs)]


def help_text(options):
    importing = partial(timed, sys.executable, "-c", "import click")
    return in_turns(HELP_REPEATS, partial(somrpm, "--help"), importing)


def first_run(options):
    command = SOMRPM, "run", SAMPLE, "-o", OUT
    rounds = [with_empty_cache(*command, warm_runs=1) for _ in range(options.repeats)]
    return np.median([[run.seconds for run in runs] for runs in rounds], axis=0)


def sample_run(options):
    fit = partial(timed_peer, "-c", FIT_FASTERSOM, scene("sample", SHAPES["sample"]))
    return in_turns(options.repeats, partial(somrpm, "run", SAMPLE, "-o", OUT), fit)


def filled_column(options):
    clean = known_scene("shade", options.size)

    def write(path):
        cube = np.load(clean)
        cube[:, options.size // 3] = -9999
        np.save(path, cube)

    cubes = cached(f"column-{clean.name}", write), clean
    return in_turns(options.repeats, *(partial(somrpm, "run", cube, "-o", OUT) for cube in cubes))


def large_apply(preset, options):
    cube, model, picture = large_scene(options.gigabytes), WORK / "model.npz", WORK / "picture.npy"
    somrpm("train", large_scene(min(options.gigabytes, 0.25)), "-o", model, *preset)
    apply = partial(somrpm, "apply", model, cube, "-o", OUT, *only("png"))
    apply()
    np.save(picture, np.asarray(Image.open(OUT / "similarity.png")))
    bare = partial(timed, sys.executable, "-c", BARE_APPLY, cube, model, picture, WORK / "bare.png")
    return in_turns(APPLY_ROUNDS * options.repeats, apply, bare)


def yardsticks(options):
    apply, bare = f"`apply` on {options.gigabytes:g} GB, PNG only", "the bare product and a PNG"
    rows = [
        (first_run, "The first `run`, compiling", "a warm one", Target("at most", 5)),
        (help_text, "`--help`", "`import click`", Target("at most", 2)),
        (sample_run, "`run` on the sample", "fastersom's import and fit", Target("at least", 1)),
        (filled_column, "`run` with a column of -9999", "one without", Target("at most", 1.5)),
        (partial(large_apply, PUBLISHED), f"{apply}, published", bare, Target("at least", 1.5)),
        (partial(large_apply, ()), f"{apply}, default", bare, Target("at least", 1.5)),
    ]
    print_header("Work", "Seconds", "Against", "Seconds", "Ratio", "Target")
    for measure, work, against, target in rows:
        with attempt(work):
            ours, theirs = measure(options)
            if target.relation == "at most":
                ratio, words = ours / theirs, "as long"
            else:
                ratio, words = theirs / ours, "as fast"
            cells = f"{ours:.2f}", against, f"{theirs:.2f}", f"{ratio:.2f}x {words}"
            print_row(work, *cells, target.check(f"{work}, against {against}", ratio))


def calls(cube, labels, folder):
    """Return each row's command. Later ones read what earlier ones wrote."""
    run, applied, classes = folder / "run", folder / "applied", folder / "classes"
    model, other = run / "model.npz", folder / "other"
    arguments = {
        "`info`": ("info", cube),
        "`info --stats`": ("info", cube, "--stats"),
        "`run`": ("run", cube, "-o", run),
        "`run -c published`": ("run", cube, "-o", other, *PUBLISHED),
        "`train`": ("train", cube, "-o", folder / "model.npz"),
        "`apply`": ("apply", model, cube, "-o", applied),
        "`recolor`": ("recolor", model, "-o", folder / "new.npz", "--set", "rpm.rigidity=1"),
        "`roi`": ("roi", run, "-o", other, "--rect", "10,10,40,40"),
        "`cluster`": ("cluster", run, "-o", classes, "-k", 6),
        "`identify`": ("identify", run, "-o", other, "--library", classes / "spectra.csv"),
        "`compare`": ("compare", run, applied, "-o", other),
        "`image`": ("image", cube, "-o", folder / "image.png", "--at", "band 40"),
        "`figure`": ("figure", run, "-o", folder / "figure.pdf"),
        "`sweep`": ("sweep", cube, "-o", other, "--vary", "rpm.rigidity=0,0.5,1"),
        "`reduce`": ("reduce", cube, "-o", folder / "reduced.tif", "--method", "pca"),
        "`classify`": ("classify", cube, "-o", other, "--labels", labels),
    }
    fit = {"`SOMRPM().fit` in Python": (sys.executable, "-c", FIT, cube)}
    return {name: (SOMRPM, *each) for name, each in arguments.items()} | fit


def commands(options):
    cube = known_scene("shade", options.size)
    small = calls(SAMPLE, LABELS, WORK / "small")
    large = calls(cube, cube.with_name("truth.npy"), WORK / "large")
    sizes = "Sample", f"{options.size} x {options.size}"
    print_header("Command", *(f"{each}, {run} (s)" for each in sizes for run in ("first", "warm")))
    for name in small:
        with attempt(name):
            seconds = []
            for command in (small[name], large[name]):
                first, *later = with_empty_cache(*command, warm_runs=2)
                seconds += [first.seconds, min(run.seconds for run in later)]
            print_row(name, *(f"{each:.1f}" for each in seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="pixels a side of the larger scene")
    parser.add_argument("--gigabytes", type=float, default=2, help="of the cube for `apply`")
    parser.add_argument("--repeats", type=int, default=5, help="of each yardstick")
    run_tables(parser, yardsticks, commands)
