"""What kernels can ask of stored pixels, whichever way they are stored."""

import numpy as np

from somrpm._runtime.jit import method_of_first
from somrpm._typing import Array
from somrpm.som.search.dense import DenseRows
from somrpm.som.search.sparse import MAX_BANDS, SparseRows

Rows = DenseRows | SparseRows
Storage = type[DenseRows] | type[SparseRows]

multiply = method_of_first("multiply")
# Even a prefetch waits until its page has been looked up. `locate` touches only a pixel's start, so
# that in a short loop of these calls many such waits overlap.
locate = method_of_first("locate")
fetch = method_of_first("fetch")
rule_out = method_of_first("rule_out")
unpack = method_of_first("unpack")
transfer = method_of_first("transfer")

SPARSE_DENSITY = 0.25
SPARSE_BANDS = 48


def choose_storage(sample: Array) -> Storage:
    few = sample[:: max(1, len(sample) // 256)]
    sparse = np.count_nonzero(few) < SPARSE_DENSITY * few.size
    return SparseRows if sparse and SPARSE_BANDS <= sample.shape[1] <= MAX_BANDS else DenseRows
