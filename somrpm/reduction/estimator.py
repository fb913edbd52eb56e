"""SVM + DICA as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from somrpm._runtime.isolation import one_blas_thread, own_warning_filters
from somrpm._typing import Array
from somrpm.config.schema import ReductionConfig
from somrpm.errors import InputError
from somrpm.reduction.methods import fit_projection

DEFAULT = ReductionConfig()


class SVMDICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reduce spectra to the few features that tell their classes apart.

    The first directions are those of pairwise linear SVMs, and the others come from discriminant
    ICA (Murinto and Dyah). The features are then mixed so that they suit a nearest-neighbor
    classifier. Each parameter is the `reduction.*` setting of its name.

    Parameters
    ----------
    features : int
        How many to make. Pixels that vary in fewer directions give fewer.
    svm_features : int
        At most so many come from the SVMs.
    svm_cost : float
        C of the SVMs, for up to 1,000 pixels.
    fisher_weight : float
        The weight of class separation beside negentropy, in DICA.
    ridge : float, optional
        Shrinks the covariance within classes. The default is 0.1.
    metric_exponent : float
        Each feature is scaled by its Fisher ratio to this power.

    Attributes
    ----------
    components_ : array of shape (features, bands)
        The features are ``(X - mean_) @ components_.T``.
    mean_ : array of shape (bands,)
    classes_ : array of shape (classes,)
    n_features_in_ : int

    Examples
    --------
    >>> import numpy as np, somrpm
    >>> classes = np.arange(90) % 3
    >>> pixels = np.random.default_rng(0).normal(classes[:, None], 1, (90, 20))
    >>> somrpm.SVMDICA(features=4).fit_transform(pixels, classes).shape
    (90, 4)
    """

    def __init__(
        self, features: int = DEFAULT.features, *, svm_features: int = DEFAULT.svm_features,
        svm_cost: float = DEFAULT.svm_cost, fisher_weight: float = DEFAULT.fisher_weight,
        ridge: float | None = None, metric_exponent: float = DEFAULT.metric_exponent,
    ) -> None:  # fmt: skip
        self.features, self.svm_features, self.svm_cost = features, svm_features, svm_cost
        self.fisher_weight, self.ridge, self.metric_exponent = fisher_weight, ridge, metric_exponent

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to pixels of shape (pixels, bands) and their classes, which may be of any type."""
        config = ReductionConfig(**self.get_params())
        pixels, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(labels)
        self.classes_, members = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("the pixels are all of 1 class. Label at least two classes.")
        with own_warning_filters(), one_blas_thread():
            projection = fit_projection("svm-dica", pixels, members, pixels[:0], config, seed=0)
        self.mean_, self.components_ = projection.center, projection.weights
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the features of pixels of shape (pixels, bands)."""
        check_is_fitted(self)
        pixels = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return (pixels - self.mean_) @ self.components_.T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
