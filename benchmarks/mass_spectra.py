"""Time imzML files to their pictures, against reading their spectra with pyimzML."""

import argparse
import sys
from functools import partial

from harness import Target, attempt, print_header, print_row, run_tables
from processes import OUT, SOMRPM, in_turns, timed
from scenes import MAKE_SECTION, cached

PROFILE_TIME, PEAK = Target("at most", 3), Target("at most", 2**30 // 10**6, " MB")
SPECTRUM_BYTES = 80_000  # in a profile
READ = """
import sys
from pyimzml.ImzMLParser import ImzMLParser
parser = ImzMLParser(sys.argv[1])
for number in range(len(parser.coordinates)):
    parser.getspectrum(number)
"""


def section(kind, gigabytes, ions):
    """Return the path of a section with as many pixels as fill `gigabytes` with profiles."""
    size = round((gigabytes * 1e9 / SPECTRUM_BYTES) ** 0.5)
    return cached(
        f"{kind}-{size}-{ions}.imzML",
        lambda path: timed(
            sys.executable, MAKE_SECTION, kind, path, "--size", size, "--ions", ions
        ),
    )


def imzml(options):
    print_header(
        "imzML", "`run --memory 1G` (s)", "pyimzML reads (s)", "somrpm takes", "Target",
        "Peak (MB)", "Target",
    )  # fmt: skip
    for kind, target in (("profile", PROFILE_TIME), ("centroid", None)):
        with attempt(f"A {kind} imzML"):
            path = section(kind, options.gigabytes, options.ions)
            run = partial(timed, SOMRPM, "run", path, "-o", OUT, "--memory", "1G")
            read = partial(timed, sys.executable, "-c", READ, path)
            ours, theirs = in_turns(options.repeats, run, read)
            peak, ratio = run(watched=True).peak_megabytes, ours / theirs
            print_row(
                f"{kind}, {path.with_suffix('.ibd').stat().st_size / 1e6:,.0f} MB", f"{ours:.1f}",
                f"{theirs:.1f}", f"{ratio:.1f}x as long",
                target.check(f"Time against pyimzML on a {kind} imzML", ratio) if target else "",
                f"{peak:.0f}", PEAK.check(f"Peak on a {kind} imzML", peak),
            )  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="of the profile file")
    parser.add_argument("--ions", type=int, default=90)
    parser.add_argument("--repeats", type=int, default=3)
    run_tables(parser, imzml)
