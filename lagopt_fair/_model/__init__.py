"""The rows as tensors, and the stochastic encoder that turns them into z."""
