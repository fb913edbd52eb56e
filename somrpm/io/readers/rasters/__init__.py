"""TIFF, and the other rasters that GDAL opens."""
