"""A run, or a pair of runs, as one HTML file."""
