"""The objectives and constraints: each is a function of what the encoder returned."""
