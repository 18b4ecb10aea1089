"""Finding a call in a recording, explaining a miss, and telling whether two runs are the same."""
