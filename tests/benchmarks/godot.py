"""The shipped Godot items once and ten times over, with scripted answers and the real engines.

python -m tests.benchmarks.godot [REPEATS...]
"""

import sys
import tempfile

from harness.scripted import ScriptedServer
from tests.benchmarks.measuring import measure, print_table
from tests.support import HARNESS
from tools.godot_script import GodotScript


def rows(repeats):
    for repeat in repeats:
        with tempfile.TemporaryDirectory() as folder, ScriptedServer(GodotScript()) as server:
            live = measure([*HARNESS, "record", "godot", "--base-url", server.url, "--repeat", repeat], folder)
            yield repeat, live.cpu, measure([*HARNESS, "replay", "godot"], folder).cpu


if __name__ == "__main__":
    print_table(["Repeats", "Record CPU s, engines included", "Replay CPU s"], rows(map(int, sys.argv[1:] or (1, 10))))
