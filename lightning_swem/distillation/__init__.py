"""Having a larger model label the texts that have no labels, for ours to learn from."""
