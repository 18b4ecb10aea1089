"""What is read from the log: diffs, matrices, transcripts, gates and reports. Figures come from SQL."""
