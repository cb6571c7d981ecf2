"""Scoring a corpus of shards on every core, and keeping the rows that pass."""
