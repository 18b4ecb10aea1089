"""Times whole processes, start-up included."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import platformdirs

from tests.support import ROOT

PEERS = platformdirs.user_cache_path("harness-peers")

# An installed package has its bytecode, and compiling it again in every run would be timed.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Cost(NamedTuple):
    cpu: float
    wall: float
    peak_mb: float


def measure(command, folder, env=None, expect=0):
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (env or {}),
            stdout=output,
            stderr=output,
            stdin=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != expect:
            output.seek(0)
            raise SystemExit(
                f"{command} exited {process.returncode}:\n{output.read()[-3000:].decode(errors='replace')}"
            )
    return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024)


def beside_the_peers():
    """Installs them, and starts this command again in a network namespace that holds only loopback."""
    if "ONLY_LOOPBACK" in os.environ:
        return
    subprocess.run([ROOT / "tools/get-peers", PEERS], check=True, stdout=sys.stderr)
    again = ["sh", "-c", 'ip link set lo up && ONLY_LOOPBACK=1 exec "$@"', "sh", sys.executable, *sys.orig_argv[1:]]
    os.execvp("unshare", ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), "--net", *again])


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextlib.contextmanager
def workload_server(latency=0, pause=0):
    """Yields its URL, and a function that stops it early."""
    command = [sys.executable, "-m", "tests.benchmarks.workload", "0", str(latency), str(pause)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1", server.kill
        finally:
            server.kill()


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(f'{cell:,.2f}' if isinstance(cell, float) else str(cell) for cell in row)} |")
    print(flush=True)
