"""netCDF, Zarr and HDF5, read by the CF conventions."""
