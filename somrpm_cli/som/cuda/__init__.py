"""The exact search and the sums on a CUDA card, with nothing but NumPy, numba and CuPy.

`score.cu` rules neurons out by the float32 bounds of `search.probe`, and `settle.cu` compares the
rest by the float64 distance of `search.scan`. So a card finds the same neurons as the CPU.
"""
