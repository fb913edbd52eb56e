"""Print the tables of docs/classification.md: python benchmarks/reduction.py [TABLE]"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from harness import SAMPLE, SOMRPM, metrics, print_header, print_row, timed
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from somrpm.config import METHOD_NAMES
from somrpm.config.schema import ReductionConfig
from somrpm.reduction.methods import fit_projection
from somrpm.reduction.neighbors import Neighbors
from somrpm.reduction.splits import random_split

LABELS = SAMPLE.with_name("indian_pines_labels.tif")
PAPER = {
    "pca": "0.751 / 0.745 / 0.741",
    "ica": "0.732 / 0.720 / 0.736",
    "dica": "0.782 / 0.741 / 0.758",
    "svm-dica": "0.790 / 0.753 / 0.761",
}
KERNELS = ["svm-dica", "--classifier=kernel"], ["mnf", "--features=15", "--classifier=kernel"]
RBF_GRID = {"C": [10, 100, 1000], "gamma": [0.001, 0.003, 0.01]}


def classify(seed, *options, methods=METHOD_NAMES):
    with tempfile.TemporaryDirectory() as folder:
        call = ["classify", SAMPLE, "--labels", LABELS, "-o", folder, f"--set=seed={seed}", "-q"]
        call += [*(f"--method={method}" for method in methods), *options]
        timed(SOMRPM, *call)
        return metrics(Path(folder))["methods"]


def accuracy(seed):
    most, plain, smooth = (
        classify(seed, *options) for options in (["--train-fraction=0.7"], [], ["--smooth"])
    )
    print_header("Method", "The paper", "70% training", "10% training")
    for method in METHOD_NAMES:
        cells = ["{oa:.3f} / {aa:.3f} / {kappa:.3f}".format(**run[method]) for run in (most, plain)]
        print_row(f"`{method}`", PAPER.get(method, ""), *cells)
    print_header("Method", "Random", "Random, smoothed", "Blocks", "Blocks, smoothed")
    for method in METHOD_NAMES:
        scores = [plain[method], smooth[method], plain[method]["blocks"], smooth[method]["blocks"]]
        cells = ["{oa:.3f} ± {oa_std:.3f}".format(**score) for score in scores]
        print_row(f"`{method}`", *cells)


def blocks(seed):
    print_header("With `--smooth`", "OA", "AA", "OA of the first 5")
    for method, *options in (["svm-dica"], ["mnf"], *KERNELS):
        common = "--smooth", "--split=blocks", "--repeats=30"
        score = classify(seed, *common, *options, methods=[method])[method]
        cells = "{oa:.3f} ± {oa_std:.3f}".format(**score), f"{score['aa']:.3f}"
        name = " ".join([f"--method {method}", *options])
        print_row(f"`{name}`", *cells, f"{np.mean(score['oa_repeats'][:5]):.3f}")


def svm_dica(pixels, classes, queries):
    config = ReductionConfig()
    project = fit_projection("svm-dica", pixels, classes, pixels[:0], config, 0)
    return Neighbors.fit(project(pixels), classes, config.neighbors)(project(queries))


def tuned_rbf(pixels, classes, queries):
    scaler = StandardScaler().fit(pixels)
    search = GridSearchCV(SVC(), RBF_GRID, cv=KFold(3, shuffle=True, random_state=0))
    return search.fit(scaler.transform(pixels), classes).predict(scaler.transform(queries))


def speed(seed):
    labels = tifffile.imread(LABELS).ravel()
    pixels = np.fromfile(SAMPLE.with_suffix(".img"), "<u2").reshape(len(labels), -1)
    pixels, classes = pixels[labels > 0].astype(np.float32), labels[labels > 0] - 1
    splits = [random_split(classes, 0.1, np.random.default_rng([seed, n, 0])) for n in range(5)]
    svm_dica(pixels[::50], classes[::50], pixels[:9])  # loads the kernels
    print_header("Fit and predict, one thread", "OA", "Seconds")
    for name, run in (("`svm-dica` and kNN", svm_dica), ("RBF SVM on all bands, tuned", tuned_rbf)):
        results = []
        for train, test in splits:
            started = time.perf_counter()
            with threadpool_limits(1):
                right = run(pixels[train], classes[train], pixels[test]) == classes[test]
            results.append((right.mean(), time.perf_counter() - started))
        overall, seconds = np.mean(results, axis=0)
        print_row(name, f"{overall:.3f}", f"{seconds:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Score and time the methods on the sample.")
    parser.add_argument("only", nargs="?", choices=["accuracy", "blocks", "speed"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for table in (accuracy, blocks, speed):
        if arguments.only in (None, table.__name__):
            table(arguments.seed)
