"""The proxy process alone, beside aimock, and what it adds to the first byte of a live stream.

    python -m tests.benchmarks.proxy [--calls N] [--rounds 3] [--stream]

It needs Linux. aimock is installed on first use, and all runs in a network namespace that holds only loopback.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

import aiohttp

from tests.benchmarks.measuring import PEERS, Cost, beside_the_peers, median, print_table, workload_server
from tests.benchmarks.workload import text
from tests.support import HARNESS

IN_FLIGHT = 32
STREAMS = 300
PAUSE_SECONDS = 0.01
"""After a stream's first event, so that a proxy which holds a stream back shows."""


def request_for(number, stream):
    message = {"role": "user", "content": f"case-{number} {text(-number - 1, 1000)}"}
    return {"model": "scripted", "messages": [message]} | ({"stream": True} if stream else {})


async def send_all(port, calls, stream):
    numbers = iter(range(calls))

    async def work(session):
        for number in numbers:
            body = request_for(number, stream)
            async with session.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body) as response:
                assert said_in(await response.text(), stream) == text(number, 500)

    async with aiohttp.ClientSession(headers={"authorization": "Bearer k5f2a9c1e7b3d4f60a"}) as session:
        await asyncio.gather(*(work(session) for _ in range(IN_FLIGHT)))


def said_in(body, stream):
    if not stream:
        return json.loads(body)["choices"][0]["message"]["content"]
    chunks = [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data: {")]
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def with_proxy(command, folder, use):
    """What `use` returns, given the port, and the proxy's cost from its start to its exit."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    began = time.perf_counter()
    words = [str(word).replace("PORT", str(port)) for word in command]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, f"{words} exited {process.returncode}"
                time.sleep(0.02)
            found = use(port)
        finally:
            process.send_signal(signal.SIGTERM)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, -signal.SIGTERM), f"{words} exited {process.returncode}"
    return found, Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss / 1024)


def measure_proxy(command, folder, calls, stream):
    """Every answer is checked."""
    return with_proxy(command, folder, lambda port: asyncio.run(send_all(port, calls, stream)))[1]


def first_byte_ms(port):
    """The median wait for a stream's first event, one call at a time on one connection."""
    waits = []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for number in range(STREAMS):
            body = json.dumps(request_for(number, stream=True)).encode()
            began = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
            response = connection.getresponse()
            first = response.read(5)
            waits.append(time.perf_counter() - began)
            assert said_in((first + response.read()).decode(), stream=True) == text(number, 500)
    return statistics.median(waits) * 1000


def commands(url):
    """Each proxy's command for recording, and for replaying."""
    ours = [*HARNESS, "serve", "--cassette", "c.json", "--port", "PORT"]
    aimock = ["node", PEERS / "js/node_modules/.bin/llmock"]
    theirs = [*aimock, "-p", "PORT", "-f", ".", "--log-level", "silent"]
    return {
        "harness": ([*ours, "--record", "--base-url", url], ours),
        "aimock": ([*theirs, "--record", "--provider-openai", url.removesuffix("/v1")], [*theirs, "--strict"]),
    }


def first_bytes():
    with workload_server(pause=PAUSE_SECONDS) as (url, _):
        direct = first_byte_ms(urlsplit(url).port)
        for name, (record, _) in commands(url).items():
            with tempfile.TemporaryDirectory() as folder:
                waited = with_proxy(record, folder, first_byte_ms)[0]
            yield name, direct, waited, waited - direct


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[5000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stream", action="store_true")
    options = parser.parse_args()
    beside_the_peers()
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "HARNESS_"))]:
        del os.environ[name]
    costs = {}
    with workload_server() as (url, _):
        for calls in options.calls * options.rounds:
            for name, pair in commands(url).items():
                with tempfile.TemporaryDirectory() as folder:
                    for work, command in zip(("record", "replay"), pair, strict=True):
                        cost = measure_proxy(command, folder, calls, options.stream)
                        costs.setdefault((calls, work, name), []).append(cost)
    rows = [(*key, *median(costs[key])) for key in sorted(costs)]
    print_table(["Calls", "Work", "Proxy", "CPU s", "Wall s", "Peak MB"], rows)
    print_table(["First byte of a stream", "Direct, ms", "Through it, ms", "Added, ms"], list(first_bytes()))


if __name__ == "__main__":
    main()
