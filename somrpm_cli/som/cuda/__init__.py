"""The exact search and the sums on a CUDA card, with nothing but NumPy, numba and CuPy.

`score.cu` rules neurons out by a product of 16-bit integers, whose error `digits.cu` bounds.
`settle.cu` compares the rest by the CPU's float64 distance, so a card finds the CPU's neurons.
"""
