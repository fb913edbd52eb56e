"""A figure's caption, a methods paragraph with the settings that were used, and its references."""

from collections.abc import Iterator
from pathlib import PurePath

import msgspec

from somrpm.color.palette import FROM_RING
from somrpm.config.schema import Config
from somrpm.config.text import render_value, settings, value_of
from somrpm.preprocessing.denoiser import Choices
from somrpm.reduction.scoring import scores_by_split
from somrpm_cli.figures.images import one_line
from somrpm_cli.result_folder import Entry, Result, Views

# As in CITATION.cff, by how the text cites them.
REFERENCES = {
    "Kohonen 1982": "Kohonen, T. (1982). Self-Organized Formation of Topologically Correct Feature "
    "Maps. Biological Cybernetics 43, 59-69. doi:10.1007/BF00337288",
    "Li, n.d.": "Li, J. X. A Brief Introduction to Relational Perspective Map. "
    "http://visumap.com/index.aspx?p=Resources/RpmOverview",
    "Gardner et al. 2020": "Gardner, W., Maliki, R., Cutts, S. M., Muir, B. W., Ballabio, D., "
    "Winkler, D. A. and Pigram, P. J. (2020). Self-Organizing Map and Relational Perspective "
    "Mapping for the Accurate Visualization of High-Dimensional Hyperspectral Data. Analytical "
    "Chemistry 92, 10450-10459. doi:10.1021/acs.analchem.0c00986",
    "Murinto and Dyah": "Murinto and Nur Rochmah Dyah PA. Dimensionality Reduction using Hybrid "
    "Support Vector Machine and Discriminant Independent Component Analysis for Hyperspectral "
    "Image.",
    "Dhir and Lee 2011": "Dhir, C. S. and Lee, S.-Y. (2011). Discriminant Independent Component "
    "Analysis. IEEE Transactions on Neural Networks 22(6), 845-857.",
    "Moon and Qi 2012": "Moon, S. and Qi, H. (2012). Hybrid Dimensionality Reduction Method Based "
    "on Support Vector Machine and Independent Component Analysis. IEEE Transactions on Neural "
    "Networks and Learning Systems 23(5).",
}
REDUCTIONS = {
    "svm-dica": "SVM + DICA (Murinto and Dyah; Dhir and Lee 2011; Moon and Qi 2012)",
    "dica": "discriminant independent component analysis (Dhir and Lee 2011)",
}
STEPS = {
    "auto": "automatic denoising and feature extraction",
    "denoise": "denoising",
    "tic": "normalisation to the total signal",
    "l2": "normalisation to unit length",
    "snv": "the standard normal variate",
    "sqrt": "a square root",
    "log": "a logarithm",
    "savgol": "a Savitzky-Golay filter",
    "baseline": "baseline subtraction",
    "continuum": "continuum removal",
    "despike": "removal of spikes",
    "poisson": "Poisson scaling",
    "keenan": "Keenan scaling",
    "standardize": "standardisation of each band",
    "pareto": "Pareto scaling",
    "minmax": "min-max scaling",
}
SPLITS = {
    "random": "on random splits",
    "folds": "in {folds}-fold cross-validation",
    "blocks": "on disjoint blocks",
    "test_labels": "on separate test labels",
}


def methods_text(result: Result, views: Views, shown: list[Entry], crs: str | None) -> str:
    steps = _classifier if result.kind == "classify" else _som
    methods = " ".join([*_data(result), *steps(result), *_settings(result)])
    references = [entry for cited, entry in REFERENCES.items() if cited in methods]
    parts = {
        "Caption": " ".join(_caption(result, views, shown, crs)),
        "Methods": methods,
        "References": "\n".join(references),
    }
    return "\n".join(f"{title}\n\n{text}\n" for title, text in parts.items() if text)


def _name(result: Result, source: str) -> str:
    return one_line(PurePath(result.metrics[source]["path"]).name, 255)


def _caption(result: Result, views: Views, shown: list[Entry], crs: str | None) -> Iterator[str]:
    similarity, cube = result.kind == "similarity", _name(result, "cube")
    if similarity:
        yield f"(a) Similarity picture of {cube}: pixels with similar spectra have similar colours."
    else:
        yield f"(a) {'Material' if result.kind == 'identify' else 'Class'} map of {cube}."
    if crs:
        yield f"Coordinates are in {crs}."
    if views.side is not None:
        yield (
            f"Above is slice {views.z} of {result.depth}, and below a side view along row "
            f"{views.row}, with depth not to scale. Arrowheads mark both; they count from 0."
        )
    if similarity and result.metrics["pixels"].get("marked"):
        yield "Striped pixels are unlike any that the map was trained on."
    if similarity:
        yield (
            "(b) The colours of the self-organizing map, whose opposite edges join. Its neurons "
            f"fall into {len(result.entries)} groups of like colour: each is numbered at its "
            "typical neuron, and listed with its share of the pixels."
        )
    else:
        yield "(b) The classes, with their shares of the mapped pixels."
    if shown:
        which = "each" if len(shown) == len(result.entries) else f"each of the {len(shown)} largest"
        noun = "group" if similarity else "class" if which == "each" else "classes"
        yield f"(c) The mean measured spectrum of {which} {noun}, in the units of the cube."
        if len(result.water_vapor):
            yield "Water-vapour bands are left out."


def _data(result: Result) -> Iterator[str]:
    metrics, config, bands = result.metrics, result.config, result.bands
    size = " x ".join(map(str, [result.depth] * (result.depth > 1) + [*result.shape]))
    binned = f" after {config.input.bin} x {config.input.bin} binning" * (config.input.bin > 1)
    version = metrics["version"]
    yield f"{_name(result, 'cube')} ({size} pixels{binned}) was analysed with somrpm {version}."
    if (peaks := metrics.get("peaks")) and peaks["picked"]:
        yield f"{peaks['count']:,} peaks were picked from the mass spectra and integrated."
    span = ""
    if axis := bands.used_axis:
        span = f" ({axis.values.min():.5g} to {axis.values.max():.5g} {axis.unit}".rstrip() + ")"
    reasons = [f"{bands.reasons.count(reason)} {reason}" for reason in bands.dropped()]
    dropped = f"; the others were dropped ({', '.join(reasons)})" * bool(reasons)
    yield f"Of {bands.total:,} bands, {len(bands.used):,} were used{span}{dropped}."
    if config.input.drop_off_tissue:
        yield "Pixels found to lie off the tissue were left out."
    steps = ", then ".join(STEPS.get(step, step) for step in config.preprocess)
    yield f"Preprocessing consisted of {steps}." if steps else "The spectra were not preprocessed."
    if metrics.get("denoise"):
        chosen = msgspec.convert(metrics["denoise"], Choices)
        sentence = chosen.sentence()
        yield f"The denoising was as follows: {sentence[0].lower()}{sentence[1:]}."


def _som(result: Result) -> Iterator[str]:
    metrics, config, som = result.metrics, result.config, result.config.som
    sample = f" on a sample of at most {som.max_pixels:,} pixels" if som.max_pixels else ""
    start = "given weights" if som.init_weights else f"a {som.init.replace('pca', 'PCA')} start"
    yield (
        f"A toroidal self-organizing map (SOM; Kohonen 1982) of {som.size} x {som.size} neurons on "
        f"a {som.topology} grid was trained{sample} for {som.epochs} {som.training} epochs from "
        f"{start}, with a {som.neighborhood.replace('gaussian', 'Gaussian')} neighbourhood whose "
        f"radius fell from {som.sigma_max * som.size:g} to {som.sigma_min * som.size:g} neurons "
        f"(seed {config.seed})."
    )
    if som.rare:
        yield f"Up to {100 * som.rare:g}% of the neurons were then moved to rare spectra."
    if (palette := config.color.palette) in FROM_RING:
        yield (
            "The neurons were laid out by a relational perspective map (RPM; Li, n.d.) of rigidity "
            f"{config.rpm.rigidities[0]:g}, following SOM-RPM (Gardner et al. 2020), and coloured "
            f'with the "{palette}" palette.'
        )
    else:
        yield (
            "In a variant of SOM-RPM (Gardner et al. 2020), the neurons' colours were fitted "
            f'directly to their spectral distances (the "{palette}" palette).'
        )
    if result.kind == "similarity" and not metrics["seconds"]["rpm"]:  # as only `run` lays out
        yield f"This model was stored as {_name(result, 'model')}, and applied without training."
    yield "Each pixel was assigned to its best-matching neuron."
    if result.kind == "similarity":
        errors = metrics["som"]
        yield (
            f"On this cube, the quantization error was {errors['quantization_error']:.3g} and the "
            f"topographic error {errors['topographic_error']:.3g}."
        )
    elif result.kind == "cluster":
        chosen = ", a number that somrpm chose," * metrics["k_chosen"]
        yield (
            f"The neurons were merged into {metrics['k']} classes{chosen} by a modified Ward "
            f"criterion; these hold {metrics['explained']:.1%} of the variance between neurons."
        )
    else:
        yield from _identification(result)


def _identification(result: Result) -> Iterator[str]:
    metrics = result.metrics
    continuum = ", after continuum removal" * metrics["continuum"]
    chosen = ", a limit that somrpm set from the scene," * metrics["max_angle_chosen"]
    yield (
        "The neurons' mean measured spectra were matched by spectral angle against the library "
        f"{_name(result, 'library')} ({metrics['library_spectra']:,} spectra), resampled to "
        f"{metrics['compared_bands']:,} of the cube's bands{continuum}. Each pixel then took one "
        "of those matches, by its own spectrum and a vote of its neighbours. A match beyond "
        f"{metrics['max_angle']:.3g} degrees{chosen} counted as unknown."
    )


def _classifier(result: Result) -> Iterator[str]:
    metrics, reduction = result.metrics, result.config.reduction
    scores = metrics.get("methods")
    method = next(iter(scores)) if scores else metrics["method"]
    rule = f"their {reduction.neighbors} nearest neighbours"
    if metrics["config"]["reduction"].get("classifier") == "kernel":
        rule = "kernel ridge regression"
    smoothed = ", smoothed by an edge-keeping 9 x 9 filter," * reduction.smooth
    yield (
        f"The spectra were reduced to at most {reduction.features} features by "
        f"{REDUCTIONS.get(method, method.upper())}{smoothed} and classified by {rule} "
        f"(seed {result.config.seed})."
    )
    if not scores:
        yield f"The classifier was a stored one, {_name(result, 'model')}."
        return
    count = metrics["pixels"]["labelled"]
    yield f"The map was learnt from {count:,} labelled pixels of {_name(result, 'labels')}."
    for split, by_method in scores_by_split(scores, metrics["split"]).items():
        if (score := by_method.get(method, {})).get("oa") is not None:
            on = SPLITS[split].format(folds=score.get("folds"))
            if split != "test_labels":
                on += f", training on {score['train_pixels']:,.0f} pixels at a time"
            yield f"The overall accuracy was {score['oa']:.3f} {on}."


def _settings(result: Result) -> Iterator[str]:
    """Name every setting that is not the default, so that the work can be repeated."""
    classifies = result.kind == "classify"
    default = Config(preprocess=()) if classifies else Config()
    idle = ("output.", *(("som.", "rpm.", "color.") if classifies else ("reduction.",)))
    idle += ("bands.check_scale",)
    changed = [
        f"{key}={one_line(render_value(value), 1000)}"
        for key in settings()
        if not key.startswith(idle)
        and (value := value_of(result.config, key)) != value_of(default, key)
    ]
    others = f", except for {', '.join(changed)}" * bool(changed)
    yield f"All other settings had their default values{others}."
