"""Time a profile imzML to its picture, against reading its spectra with pyimzML."""

import argparse
import sys

from harness import HERE, SOMRPM, WORK, in_turns, print_header, print_row, timed

MOST_RATIO, MOST_MEGABYTES = 3, 2**30 / 1e6
SPECTRUM_BYTES = 80_000
READ = """
import sys
from pyimzml.ImzMLParser import ImzMLParser
parser = ImzMLParser(sys.argv[1])
for number in range(len(parser.coordinates)):
    parser.getspectrum(number)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--ions", type=int, default=90)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    size = round((args.gigabytes * 1e9 / SPECTRUM_BYTES) ** 0.5)
    path = WORK / f"section-{size}-{args.ions}.imzML"
    WORK.mkdir(exist_ok=True)
    if not path.with_name(f"{path.stem}_truth.npz").exists():  # it is written last
        maker = HERE.parent / "examples" / "make_section.py"
        timed(sys.executable, maker, "profile", path, "--size", size, "--ions", args.ions)
    run = SOMRPM, "run", path, "-o", WORK / "out", "--memory", "1G"
    reading, running = in_turns(
        args.repeats,
        lambda: timed(sys.executable, "-c", READ, path, watched=False).seconds,
        lambda: timed(*run, watched=False).seconds,
    )
    ratio, peak = running / reading, timed(*run).peak_megabytes
    print_header("Profile imzML", "pyimzML reads", "`run --memory 1G`", "Ratio", "Peak")
    print_row(
        f"{args.gigabytes:g} GB, {args.ions} ions", f"{reading:.1f} s", f"{running:.1f} s",
        f"{ratio:.1f}x (at most {MOST_RATIO}x)", f"{peak:.0f} MB",
    )  # fmt: skip
    return ratio > MOST_RATIO or peak > MOST_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
