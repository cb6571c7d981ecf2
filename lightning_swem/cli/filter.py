"""Score a corpus of shards, and keep the rows that pass."""
