"""Turn a hyperspectral cube into one picture in which similar spectra have similar colours."""

__version__ = "0.2.3"
