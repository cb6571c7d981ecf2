"""A saved model: reading, writing and compressing its folder, its card, and the Hub. It needs no torch."""
