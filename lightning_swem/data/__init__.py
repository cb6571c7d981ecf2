"""Reads labelled texts from files, the Hub and memory, and divides them into splits."""
