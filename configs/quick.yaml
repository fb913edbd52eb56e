# A first look at a large cube: a small map, trained briefly on a sample. Every pixel is coloured.
som:
  size: 12
  epochs: 30
  max_pixels: 50000
