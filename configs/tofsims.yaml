# Counts, such as ToF-SIMS peak images, even where they were scaled and no longer look like counts.
# To hide topography, add --set denoise.brightness=ignore.
denoise:
  noise: counts
