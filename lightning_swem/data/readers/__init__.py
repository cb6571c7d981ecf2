"""A reader for each format. All give a `Table`, and none retypes a value."""
