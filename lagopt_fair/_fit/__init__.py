"""From coded rows and stated limits to a trained encoder and its verdict."""
