"""The analyses of the SWEM and VLAE papers, on any data."""
