"""What every layer shares: errors, limits, notices, safe writes and the cache. Importing it loads nothing heavy."""
