"""Everything that really reaches a server or a program. A replay needs none of it."""
