"""The commands. Heavy imports wait until a command runs, so that `--help` and bad arguments answer at once."""
