"""Cassettes of long chats, images and embeddings, from a scripted server: python -m tests.benchmarks.large [NAME]..."""

import base64
import json
import sys
import tempfile
import textwrap
from collections import deque
from pathlib import Path

import numpy as np

from harness.scripted import Raw, ScriptedServer
from tests.benchmarks.measuring import bytes_in, measure, print_table
from tests.benchmarks.workload import text
from tests.support import HARNESS

HEAD = """
import base64, os, random
from harness import Suite

def image(seed, size):
    url = "data:image/png;base64," + base64.b64encode(random.Random(seed).randbytes(size)).decode()
    question = os.environ.get("QUESTION", "What is this?")
    parts = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": url}}]
    return {"role": "user", "content": parts}

suite = Suite("large", cases=[{"id": number} for number in range(%d)])

@suite.case
async def case(ctx, case):
"""
TURNS = """
for turn in range(%d):
    messages.append({"role": "user", "content": f"Turn {turn}. " + "Go on, and say more. " * 20})
    messages.append({"role": "assistant", "content": (await ctx.chat(messages)).text})
"""
WORK = {
    "chat of 300 turns": (1, "messages = []" + TURNS % 300),
    "image over 4 turns": (1, "messages = [image(0, 480_000)]" + TURNS % 4),
    "image in 50 cases": (50, "await ctx.chat([{'role': 'user', 'content': str(case['id'])}, image(0, 480_000)])"),
    "200 images": (200, "await ctx.chat([image(case['id'], 1_000_000)])"),
    "5,000 embeddings": (50, "await ctx.embed([f'{case[\"id\"]} {number}' for number in range(100)])"),
    "5,000 embeddings as text": (
        50,
        "await ctx.embed([f'{case[\"id\"]} {number}' for number in range(100)], encoding_format='float')",
    ),
}


def answer(asked):
    if not asked.path.endswith("/embeddings"):
        return text(len(asked.content), 1200)
    texts = asked.body["input"]
    vectors = np.random.default_rng(int(texts[0].split()[0])).normal(0, 0.025, (len(texts), 1536)).astype("float32")
    if asked.body.get("encoding_format") == "base64":
        rows = [base64.b64encode(row.tobytes()).decode() for row in vectors]
    else:
        # With the fewest digits that name each 32-bit number, as OpenAI and Ollama write them.
        rows = vectors.astype(str).astype(float).tolist()
    data = [{"index": index, "embedding": row} for index, row in enumerate(rows)]
    return Raw(200, json.dumps({"data": data, "model": "scripted", "usage": {"prompt_tokens": 200}}))


def rows_of(name, folder, url):
    cases, body = WORK[name]
    body += "\nctx.verdict('ran', expected=1, actual=1)"
    (folder / "large.py").write_text(HEAD % cases + textwrap.indent(body, "    "))
    commands = {
        "record": (["record", "large.py", "--base-url", url], {}, 0),
        "replay": (["replay", "large.py"], {}, 0),
        "replay, new log": (["replay", "large.py", "--store", "new.duckdb"], {}, 0),
    }
    if name == "200 images":
        commands["diverged replay"] = (["replay", "large.py"], {"QUESTION": "And this?"}, 4)
        commands["diff"] = (["diff"], {}, 4)
    for what, (arguments, env, expect) in commands.items():
        cost = measure([*HARNESS, *arguments], folder, env, expect)
        yield name, what, bytes_in(folder / "cassettes") / 1e6, cost.cpu, cost.peak_mb


if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or WORK:
        with ScriptedServer(answer) as server, tempfile.TemporaryDirectory() as folder:
            server.asked = deque(maxlen=0)  # A child's peak counts this process's memory too.
            rows += rows_of(name, Path(folder), server.url)
    print_table(["work", "command", "cassette MB", "CPU s", "peak MB"], rows)
