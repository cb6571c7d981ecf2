"""Holds compiled loops over NumPy arrays. They check no bounds, so callers pass only ids and offsets in range."""
