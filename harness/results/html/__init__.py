"""A run, a pair or a group of runs, as one HTML file."""
