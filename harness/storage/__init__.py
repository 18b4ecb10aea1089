"""Where runs are kept: a journal for each, the DuckDB log that those are folded into, and cassettes."""
