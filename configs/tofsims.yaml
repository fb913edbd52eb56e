# Counts, such as ToF-SIMS peak images, also where they were scaled or are too many to look like counts.
# To hide topography, add --set denoise.brightness=ignore.
denoise:
  noise: counts
