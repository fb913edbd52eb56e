"""The mean spectrum of each class that a classifier mapped."""

import numpy as np

from somrpm._typing import Array
from somrpm.adapting import adapt
from somrpm.engine.dataset import Dataset
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.noise import without
from somrpm.preprocessing.statistics import group_sums
from somrpm.reduction.classifier import Classifier
from somrpm_cli.outputs.regions import spectrum_table

SPECTRA = "spectra.csv"


def class_spectra(dataset: Dataset, classifier: Classifier, class_map: Array) -> str:
    """Return CSV in the cube's own units, without spikes. `class_map` holds n for the nth class."""
    reader, _ = adapt(classifier.preparation, dataset)
    bands, count = classifier.preparation.bands, len(classifier.classes) + 1

    def measure(scene: Scene, block: Block) -> tuple[Array, Array]:
        found, spikes = reader.read(scene, block)
        own = without(class_map[block.z, block.rows][found.valid], spikes)
        sums = group_sums(without(found.values, spikes), own, count)
        return sums, np.bincount(own, minlength=count)

    totals, pixels = np.zeros((count, len(bands.used))), np.zeros(count)
    for _, (sums, sizes) in dataset.map(measure, "Measuring spectra"):
        totals, pixels = totals + sums, pixels + sizes
    means = totals / np.where(pixels, pixels, np.nan)[:, None]
    names = (f"class {each.id}" for each in classifier.classes)
    return spectrum_table(bands, dict(zip(names, means[1:], strict=True)))
