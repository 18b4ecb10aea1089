"""What a real vLLM answered, byte for byte, served again to the same requests. docs/servers.md names the build.

With TEST_VLLM_URL set, a request that has no kept reply goes to that server, and its reply is kept. The server must
have the key below, and serve its model as `smol` with a tool parser.
"""

import json
import os
from pathlib import Path

import httpx

from harness.encoding import dumps, text_hash
from harness.scripted import Raw

KEY = "vllm-canary-0123456789"
REPLIES = Path(__file__).with_name("vllm-0.32.jsonl")


def kept_reply(asked):
    has_key = asked.headers.get("authorization") == f"Bearer {KEY}"
    # The seed follows from a call's place in its test.
    body = dumps({name: value for name, value in sorted(asked.body.items()) if name != "seed"})
    request = text_hash(asked.path, body, str(has_key))
    kept = next((row for row in map(json.loads, REPLIES.read_text().splitlines()) if row["request"] == request), None)
    if kept is None and (url := os.environ.get("TEST_VLLM_URL")):
        headers = {name: asked.headers[name] for name in ("authorization", "content-type") if name in asked.headers}
        real = httpx.request(asked.method, url + asked.path, headers=headers, content=asked.content, timeout=600)
        kept = {"request": request, "begins": f"{asked.path} {body}"[:300], "status": real.status_code}
        kept |= {"type": real.headers["content-type"], "body": real.text}
        with REPLIES.open("a") as file:
            print(json.dumps(kept), file=file)
    assert kept, f"vLLM has not been asked this, so set TEST_VLLM_URL: {asked.path} {body[:600]}"
    return Raw(kept["status"], kept["body"], {"content-type": kept["type"]})
