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


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 3000])
