"""Which array of a file is the cube, how it lies, and what its stored values mean."""
