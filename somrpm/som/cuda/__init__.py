"""The exact BMU search and the sums on a CUDA GPU, with nothing but NumPy, numba and CuPy.

`score.cu` rules neurons out by a product of 16-bit integers, whose error `digits.cu` bounds.
`refine.cu` compares the rest by the CPU's float64 distance, so a GPU finds the CPU's BMUs.
"""
