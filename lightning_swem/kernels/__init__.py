"""Compiled loops over NumPy arrays. They check no bounds: callers pass only ids and offsets that are in range."""
