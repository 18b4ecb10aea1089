"""Checks a set-up before a run is paid for, and says how to fix what is wrong."""
