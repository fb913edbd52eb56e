"""The exact search for each pixel's best matching unit (BMU). Start reading at `kernel`.

A float32 product gives every neuron a score whose error is bounded (`codebook`). The neurons that
these bounds cannot rule out are compared by one float64 distance (`candidates`), so no strategy
can change a result. Strategies differ in what they multiply: whole spectra (`dense`), their
non-zeros (`sparse`), or their first few principal components (`projection`). `planner` picks one.

`bmu` searches once, with fixed weights. `epochs` searches again and again during training, through
`tile_epochs`. It skips panels of neurons that are known to be too far (`lower_bounds`), and updates
the neurons' sums only for the pixels whose BMU has changed (`accumulator`).

Pixels of few bands, as in the default run, take simpler searches on the same lines, which end in
the same float64 distance: `groups` in training, with `group_epochs` and `group_bounds`, and
`leaves` to search once.
"""
