"""Re-records the shipped godot cassettes with the real engines. Run it from the repository's root.

python -m tools.record_godot              the two scripted recordings
python -m tools.record_godot smollm2 URL  the recording of the real small model that is served at URL
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness.scripted import ScriptedServer
from tools.godot_script import GodotScript

SMALL_MODEL_ITEMS = "signal-emit onready add-numbers groups input-action match-enum dictionary distance free-children"


def record(name: str, url: str, *options: str, exit_codes: tuple[int, ...]) -> None:
    """Records afresh, and replaces the shipped cassette only if the run ended as it should."""
    with tempfile.TemporaryDirectory() as scratch:
        cassette = Path(scratch, f"{name}.json")
        files = ["--cassette", cassette, "--store", Path(scratch, "events.duckdb")]
        command = [sys.executable, "-m", "harness", "record", "godot", "--base-url", url, *files, *options]
        if (code := subprocess.run(command).returncode) not in exit_codes:
            sys.exit(f"The recording of {name} exited with {code}, so cassettes/{name}.json is left as it was.")
        Path("cassettes", cassette.name).write_bytes(cassette.read_bytes())


def record_scripted() -> None:
    with ScriptedServer(GodotScript()) as server:
        record("godot", server.url, exit_codes=(0,))
    with ScriptedServer(GodotScript(reapplies_migrations=True)) as server:
        record("godot-no-gates", server.url, "--only", "rpc", "--set", "gates=off", exit_codes=(1,))


def record_small_model(url: str) -> None:
    only = [word for item in SMALL_MODEL_ITEMS.split() for word in ("--only", item)]
    options = ["--set", "max_tokens=300", "--concurrency", "4", "--timeout", "20m"]
    record("godot-smollm2", url, *only, *options, exit_codes=(0, 1))


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            record_scripted()
        case ["smollm2", url]:
            record_small_model(url)
        case _:
            sys.exit(__doc__)
