"""Questions about a mapped scene: regions, classes, and their measured spectra."""
