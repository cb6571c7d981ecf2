"""The measurements behind docs/results.md and docs/papers.md, and the code that writes those pages."""
