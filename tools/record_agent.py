"""Records the cassette of `harness demo agent` again: `python -m tools.record_agent`, from the repository's root.

The answers are scripted, and measure no model.
"""

import json
import tempfile
from pathlib import Path

import harness
from harness.scripted import Asked, Said, ScriptedServer


def help_desk(asked: Asked) -> Said | str:
    last = asked.body["messages"][-1]
    if last["role"] == "tool":
        return "I opened ticket {ticket} at {opened_at}.".format(**json.loads(last["content"]))
    call = {"id": "call_1", "type": "function", "function": {"name": "open_ticket", "arguments": '{"topic":"printer"}'}}
    return Said({"content": None, "tool_calls": [call]}, "tool_calls")


if __name__ == "__main__":
    with ScriptedServer(help_desk) as server, tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.duckdb")
        result = harness.record("help-desk", base_url=server.url, cassette="cassettes/agent.json", store=store)
    raise SystemExit(result.exit_code)
