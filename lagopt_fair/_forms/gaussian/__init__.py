"""z as a sample from a Gaussian that a network gives for each row: the method of Song et al. (2019)."""
