"""Oracle injection: `inject` builds golden records, and `evaluate` grades a system against them."""
