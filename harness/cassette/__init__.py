"""Cassettes: a run's portable form, as vcrpy's JSON with one interaction a line."""
