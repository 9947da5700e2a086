"""Imitation as a Problem: experience is the data, the policy the model, discriminators the adversaries."""
