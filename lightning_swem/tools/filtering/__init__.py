"""Scores a corpus of shards on every core, and keeps the rows that pass."""
