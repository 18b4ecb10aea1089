"""Code and cassettes that were not written for this tool."""
