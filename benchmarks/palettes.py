"""Score every palette, and PCA stretched to RGB, on the pictures that `somrpm run` writes.

The runs take `-c published`, so that all colors stand for distances between the same spectra.
With no cube it takes the sample, and `--picture docs/images/palettes.png` redraws the manual's.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import Target, print_header, print_row, run_tables
from matplotlib.figure import Figure
from PIL import Image
from processes import PUBLISHED, SOMRPM, timed
from scenes import LABELS, SAMPLE
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from somrpm.color.scores import score_picture
from somrpm.color.solid import DEUTERANOPIA, PROTANOPIA
from somrpm.color.space import linear_to_srgb, to_bytes, to_lab, to_linear
from somrpm.config.schema import Config
from somrpm.config.text import changed
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, open_scenes
from somrpm.model import read_model
from somrpm.preprocessing.matching import BandMatch
from somrpm_cli.job import changes_in_options

SHADED = ("color.palette=solid", "color.shading=true")
RUNS = {
    "torus": (),
    "rgb": ("color.palette=rgb",),
    "solid": ("color.palette=solid",),
    "solid, shaded": SHADED,
    "solid, shaded, exponent 0.5": (*SHADED, "color.exponent=0.5"),
    "colorblind": ("color.palette=colorblind",),
}
VIEWS = {"colorblind, with deuteranopia": DEUTERANOPIA, "colorblind, with protanopia": PROTANOPIA}


def run(cube, settings):
    """Return the picture's RGBA, and the model."""
    settings = (*settings, "output.report=false", "output.figures=false")
    with tempfile.TemporaryDirectory() as folder:
        timed(SOMRPM, "run", cube, *PUBLISHED, "-o", folder, *(f"--set={s}" for s in settings))
        with Image.open(Path(folder, "similarity.png")) as image:
            return np.array(image.convert("RGBA")), read_model(Path(folder, "model.npz"))


def preprocessed(cube, settings, preparation):
    (scene,) = open_scenes([cube], changed(Config(), changes_in_options(settings)).input)
    whole = Block(0, 0, 0, slice(0, scene.shape[1]), scene.shape[1])
    found, _ = BlockReader(preparation, BandMatch(preparation.bands.used)).read(scene, whole)
    return preparation.pixels(preparation.without_neighbors(found.values))


def pca_colors(pixels):
    """The three leading scores, each stretched from its 2nd to its 98th percentile."""
    centered = pixels - pixels.mean(0, dtype=np.float64)
    scores = centered @ np.linalg.eigh(centered.T @ centered)[1][:, :-4:-1]
    low, high = np.percentile(scores, [2, 98], axis=0)
    return to_bytes(np.clip((scores - low) / (high - low), 0, 1))


def neighbor_accuracy(rgb):
    """Of 15-NN on the sample's colors alone, over five folds."""
    with Image.open(LABELS) as image:
        labels = np.asarray(image).ravel()
    # In picture order, ties between equal colors would all go to one corner of the scene.
    known = np.random.default_rng(0).permutation(np.flatnonzero(labels))
    return cross_val_score(KNeighborsClassifier(15), to_lab(rgb[known]), labels[known], cv=5).mean()


def compare(cube, settings):
    """Print a table, and return a captioned picture for each row."""
    colors = {}
    for name, own in RUNS.items():
        rgba, model = run(cube, (*settings, *own))
        valid = rgba[..., 3] > 0
        colors[name] = rgba[valid, :3]
    for name, view in VIEWS.items():
        seen = to_linear(colors["colorblind"]) @ np.transpose(view)
        colors[name] = to_bytes(linear_to_srgb(np.clip(seen, 0, 1)))
    pixels = preprocessed(cube, settings, model.preparation)
    colors["PCA stretched to RGB"] = pca_colors(pixels)

    labeled = cube == SAMPLE and not settings
    print_header(cube.name, "Rank correlation", "Contrast", *(["15-NN"] if labeled else []))
    pictures, correlations = {}, {}
    for name, rgb in colors.items():
        scores = score_picture(pixels, rgb, 0)
        correlations[name] = scores.rank_correlation
        cells = [f"{scores.rank_correlation:.3f}", f"{scores.mean_delta_e:.0f}"]
        rgba[valid, :3] = rgb
        pictures[f"{name}\ncorrelation {cells[0]}, contrast {cells[1]}"] = rgba.copy()
        if labeled:
            cells.append(f"{neighbor_accuracy(rgb):.3f}")
        print_row(name, *cells)
    pca = Target("at least", correlations["PCA stretched to RGB"], "")
    for name in ("torus", "solid", "colorblind"):
        pca.check(f"Rank correlation of {name} on {cube.name}, against PCA's", correlations[name])
    return list(pictures.items())


def draw(pictures, path):
    rows = len(pictures) // 3
    figure = Figure((9.3, 3.5 * rows), dpi=100, layout="constrained")
    for axes, (caption, rgba) in zip(figure.subplots(rows, 3).flat, pictures, strict=True):
        axes.imshow(rgba, interpolation="nearest")
        axes.set_title(caption, fontsize=11)
        axes.set_axis_off()
    figure.savefig(path, metadata={"Software": None})


def palettes(options):
    pictures = [each for cube in options.cubes for each in compare(cube, options.settings)]
    if options.picture:
        draw(pictures, options.picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cubes", nargs="*", type=Path, default=[SAMPLE])
    parser.add_argument("--set", dest="settings", action="append", default=[], help="for every run")
    parser.add_argument("--picture", type=Path, help="where to draw the pictures side by side")
    run_tables(parser, palettes)
