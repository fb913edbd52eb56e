"""Hold large runs under `--memory`, and their time in proportion to their pixels."""

import argparse
from statistics import mean

from harness import Target, attempt, print_header, print_row, run_tables
from processes import OUT, PUBLISHED, SOMRPM, metrics, only, sets, timed
from scenes import large_scene

from somrpm._runtime.limits import parse_size

SETTINGS = {"The defaults": (), "`-c published`": PUBLISHED}
TEN_TIMES_THE_PIXELS = Target("at most", 11)


def run(gigabytes, *options, watched=False):
    return timed(SOMRPM, "run", large_scene(gigabytes), "-o", OUT, *options, watched=watched)


def peaks(options):
    print_header("Cube", "Settings", "`--memory`", "`run` (s)", "Peak (MB)", "Target")
    for name, settings in SETTINGS.items():
        run(options.gigabytes / 10, *settings)  # compiles
        for limit in options.limits:
            with attempt(case := f"{name} with --memory {limit}"):
                done = run(options.gigabytes, *settings, "--memory", limit, watched=True)
                target = Target("at most", parse_size(limit) // 10**6, " MB")
                print_row(
                    f"{options.gigabytes:g} GB", name, limit, f"{done.seconds:.1f}",
                    f"{done.peak_megabytes:.0f}", target.check(case, done.peak_megabytes),
                )  # fmt: skip


def whole_run(gigabytes, *options):
    return run(gigabytes, *options).seconds


def training(gigabytes, *options):
    run(gigabytes, *options, *PUBLISHED, *only())
    return metrics()["seconds"]["som"]


def scaling(options):
    """The seed sets the map's course, and so how many pixels change neuron: take several."""
    sizes, limit = (options.gigabytes / 10, options.gigabytes), ("--memory", options.limits[-1])
    print_header("Work", *(f"{size:g} GB (s)" for size in sizes), "Ratio", "Target")
    rows = {"The default `run`": whole_run, "Training with `-c published`": training}
    for name, seconds in rows.items():
        with attempt(name):
            seconds(sizes[0], *limit)  # compiles
            small, large = (
                mean(seconds(size, *limit, *sets({"seed": seed})) for seed in options.seeds)
                for size in sizes
            )
            target = TEN_TIMES_THE_PIXELS.check(f"{name}, ten times the pixels", large / small)
            print_row(name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.1f}x", target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.5)
    parser.add_argument(
        "--limits", nargs="+", default=["4G", "800M"], help="for --memory; `scaling` takes the last"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for `scaling`")
    run_tables(parser, peaks, scaling)
