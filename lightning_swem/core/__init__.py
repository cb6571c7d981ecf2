"""What every layer shares: errors, limits, notices and the values that options may take. It imports nothing heavy."""
