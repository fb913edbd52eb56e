"""Fit any of the reduction methods, including ICA and MNF, which come from libraries."""

from collections.abc import Iterable
from importlib import import_module

import numpy as np

from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.config.schema import ReductionConfig
from somrpm.errors import InputError
from somrpm.reduction.features import Projection
from somrpm.reduction.scatter import Scatter, output_metric, principal_axes
from somrpm.reduction.svm_dica import dica, svm_dica

RIDGES = {"lda": 0.03, "dica": 0.03, "svm-dica": 0.1}  # of the methods that need labels
LIBRARIES = {"ica": "sklearn.decomposition", "mnf": "spectral"}


def needs_labels(method: MethodName) -> bool:
    return method in RIDGES


def load_libraries(methods: Iterable[MethodName]) -> None:
    """Call this before fitting on threads: two that import one package may see half of it."""
    for method in methods:
        if method in LIBRARIES:
            import_module(LIBRARIES[method])


def fit_projection(
    method: MethodName, pixels: Array, classes: Array, differences: Array,
    config: ReductionConfig, seed: int,
) -> Projection:  # fmt: skip
    """Return `config.features` features, or as many as the pixels have dimensions.

    `differences` are those of neighboring pixels, for `mnf`.
    """
    varies = pixels.max(axis=0) > pixels.min(axis=0)
    if not varies.any():
        raise InputError("all training pixels have the same spectrum. Label pixels that differ.")
    center = pixels.mean(axis=0, dtype=np.float64)
    data = pixels - center
    scale = varies.astype(float)
    if method not in ("pca", "ica"):
        scale[varies] = np.sqrt(len(data) / np.einsum("pk,pk->k", data, data)[varies])
    data *= scale
    axes = _span(data)
    data = data @ axes
    span = axes * scale[:, None]  # from the bands to the columns of `data`
    count = min(config.features, data.shape[1])
    components: dict[str, Array] = {}
    if method == "pca":
        directions = np.eye(data.shape[1], count)  # the span's axes are the principal ones
    elif method == "ica":
        directions = ica(data, count, seed)
    elif method == "mnf":
        if not len(differences):
            raise InputError(
                "mnf takes the noise from pixels that lie side by side, and no two valid ones do. "
                "Choose another method."
            )
        directions = mnf(data, differences @ span, count)
    else:
        directions, components = _discriminant(method, data, classes, count, config)
    weights = (span @ directions).T
    # A direction's sign is arbitrary: fix it, so that it does not depend on the LAPACK in use.
    signs = np.where(weights.max(axis=1) >= -weights.min(axis=1), 1.0, -1.0)
    components = {name: mixture * signs for name, mixture in components.items()}
    return Projection(center, np.ascontiguousarray(weights * signs[:, None]), components)


def _span(centered: Array) -> Array:
    """Return the principal axes that span the pixels, as columns.

    No method has a use for other directions. Without them no covariance is singular, and the work
    stays small when there are more bands than pixels. They are also PCA's result, for which
    importing scikit-learn would nearly double the time of a small `reduce`.
    """
    if len(centered) >= centered.shape[1]:
        return principal_axes(centered.T @ centered)[1]
    squares, mixtures = principal_axes(centered @ centered.T)
    return centered.T @ (mixtures / np.sqrt(squares))


def _discriminant(
    method: MethodName, data: Array, classes: Array, count: int, config: ReductionConfig
) -> tuple[Array, dict[str, Array]]:
    scatter, ridge = Scatter.of(data, classes), config.ridge or RIDGES[method]
    identity = np.eye(data.shape[1])
    if method == "lda":
        ratios, directions = scatter.discriminants(ridge * identity)
        return (directions * ratios**config.metric_exponent)[:, :count], {}
    if method == "dica":
        parts = {"IC": dica(data, scatter, identity, ridge, count, config.fisher_weight)}
    else:
        margins, independent = svm_dica(data, classes, scatter, ridge, config)
        parts = {"SVM": margins, "IC": independent}
    directions = np.hstack(list(parts.values()))
    names = [f"{kind} {index + 1}" for kind in parts for index in range(parts[kind].shape[1])]
    mixing = output_metric(scatter, directions, ridge, config.metric_exponent)
    return directions @ mixing, dict(zip(names, np.linalg.pinv(mixing).T, strict=True))


DIFFERENCES_A_DIMENSION = 4
NOISE_FLOOR = 1e-9  # of the largest variance, so that no direction is free of noise


def _whitening(centered: Array, count: int) -> Array:
    return np.eye(centered.shape[1], count) / centered[:, :count].std(axis=0)


def ica(centered: Array, count: int, seed: int) -> Array:
    from sklearn.decomposition import FastICA

    whiten = _whitening(centered, count)
    machine = FastICA(whiten=False, random_state=seed % 2**32).fit(centered @ whiten)
    return whiten @ machine.components_.T


def mnf(centered: Array, differences: Array, count: int) -> Array:
    """Return the axes of the minimum noise fraction.

    `differences` are between neighboring pixels: each holds the noise twice.
    """
    import spectral

    # Too few differences would show no noise at all in some direction, which would then win.
    kept = min(centered.shape[1], max(count, len(differences) // DIFFERENCES_A_DIMENSION))
    scale = _whitening(centered, kept)
    signal, noise = (part.T @ part / len(part) for part in (centered @ scale, differences @ scale))
    origin, floor = np.zeros(kept), NOISE_FLOOR * max(1, noise.max()) * np.eye(kept)
    fractions = spectral.mnf(
        spectral.GaussianStats(origin, signal), spectral.GaussianStats(origin, noise / 2 + floor)
    )
    transform = fractions.get_reduction_transform(num=count)
    return np.real(transform(scale)).reshape(len(scale), count)
