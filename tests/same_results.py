"""Check that a commit, or the working tree, gives the results of release 0.2.3 on this machine.

    python tests/same_results.py [COMMIT]

Every command runs with a spread of settings in both versions. Their exit codes, stdout, pictures,
rasters, tables and archives must be equal, byte for byte, apart from times and version numbers.
"""

import contextlib
import io
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cubes
import numpy as np
import rasterio
from pyimzml.ImzMLWriter import ImzMLWriter

RELEASE = "c52e79b"
ROOT = Path(__file__).parents[1]
WORK = Path(tempfile.gettempdir()) / "somrpm-same-results"
SMALL = "--set som.size=6 --set som.epochs=10"
BARE = f"{SMALL} --set output.report=false --set output.figures=false"
STEPS = "tic l2 snv sqrt log savgol poisson keenan standardize pareto minmax [tic,sqrt,pareto]"
SETTINGS = """
som.topology=square som.training=online som.neighborhood=triangle som.init=random seed=5
som.max_pixels=500 som.init_weights=../in/start.npy som.sigma_decay=linear rpm.metric=cosine
rpm.rigidity=[0,0.5,-0.3] rpm.flat_stage=false color.palette=rgb color.palette=solid
color.palette=colorblind color.shading=true input.bin=3 input.keep_mask=../in/mask.npy
input.drop_mask=../in/mask.npy input.white=../in/white.npy input.nodata=false bands.exclude=[2-5]
bands.exclude_ranges=[[500,600]] bands.drop_noisy=true output.format=envi output.model=false
"""
PINES, LABELS, GEO = "../in/indian_pines.hdr", "../in/indian_pines_labels.tif", "../in/geo.tif"
METHODS = ("pca", "ica", "mnf", "lda", "dica", "svm-dica")
CALLS = [
    f"run {PINES} -o pines",
    f"run {PINES} -o tight -c airborne --memory 420M --threads 1",
    f"run {PINES} -o quick -c quick --threads 3 --set color.shading=true",
    f"run ../in/counts.npz -o counts -c tofsims {SMALL}",
    f"run ../in/volume.npy -o volume {SMALL}",
    f"run ../in/a.imzML -o masses {SMALL}",
    f"run {GEO} -o geo {SMALL}",
    *(f"run {GEO} -o step{n} {BARE} --set preprocess={s}" for n, s in enumerate(STEPS.split())),
    *(f"run {GEO} -o set{n} {BARE} --set {s}" for n, s in enumerate(SETTINGS.split())),
    f"train {GEO} ../in/other.tif -o two.npz {SMALL} --set preprocess=standardize",
    f"train ../in/a.imzML ../in/b.imzML -o masses.npz {SMALL}",
    f"apply two.npz {GEO} ../in/other.tif ../in/counts.npz -o 'many/{{stem}}'",
    "apply masses.npz ../in/b.imzML -o applied --set color.shading=true",
    "apply geo/model.npz ../in/shifted.hdr -o resampled --set bands.resample=true",
    "recolor pines/model.npz -o solid.npz --set color.palette=solid",
    "recolor pines/model.npz -o rigid.npz --set rpm.rigidity=[0.5,1]",
    "roi pines -o rect --rect 120,90,135,110 --top-p 0.9 --distance 0.05",
    "roi pines -o drawn --circle 40,40,9 --polygon 5,5,30,9,9,40 --neurons 3,9-12 --mode selection",
    "roi geo -o placed --map --rect 500100,3999500,500400,3999900 --invert",
    "roi geo -o masked --mask ../in/mask.npy --top-p 0.3",
    "roi volume -o sliced --rect 1,1,3,9 --slice y=4",
    "cluster pines -o clusters",
    "cluster volume -o layers -k 3",
    "cluster many/other -o groups -k 4",
    f"sweep {GEO} -o sweep {SMALL} --vary som.size=4,6 --vary color.shading=true,false"
    " --vary rpm.rigidity=0,0.5",
    *(f"reduce {PINES} -o {m}.tif --method {m} --labels {LABELS}" for m in METHODS),
    f"reduce {GEO} -o smooth.img --method pca --smooth --features 3",
    "reduce ../in/counts.npz -o counts.npy --method pca",
    f"classify {PINES} --labels {LABELS} -o classified --repeats 2 --method svm-dica --method pca",
    f"classify {GEO} --labels ../in/left.npy --test-labels ../in/right.npy -o tested --smooth",
    "apply tested/classifier.npz ../in/other.tif -o reclassified",
    *(f"info {file} --json" for file in (PINES, GEO, "pines/model.npz", "tested/classifier.npz")),
    f"info {GEO} --stats --pixel 10,20",
    "config -c airborne --set som.size=20",
    *(
        f"{call} -o planned.tif --dry-run --memory 2G"
        for call in (
            f"run {GEO}",
            "train ../in/counts.npz",
            f"apply two.npz {GEO}",
            f"apply tested/classifier.npz {GEO}",
            "recolor two.npz",
            "roi geo --neurons 1",
            "cluster geo",
            f"sweep {GEO} --vary som.size=4,6",
            f"reduce {GEO} --method pca",
            f"classify {GEO} --labels ../in/left.npy",
        )
    ),
]


def write_inputs(folder):
    shutil.copytree(ROOT / "sample_data", folder)
    wavelengths = np.linspace(400, 1000, 24)
    for seed, name in enumerate(("geo.tif", "other.tif")):
        cube = cubes.materials(60, 50, seed=seed)
        cube[:3], cube[20, 20], cube[30, 30, 4], cube[..., 7] = -9999, 1e9, np.nan, 1
        with rasterio.open(
            folder / name, "w", "GTiff", 50, 60, 24, "EPSG:32633",
            rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "float32", compress="deflate",
        ) as file:  # fmt: skip
            file.write(np.moveaxis(cube, 2, 0))
            file.descriptions = [f"{each:.1f} nm" for each in wavelengths]
    cubes.saved_envi(folder, cubes.materials(), "shifted", wavelength=wavelengths + 10)
    np.savez_compressed(folder / "counts.npz", cubes.counts(150, 120))
    np.save(folder / "volume.npy", np.stack([cubes.materials(seed=z) for z in range(4)], 2))
    np.save(folder / "mask.npy", np.tri(60, 50, dtype=np.uint8))
    np.save(folder / "white.npy", np.linspace(900, 1200, 24))
    np.save(folder / "start.npy", cubes.materials(6, 6, 23))
    labels, left = 1 + np.arange(60)[:, None] // 20, np.arange(50) % 4 < 2
    np.save(folder / "left.npy", labels * left)
    np.save(folder / "right.npy", labels * ~left)
    random = np.random.default_rng(0)
    for name in "ab":
        with ImzMLWriter(str(folder / f"{name}.imzML"), mode="processed") as writer:
            for pixel in range(120):
                masses = 100.0 + np.sort(random.choice(80, 9, replace=False))
                writer.addSpectrum(
                    masses, random.integers(1, 9, 9), (pixel % 10 + 1, pixel // 10 + 1)
                )


def run_calls():
    """Make every call in this process, and keep what each printed."""
    printed = {}
    for call in CALLS:
        sys.argv = ["somrpm", *shlex.split(call), "-q"]
        with contextlib.redirect_stdout(io.StringIO()) as out:
            try:
                runpy.run_module("somrpm_cli", run_name="__main__")
            except SystemExit as ended:
                printed[call] = ended.code, out.getvalue()
    Path("printed.json").write_text(json.dumps(printed, indent=1))


def results_of(commit):
    """Every version runs in the same folder, as outputs hold absolute paths."""
    kept, source = WORK / f"results-{commit or 'tree'}", WORK / f"source-{commit}"
    if commit and kept.exists():
        return kept
    if commit:
        source.mkdir(exist_ok=True)
        subprocess.run(f"git archive {commit} | tar -xC {source}", shell=True, cwd=ROOT, check=True)
    for folder in (kept, WORK / "out"):
        shutil.rmtree(folder, ignore_errors=True)
    (WORK / "out").mkdir()
    environment = os.environ | {"PYTHONPATH": str(source if commit else ROOT)}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    with (WORK / f"{kept.name}.log").open("w") as log:
        command = [sys.executable, __file__, "--calls"]
        subprocess.run(command, cwd=WORK / "out", env=environment, stderr=log, check=True)
    return (WORK / "out").rename(kept)


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(v) for key, v in value.items() if key not in ("seconds", "version")}
    return value


def comparable(path):
    if not path.exists():
        return None
    if path.name == ".somrpm.json":
        return [name for name, _ in json.loads(path.read_text())]
    if path.suffix == ".json":
        return timeless(json.loads(path.read_text()))
    if path.name == "summary.csv":
        return [line.split(",")[:7] for line in path.read_text().splitlines()]
    if path.suffix == ".html":  # its pictures and arrays
        return re.findall(r"[A-Za-z0-9+/]{60,}", path.read_text())
    return path.read_bytes()


def main():
    if not (WORK / "in").exists():
        write_inputs(WORK / "in")
    folders = results_of(RELEASE), results_of(sys.argv[1] if sys.argv[1:] else None)
    names = {p.relative_to(f) for f in folders for p in f.rglob("*") if p.is_file()}
    differing = [n for n in names if comparable(folders[0] / n) != comparable(folders[1] / n)]
    print(*sorted(differing), sep="\n")
    print(f"{len(CALLS)} calls, {len(names)} files, {len(differing)} differ; see {WORK}")
    sys.exit(bool(differing))


if __name__ == "__main__":
    run_calls() if sys.argv[1:] == ["--calls"] else main()
