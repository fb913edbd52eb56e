"""The settings. Only the methods' names stand here, so that --help need not import the schema."""

from typing import Literal, get_args

MethodName = Literal["pca", "ica", "mnf", "lda", "dica", "svm-dica"]
METHOD_NAMES: tuple[MethodName, ...] = get_args(MethodName)
