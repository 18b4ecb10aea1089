"""What a run owes a CI system: a JUnit file, and gates that decide its exit code."""
