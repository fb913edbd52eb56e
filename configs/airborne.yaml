# Airborne and satellite scenes: leave out water vapour and noise. Needs wavelengths.
bands:
  exclude_ranges: [[1340, 1450], [1790, 1960]]
  drop_noisy: true
