# SOM-RPM as published: raw spectra, and colours read off the ring.
peaks:
  pick: false
preprocess: []
som:
  size: 16
  sigma_min: 0.05
  rare: 0
rpm:
  max_iterations: 10000
color:
  palette: torus
