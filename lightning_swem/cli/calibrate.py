"""Fit a model's probabilities and thresholds again, on a clean file."""
