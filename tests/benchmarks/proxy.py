"""The proxy process alone, beside aimock: python -m tests.benchmarks.proxy [--aimock PATH_OF_LLMOCK] [--calls N]

With a peer, everything runs in a network namespace that holds only loopback.
"""

import argparse
import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import aiohttp

from tests.benchmarks.measuring import Cost, median, print_table, workload_server
from tests.benchmarks.workload import text
from tests.support import HARNESS

IN_FLIGHT = 32


async def send_all(port, calls, stream):
    numbers = iter(range(calls))

    async def work(session):
        for number in numbers:
            message = {"role": "user", "content": f"case-{number} {text(-number - 1, 1000)}"}
            body = {"model": "scripted", "messages": [message]} | ({"stream": True} if stream else {})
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


def measure_proxy(command, folder, calls, stream):
    """From its start to its exit, so writing the log and the cassette counts. Every answer is checked."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    began = time.perf_counter()
    words = [word.replace("PORT", str(port)) for word in command]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, f"{words} exited {process.returncode}"
                time.sleep(0.02)
            asyncio.run(send_all(port, calls, stream))
        finally:
            process.send_signal(signal.SIGTERM)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, -signal.SIGTERM), f"{words} exited {process.returncode}"
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss / 1024)


def commands(url, aimock):
    """Each proxy's command for recording, and for replaying."""
    ours = [*HARNESS, "serve", "--cassette", "c.json", "--port", "PORT"]
    found = {"harness": ([*ours, "--record", "--base-url", url], ours)}
    if aimock:
        theirs = [aimock, "-p", "PORT", "-f", ".", "--log-level", "silent"]
        found["aimock"] = ([*theirs, "--record", "--provider-openai", url.removesuffix("/v1")], [*theirs, "--strict"])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aimock", help="node_modules/.bin/llmock, after `npm install @copilotkit/aimock`")
    parser.add_argument("--calls", type=int, nargs="+", default=[5000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stream", action="store_true")
    options = parser.parse_args()
    if options.aimock and "ISOLATED" not in os.environ:
        inside = ["sh", "-c", 'ip link set lo up && ISOLATED=1 exec "$@"', "sh", sys.executable, *sys.orig_argv[1:]]
        os.execvp("unshare", ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), "--net", *inside])
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "HARNESS_"))]:
        del os.environ[name]
    costs = {}
    with workload_server() as (url, _):
        for calls in options.calls * options.rounds:
            for name, pair in commands(url, options.aimock).items():
                with tempfile.TemporaryDirectory() as folder:
                    for work, command in zip(("record", "replay"), pair, strict=True):
                        cost = measure_proxy(command, folder, calls, options.stream)
                        costs.setdefault((calls, work, name), []).append(cost)
    rows = [(*key, *median(costs[key])) for key in sorted(costs)]
    print_table(["Calls", "Work", "Proxy", "CPU s", "Wall s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
