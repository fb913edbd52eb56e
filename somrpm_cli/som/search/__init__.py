"""Finding each pixel's nearest neuron, exactly. Start reading at `scan`.

A float32 product gives every neuron a score with a proven error (`probe`). Neurons that this cannot
rule out (`shortlist`) are compared by one float64 distance (`settle`), so no strategy can change a
result. The strategies differ in what is multiplied: whole spectra (`dense`), their non-zeros
(`sparse`), or a few components of either (`screen`). `planner` picks one by `costs` and a `trial`.

In training, `steering` says when to plan again. Panels of like neurons (`lineup`) that cannot have
caught up with a pixel's best are not scored at all (`leads`), and only the pixels that change
neuron are moved between the sums (`ledger`).
"""
