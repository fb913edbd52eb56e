# Count data, such as ToF-SIMS peak images. The root evens out Poisson noise, and keeps zeros.
# With few counts a pixel, add input.bin; to hide topography, use [tic, sqrt].
preprocess: [sqrt]
