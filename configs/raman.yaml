# Raman maps: take out cosmic rays, and then fluorescence and other smooth backgrounds.
# To keep bands wider than a tenth of the range, as of glass or water, add --set baseline.width=600.
preprocess: [despike, baseline, auto]
baseline:
  peaks: up
