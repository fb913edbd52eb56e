"""Peak picking, which turns raw mass spectra into bands while they are read."""
