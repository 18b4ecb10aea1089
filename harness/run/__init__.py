"""One execution of a suite: its plan, its cases, and what is kept of it."""
