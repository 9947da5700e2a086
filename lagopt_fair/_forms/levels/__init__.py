"""z as one of a few ordered levels, cut from a score of the label. It has no noise."""
