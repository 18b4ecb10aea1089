"""How each tool runs the workload: live, and again from its own recording or cache."""

import json
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml

from tests.benchmarks import workload
from tests.benchmarks.measuring import bytes_in, measure

IN_FLIGHT = 32


class Harness:
    name = "harness"

    def __init__(self, folder, peers):
        self.folder = folder
        self.program = Path(sys.executable).with_name("harness")
        (folder / "suite.py").write_text(workload.SUITE)

    def help(self):
        return measure([self.program, "--help"], self.folder)

    def record(self, url, in_flight=IN_FLIGHT, *options):
        for made in ("store", "cassettes"):
            shutil.rmtree(self.folder / made, ignore_errors=True)
        return measure(
            [self.program, "record", "suite.py", "--base-url", url, "--concurrency", in_flight, *options], self.folder
        )

    def replay(self, url):
        return measure([self.program, "replay", "suite.py", "--concurrency", IN_FLIGHT], self.folder)

    def log_bytes(self):
        return bytes_in(self.folder / "store")


class Inspect:
    name = "Inspect"
    task = """
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate

@task
def workload():
    return Task(dataset=json_dataset("cases.jsonl"), solver=generate(), scorer=exact())
"""
    check = """
from inspect_ai.log import list_eval_logs, read_eval_log
log = read_eval_log(list_eval_logs("logs")[0], header_only=True)
assert log.status == "success" and log.results.completed_samples == log.results.total_samples, log.error
assert log.results.scores[0].metrics["mean"].value == 1
"""

    def __init__(self, folder, peers):
        self.folder = folder
        self.bin = peers / "venv/bin"
        (folder / "task.py").write_text(self.task)

    def help(self):
        return measure([self.bin / "inspect", "--help"], self.folder)

    def record(self, url):
        for made in ("logs", "cache"):
            shutil.rmtree(self.folder / made, ignore_errors=True)
        return self.replay(url)

    def replay(self, url):
        env = {"MOCK_BASE_URL": url, "MOCK_API_KEY": "none", "INSPECT_CACHE_DIR": str(self.folder / "cache")}
        options = ["--model", "openai-api/mock/m", "--max-connections", IN_FLIGHT, "--display", "none", "--cache"]
        cost = measure([self.bin / "inspect", "eval", "task.py", *options], self.folder, env)
        # Inspect exits 0 whatever happened.
        measure([self.bin / "python", "-c", self.check], self.folder)
        return cost

    def log_bytes(self):
        return bytes_in(self.folder / "logs")


class Promptfoo:
    name = "promptfoo"

    def __init__(self, folder, peers):
        self.folder = folder
        self.program = ["node", peers / "js/node_modules/.bin/promptfoo"]
        quiet = {f"PROMPTFOO_DISABLE_{feature}": "1" for feature in ("TELEMETRY", "UPDATE", "SHARING")}
        self.env = quiet | {"PROMPTFOO_CONFIG_DIR": str(folder / "state"), "OPENAI_API_KEY": "none"}

    def help(self):
        return measure([*self.program, "--help"], self.folder, self.env)

    def record(self, url):
        shutil.rmtree(self.folder / "state", ignore_errors=True)
        cases = map(json.loads, (self.folder / "cases.jsonl").read_text().splitlines())
        tests = [{"vars": {"input": c["input"]}, "assert": [{"type": "equals", "value": c["target"]}]} for c in cases]
        provider = {"id": "openai:chat:m", "config": {"apiBaseUrl": url}}
        (self.folder / "config.json").write_text(
            json.dumps({"prompts": ["{{input}}"], "providers": [provider], "tests": tests})
        )
        return self.replay(url)

    def replay(self, url):
        options = ["-c", "config.json", "-j", IN_FLIGHT, "--no-table", "--no-progress-bar", "--no-share"]
        return measure([*self.program, "eval", *options], self.folder, self.env)

    def log_bytes(self):
        return bytes_in(self.folder / "state")


class Cassetter:
    """It only plays responses: it logs and scores nothing, so it takes part in replays alone.

    It is fastest with a blocking client, on YAML that PyYAML's C dumper has written with no aliases.
    """

    name = "cassetter"
    script = """
import json, sys
import httpx
from cassetter import use_cassette

with use_cassette("cassette.yaml", record_mode=sys.argv[2], match_on=["method", "uri", "json_body"]):
    with httpx.Client(trust_env=False, timeout=600) as client:
        for case in map(json.loads, open("cases.jsonl")):
            body = {"model": "m", "messages": [{"role": "user", "content": case["input"]}]}
            reply = client.post(sys.argv[1] + "/chat/completions", json=body)
            assert reply.json()["choices"][0]["message"]["content"] == case["target"]
"""

    def __init__(self, folder, peers):
        self.cassette = folder / "cassette.yaml"
        self.command = [peers / "venv/bin/python", "-c", self.script]

    def record(self, url):
        self.cassette.unlink(missing_ok=True)
        cost = measure([*self.command, url, "all"], self.cassette.parent)
        # In another process, since a child's peak memory counts from that of whoever starts it.
        with ProcessPoolExecutor(1) as other:
            other.submit(self.slim, self.cassette).result()
        return cost

    @staticmethod
    def slim(cassette):
        """It refuses YAML of over 250,000 nodes, so headers go, and replies become text."""
        recorded = yaml.load(cassette.read_text(), yaml.CSafeLoader)
        for interaction in recorded["interactions"]:
            request, response = interaction["request"], interaction["response"]
            request["headers"], response["headers"] = {}, {}
            response["body"] = {"type": "text", "content": json.dumps(response["body"]["content"])}
        cassette.write_text(yaml.dump(recorded, Dumper=yaml.CSafeDumper))

    def replay(self, url):
        return measure([*self.command, url, "none"], self.cassette.parent)
