"""Time the default `run`, with all outputs, beside scripts that draw a PCA or a UMAP picture."""

import argparse
import subprocess
from functools import partial

from harness import WORK, Target, attempt, print_header, print_row, run_tables
from processes import OUT, PEER_PICTURE, SOMRPM, in_turns, timed, timed_peer
from scenes import known_scene

PCA, UMAP = Target("at most", 1.5), Target("at least", 40)
UMAP_CUTOFF = 50  # times somrpm's time, after which UMAP is stopped


def contenders(method, options):
    """Yield each scene's name, and the functions that run somrpm and the peer on it."""
    for kind, bands in (("counts", 300), ("shade", 200)):
        cube = known_scene(kind, options.size, options.seed)
        yield (
            f"`{kind}`, {options.size} x {options.size} x {bands}",
            partial(timed, SOMRPM, "run", cube, "-o", OUT),
            partial(timed_peer, PEER_PICTURE, method, cube, WORK / "peer.png"),
        )


def pca(options):
    print_header("Scene", "`somrpm run` (s)", "PCA script (s)", "somrpm takes", "Target")
    for name, *runs in contenders("pca", options):
        with attempt(f"PCA on {name}"):
            ours, theirs = in_turns(options.repeats, *runs)
            target = PCA.check(f"Time against PCA on {name}", ours / theirs)
            print_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}x as long", target)


def umap(options):
    if options.quick:
        print("\nSkipped: UMAP, as --quick asks.")
        return
    print_header("Scene", "`somrpm run` (s)", "UMAP script (s)", "somrpm is", "Target")
    for name, run, peer in contenders("umap", options):
        with attempt(f"UMAP on {name}"):
            (ours,) = in_turns(options.repeats, run)
            try:
                theirs, over = peer(limit=options.cutoff * ours).seconds, ""
            except subprocess.TimeoutExpired:
                theirs, over = options.cutoff * ours, "over "
            lead = theirs / ours
            target = UMAP.check(f"Lead over UMAP on {name}", lead)
            cells = f"{ours:.2f}", f"{over}{theirs:.0f}", f"{over}{lead:.0f}x as fast"
            print_row(name, *cells, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="pixels a side")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5, help="of all but UMAP, which runs once")
    parser.add_argument("--quick", action="store_true", help="leave UMAP out")
    parser.add_argument(
        "--cutoff", type=float, default=UMAP_CUTOFF, help="stop UMAP at this multiple of our time"
    )
    run_tables(parser, pca, umap)
