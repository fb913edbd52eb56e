"""Finding each pixel's nearest neuron, exactly.

A float32 product gives every neuron a score with a proven error (`probe`). Neurons that this cannot
rule out are compared by one float64 distance (`scan`), so no strategy can change a result.
The strategies differ in what is multiplied: whole spectra (`dense`), their non-zeros (`sparse`),
or a few components of either (`screen`). `strategy` picks by estimated cost. In training,
neurons that cannot have caught up with a pixel's best are not scored at all (`leads`).
"""
