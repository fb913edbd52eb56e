# Airborne and satellite scenes: drop water vapour and noisy bands, from the spectra too.
# For shade or uneven flight lines, add --set denoise.brightness=ignore.
# For a cube with no wavelengths, give input.wavelengths, or --set 'bands.exclude_ranges=[]' and
# name the water bands in bands.exclude: drop_noisy finds only some of them.
bands:
  exclude_ranges: [[1340, 1450], [1790, 1960]]
  drop_noisy: true
denoise:
  noise: optical
  water_vapor: ignore
