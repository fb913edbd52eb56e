"""From drawn shapes to neurons, and from neurons to classes."""
