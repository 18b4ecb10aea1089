"""Reads runs through the SQL in store/: matrices, diffs, repeats and named queries. It computes no figure itself."""
