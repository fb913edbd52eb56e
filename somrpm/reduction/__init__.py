"""Reduce spectra to a few features, classify pixels by those, and score the result."""
