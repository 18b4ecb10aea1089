"""A Node agent and a curl script that read the clock and draw ids, replayed with the whole machine's clock moved."""

import os
import subprocess

import pytest

from tests.agents.test_frameworks import help_desk
from tests.support import HARNESS, need

NODE = """
    const crypto = require("crypto"), OpenAI = require("openai");
    const tools = [{ type: "function", function: { name: "open_ticket", parameters: { type: "object" } } }];

    async function main() {
      const client = new OpenAI(), ticket = crypto.randomUUID(), now = new Date();
      const today = now.toLocaleDateString("en-US", { dateStyle: "full" });
      const system = [today, now, now.toLocaleString("en-US"), now.toLocaleString("ko-KR")].join("\\n");
      const messages = [{ role: "system", content: system }, { role: "user", content: "Help." }];
      const first = await client.chat.completions.stream({ model: "m", messages, tools }).finalMessage();
      const content = JSON.stringify({ ticket, at: new Date(), ms: Date.now() });
      messages.push(first, { role: "tool", tool_call_id: first.tool_calls[0].id, content });
      const second = await client.chat.completions.create({ model: "m", messages, tools });
      console.log(now.getFullYear());
      process.exit(second.choices[0].message.content.includes(ticket) ? 0 : 1);
    }
    main();
"""
CURL = """
    set -e
    ticket=$(python -c 'import uuid; print(uuid.uuid4())')
    said="$(date), $(date -R), $(date +%s): $ticket"
    body='{"model": "m", "messages": [{"role": "user", "content": "'$said'"}]}'
    curl -sSf "$OPENAI_BASE_URL/chat/completions" -d "$body" | grep -q "$ticket"
    date +%Y
"""


@pytest.mark.parametrize(("program", "source"), [("node", NODE), ("sh", CURL)], ids=["node", "curl"])
def test_it_replays_years_later_in_another_zone(project, server, monkeypatch, program, source):
    faketime = need("TEST_FAKETIME", "the faketime program")
    monkeypatch.setenv("NODE_PATH", need("TEST_NODE_MODULES", "a node_modules folder with the openai package"))
    server.script = help_desk
    project.write("app", source)
    recorded = project.spawn("record", "--", program, "app")
    server.stop()
    command = [faketime, "-f", "+800d", *HARNESS, "replay", "--", program, "app"]
    moved = os.environ | {"TZ": "Asia/Seoul", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    replayed = subprocess.run(command, env=moved, capture_output=True, text=True, timeout=120)
    assert replayed.returncode == 0, replayed.stderr
    assert ", as recorded" in replayed.stderr
    assert int(replayed.stdout) >= int(recorded.stdout) + 2
