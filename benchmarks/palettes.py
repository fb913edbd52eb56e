"""Score every palette, and PCA stretched to RGB, on the pictures that `somrpm run` writes.

The runs take `-c published`, so that all colors stand for distances between the same spectra.

python benchmarks/palettes.py                      # the sample; redraws the docs' picture
python benchmarks/palettes.py CUBE... [--set KEY=VALUE] [--picture FILE.png]
"""

import subprocess
import tempfile
import timeit
from functools import partial
from pathlib import Path

import click
import numpy as np
from harness import HERE, PUBLISHED, SAMPLE, SOMRPM, print_header, print_row
from matplotlib.figure import Figure
from PIL import Image
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from somrpm.color.palette import fit_palette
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
        command = [SOMRPM, "run", cube, *PUBLISHED, "-q", "-o", folder]
        subprocess.run([*command, *(f"--set={setting}" for setting in settings)], check=True)
        with Image.open(Path(folder, "similarity.png")) as image:
            return np.array(image.convert("RGBA")), read_model(Path(folder, "model.npz"))


def preprocessed(cube, settings, preparation):
    (scene,) = open_scenes([cube], changed(Config(), changes_in_options(settings)).input)
    whole = Block(0, 0, 0, slice(0, scene.shape[1]))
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
    with Image.open(SAMPLE.with_name("indian_pines_labels.tif")) as image:
        labels = np.asarray(image).ravel()
    # In picture order, ties between equal colors would all go to one corner of the scene.
    known = np.random.default_rng(0).permutation(np.flatnonzero(labels))
    return cross_val_score(KNeighborsClassifier(15), to_lab(rgb[known]), labels[known], cv=5).mean()


def print_fit_times(model):
    som = model.som
    for name in ("solid", "colorblind"):
        fit = partial(fit_palette, name, som.means, som.hits, model.layouts[0], model.config)
        with threadpool_limits(1):
            print(f"Fitting {name}: {min(timeit.repeat(fit, number=1, repeat=3)):.2f} s")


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

    labelled = cube == SAMPLE and not settings
    print_header(cube.name, "Rank correlation", "Contrast", *(["15-NN"] if labelled else []))
    pictures = {}
    for name, rgb in colors.items():
        scores = score_picture(pixels, rgb, 0)
        cells = [f"{scores.rank_correlation:.3f}", f"{scores.mean_delta_e:.0f}"]
        rgba[valid, :3] = rgb
        pictures[f"{name}\ncorrelation {cells[0]}, contrast {cells[1]}"] = rgba.copy()
        if labelled:
            cells.append(f"{neighbor_accuracy(rgb):.3f}")
        print_row(name, *cells)
    print_fit_times(model)
    return list(pictures.items())


def draw(pictures, path):
    rows = len(pictures) // 3
    figure = Figure((9.3, 3.5 * rows), dpi=100, layout="constrained")
    for axes, (caption, rgba) in zip(figure.subplots(rows, 3).flat, pictures, strict=True):
        axes.imshow(rgba, interpolation="nearest")
        axes.set_title(caption, fontsize=11)
        axes.set_axis_off()
    figure.savefig(path, metadata={"Software": None})


@click.command(help=__doc__)
@click.argument("cubes", nargs=-1, type=Path)
@click.option("--set", "settings", multiple=True, help="Passed to every run.")
@click.option("--picture", type=Path, help="Where to draw the pictures side by side.")
def main(cubes, settings, picture):
    if not (cubes or settings or picture):
        picture = HERE.parent / "docs" / "images" / "palettes.png"
    pictures = [each for cube in cubes or [SAMPLE] for each in compare(cube, settings)]
    if picture:
        draw(pictures, picture)


if __name__ == "__main__":
    main()
