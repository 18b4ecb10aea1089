"""The four kinds of call, and the one path that answers them live or from a recording."""
