"""`pytest` replays the cassette, with one test for each case. `pytest --harness=reuse` records what has changed."""

from harness.pytest_plugin import suite_tests

test_capitals = suite_tests("capitals.py")
