"""What existing code costs: each client recorded and replayed, the guard, and import and export.

python -m tests.benchmarks.interop [CASES ...]
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import yaml

from tests.benchmarks import workload
from tests.benchmarks.measuring import measure, median, print_table, workload_server
from tests.support import HARNESS

SUITE = """
import os
from harness import Suite

suite = Suite("workload", cases="cases.jsonl")
URL = os.environ["HARNESS_BASE_URL"]
{above}

@suite.case
async def case(ctx, case):
    asked = dict(model="scripted", messages=[dict(role="user", content=case["input"])])
    {call}
    ctx.verdict("exact", expected=case["target"], actual=text)
"""
_FROM_SDK = ".choices[0].message.content"
_FROM_JSON = ".json()['choices'][0]['message']['content']"
WAYS = {
    "ctx.chat": ("", "text = (await ctx.chat(case['input'])).text"),
    "ctx.http_client": (
        "",
        f"text = (await ctx.http_client().post(URL + '/chat/completions', json=asked)){_FROM_JSON}",
    ),
    "ctx.openai": ("", f"text = (await ctx.openai().chat.completions.create(**asked)){_FROM_SDK}"),
    "capture, async SDK": (
        "import openai; sdk = openai.AsyncOpenAI(base_url=URL, api_key='x')",
        f"with ctx.capture(): text = (await sdk.chat.completions.create(**asked)){_FROM_SDK}",
    ),
    "capture, sync SDK": (
        "import openai; sdk = openai.OpenAI(base_url=URL, api_key='x')",
        f"with ctx.capture(): text = sdk.chat.completions.create(**asked){_FROM_SDK}",
    ),
    "capture, requests": (
        "import requests",
        f"with ctx.capture(): text = requests.post(URL + '/chat/completions', json=asked){_FROM_JSON}",
    ),
}
CAPTURED_AND_MOCKED = """
import json, os, statistics, time
import httpx2, openai
from harness import Suite

suite = Suite("both", cases=[{"id": "all"}])
URL = os.environ["HARNESS_BASE_URL"]

def timed(sdk, case):
    began = time.thread_time()
    reply = sdk.chat.completions.create(model="scripted", messages=[dict(role="user", content=case["input"])])
    took = time.thread_time() - began
    assert reply.choices[0].message.content == case["target"]
    return reply, took * 1000

@suite.case
async def case(ctx, _):
    headers = {"content-type": "application/json"}
    mock = httpx2.MockTransport(lambda _: httpx2.Response(200, content=body, headers=headers))
    captured = openai.OpenAI(base_url=URL, api_key="x")
    mocked = openai.OpenAI(base_url=URL, api_key="x", http_client=httpx2.Client(transport=mock))
    times = []
    with ctx.capture():
        for case in map(json.loads, open("cases.jsonl")):
            reply, ours = timed(captured, case)
            body = reply.to_json(indent=None).encode()
            times.append((ours, timed(mocked, case)[1]))
    json.dump([statistics.mean(each) for each in zip(*times[10:])], open("times.json", "w"))
"""
UNGUARDED = "import sys; sys.addaudithook = lambda _: None; from harness.cli import main; main()"


def clients(folder, cases):
    workload.write_cases(folder / "cases.jsonl", cases)
    with workload_server() as (url, _):
        env = {"HARNESS_BASE_URL": url}
        for number, (way, (above, call)) in enumerate(WAYS.items()):
            (folder / f"way{number}.py").write_text(SUITE.format(above=above, call=call))
            options = [f"way{number}.py", "--cassette", f"way{number}.json", "--store", f"way{number}.duckdb"]
            for verb in ("record", "replay"):
                yield f"{way}: {verb}", measure([*HARNESS, verb, *options], folder, env)
    for name, command in (("with", HARNESS), ("without", [sys.executable, "-c", UNGUARDED])):
        replay = [*command, "replay", "way0.py", "--cassette", "way0.json"]
        yield f"ctx.chat: replay {name} the guard", median([measure(replay, folder, env) for _ in range(5)])


def added_by_capture(folder, cases):
    """The same calls of the openai SDK, in one case: replayed under capture, and answered by a mock transport."""
    workload.write_cases(folder / "cases.jsonl", cases)
    (folder / "both.py").write_text(CAPTURED_AND_MOCKED)
    with workload_server() as (url, _):
        for verb in ("record", "replay"):
            measure([*HARNESS, verb, "both.py"], folder, {"HARNESS_BASE_URL": url})
    return json.loads((folder / "times.json").read_text())


def files(folder, cases):
    interactions = []
    for number in range(cases):
        messages = [{"role": "user", "content": f"case-{number} {workload.text(-number - 1, 1000)}"}]
        body = json.dumps({"model": "scripted", "messages": messages})
        request = {"method": "POST", "uri": "https://models.example/v1/chat/completions", "body": body}
        content = gzip.compress(workload.respond(body.encode())[1].encode())
        headers = {"content-encoding": ["gzip"], "set-cookie": [f"id={number:032}"]}
        response = {"status": {"code": 200, "message": "OK"}, "headers": headers, "body": {"string": content}}
        interactions.append({"request": request | {"headers": {"cookie": [f"id={number:032}"]}}, "response": response})
    (folder / "theirs.yaml").write_text(yaml.dump({"interactions": interactions}, Dumper=yaml.CSafeDumper))
    yield "import gzip YAML", measure([*HARNESS, "import", "theirs.yaml"], folder)
    yield "export YAML", measure([*HARNESS, "export", "way0.json", "-o", "ours.yaml"], folder)


def main(sizes):
    rows = []
    for cases in sizes:
        with tempfile.TemporaryDirectory() as name:
            for work in (clients, files):
                rows += [(what, cases, *cost) for what, cost in work(Path(name), cases)]
    print_table(["work", "calls", "CPU s", "wall s", "peak MB"], sorted(rows, key=lambda row: row[0]))
    with tempfile.TemporaryDirectory() as name:
        captured, mocked = added_by_capture(Path(name), max(sizes))
    print_table(
        ["An SDK call, CPU ms: replayed", "on a mock transport", "added"], [(captured, mocked, captured - mocked)]
    )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 3000])
