"""Holds a reader for each format. Every reader gives a `Table`, and none changes the type of a value."""
