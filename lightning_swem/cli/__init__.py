"""The commands. `flags.py` declares them all and is light, so `--help` and bad arguments answer at once."""
