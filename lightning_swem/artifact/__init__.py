"""Saved models: reading, writing and compressing a folder, its card, and the Hub. None of it needs torch."""
