"""The measurements behind docs/results.md, and what writes that page."""
