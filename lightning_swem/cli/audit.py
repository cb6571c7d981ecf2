"""List the rows whose labels are probably wrong."""
