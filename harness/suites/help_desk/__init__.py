"""The agent that `harness demo agent` replays."""
