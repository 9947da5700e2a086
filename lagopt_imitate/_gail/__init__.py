"""GAIL as a Problem: rollouts are the data, the policy the model, discriminators the adversaries."""
