"""Score and time the methods of `classify` on the sample."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from harness import Target, print_header, print_row, run_tables
from processes import SOMRPM, metrics, timed
from scenes import LABELS, SAMPLE, sample
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from somrpm.config import METHOD_NAMES
from somrpm.config.schema import ReductionConfig
from somrpm.reduction.methods import fit_projection
from somrpm.reduction.neighbors import Neighbors
from somrpm.reduction.splits import random_split

PAPER = {
    "pca": "0.751 / 0.745 / 0.741",
    "ica": "0.732 / 0.720 / 0.736",
    "dica": "0.782 / 0.741 / 0.758",
    "svm-dica": "0.790 / 0.753 / 0.761",
}
KERNELS = ["svm-dica", "--classifier=kernel"], ["mnf", "--features=15", "--classifier=kernel"]
LEAD = Target("at least", 1)
RBF_GRID = {"C": [10, 100, 1000], "gamma": [0.001, 0.003, 0.01]}


def classify(seed, *options, methods=METHOD_NAMES):
    with tempfile.TemporaryDirectory() as folder:
        call = ["classify", SAMPLE, "--labels", LABELS, "-o", folder, f"--set=seed={seed}", "-q"]
        call += [*(f"--method={method}" for method in methods), *options]
        timed(SOMRPM, *call)
        return metrics(Path(folder))["methods"]


def accuracy(options):
    most, plain, smooth = (
        classify(options.seed, *more) for more in (["--train-fraction=0.7"], [], ["--smooth"])
    )
    print_header("Method", "The paper", "70% training", "10% training")
    for method in METHOD_NAMES:
        cells = ["{oa:.3f} / {aa:.3f} / {kappa:.3f}".format(**run[method]) for run in (most, plain)]
        print_row(f"`{method}`", PAPER.get(method, ""), *cells)
    for method, scores in PAPER.items():
        paper = Target("at least", float(scores.split()[0]), unit="")
        paper.check(f"OA of {method} against the paper's", most[method]["oa"])
    print_header("Method", "Random", "Random, smoothed", "Blocks", "Blocks, smoothed")
    for method in METHOD_NAMES:
        scores = [plain[method], smooth[method], plain[method]["blocks"], smooth[method]["blocks"]]
        cells = ["{oa:.3f} ± {oa_std:.3f}".format(**score) for score in scores]
        print_row(f"`{method}`", *cells)


def blocks(options):
    print_header("With `--smooth`", "OA", "AA", "OA of the first 5")
    for method, *more in (["svm-dica"], ["mnf"], *KERNELS):
        common = "--smooth", "--split=blocks", "--repeats=30"
        score = classify(options.seed, *common, *more, methods=[method])[method]
        cells = "{oa:.3f} ± {oa_std:.3f}".format(**score), f"{score['aa']:.3f}"
        name = " ".join([f"--method {method}", *more])
        print_row(f"`{name}`", *cells, f"{np.mean(score['oa_repeats'][:5]):.3f}")


def svm_dica(pixels, classes, queries):
    config = ReductionConfig()
    project = fit_projection("svm-dica", pixels, classes, pixels[:0], config, 0)
    return Neighbors.fit(project(pixels), classes, config.neighbors)(project(queries))


def tuned_rbf(pixels, classes, queries):
    scaler = StandardScaler().fit(pixels)
    search = GridSearchCV(SVC(), RBF_GRID, cv=KFold(3, shuffle=True, random_state=0))
    return search.fit(scaler.transform(pixels), classes).predict(scaler.transform(queries))


def speed(options):
    labels = tifffile.imread(LABELS).ravel()
    pixels = sample().reshape(len(labels), -1)
    pixels, classes = pixels[labels > 0].astype(np.float32), labels[labels > 0] - 1
    streams = [np.random.default_rng([options.seed, n, 0]) for n in range(5)]
    splits = [random_split(classes, 0.1, random) for random in streams]
    svm_dica(pixels[::50], classes[::50], pixels[:9])  # loads the kernels

    def score_and_time(predict, train, test):
        started = time.perf_counter()
        right = predict(pixels[train], classes[train], pixels[test]) == classes[test]
        return right.mean(), time.perf_counter() - started

    with threadpool_limits(1):
        ours, theirs = (
            np.mean([score_and_time(predict, *split) for split in splits], axis=0)
            for predict in (svm_dica, tuned_rbf)
        )
    lead = theirs[1] / ours[1]
    target = LEAD.check("Lead of svm-dica over the RBF SVM", lead)
    print_header("Fit and predict", "OA", "Seconds", "Lead", "Target")
    print_row("`svm-dica` and kNN", f"{ours[0]:.3f}", f"{ours[1]:.2f}", f"{lead:.0f}x", target)
    print_row("RBF SVM on all bands, tuned", f"{theirs[0]:.3f}", f"{theirs[1]:.2f}", "", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    run_tables(parser, accuracy, blocks, speed)
