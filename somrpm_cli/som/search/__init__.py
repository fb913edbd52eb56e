"""Finding each pixel's nearest neuron, exactly."""
