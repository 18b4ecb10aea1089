"""The event log: a journal for each run, folded into one DuckDB file."""
