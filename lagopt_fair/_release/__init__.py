"""What leaves a fit: the sampled z, the stored encoder, and the report."""
