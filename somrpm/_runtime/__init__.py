"""Support code that knows nothing of SOMs: compiling, threads, limits, files and scratch space."""
