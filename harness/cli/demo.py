import shlex
from pathlib import Path

import click

from harness.cli import cli, options
from harness.cli.printing import say
from harness.cli.summary import print_result
from harness.events import EXIT_CODES
from harness.manifest import Manifest, bundled_manifest, project_manifest
from harness.project import BUNDLED
from harness.run.execute import execute
from harness.run.plan import Plan, plan_replay
from harness.suite import load_suite

_BUNDLED_DEMOS = list(bundled_manifest().demos)


@click.command(epilog=f"The bundled demos are {', '.join(_BUNDLED_DEMOS)}. The first is the default.")
@click.argument("name", default=_BUNDLED_DEMOS[0])
@options.store
def demo(name: str, store: Path) -> None:
    """Replay the recordings of the demo NAME into the log, and exit 0 if they reproduce. It needs nothing else."""
    manifest = bundled_manifest() if name in _BUNDLED_DEMOS else project_manifest()
    if name not in manifest.demos:
        known = ", ".join([*_BUNDLED_DEMOS, *manifest.demos])
        raise click.UsageError(f"There is no demo {name!r}. Choose from {known}.")
    commands = _commands(manifest, name)
    reproduced = True
    for cassette in manifest.demos[name]["cassettes"]:
        result = execute(_plan(manifest, manifest.demos[name]["suite"], cassette, store))
        print_result(result, "table", suite_summary=not commands, problems=not result.reproduced)
        say("")
        reproduced &= result.reproduced
    for words in commands:
        say(f"$ harness {shlex.join(words)}")
        if cli.main([*words, "--store", str(store)], standalone_mode=False) == EXIT_CODES["error"]:
            raise click.exceptions.Exit(EXIT_CODES["error"])
        say("")
    say("The recordings reproduce." if reproduced else "The recordings do not reproduce.")
    raise click.exceptions.Exit(EXIT_CODES["passed" if reproduced else "diverged"])


def _commands(manifest: Manifest, name: str) -> list[list[str]]:
    try:
        return [shlex.split(line) for line in manifest.demos[name].get("then", [])]
    except ValueError as error:
        raise manifest.error(f"demos.{name}.then", f"{error}.") from None


def _plan(manifest: Manifest, suite: str, cassette: str, store: Path) -> Plan:
    is_bundled = manifest is bundled_manifest()
    folder = BUNDLED if is_bundled else Path(manifest.folder)
    loaded = load_suite(folder / suite if ".py" in suite else suite)
    plan = plan_replay(loaded, cassette=folder / "cassettes" / f"{cassette}.json", store=store, name=f"demo-{cassette}")
    if is_bundled:
        # The working folder's own prompts and model would override those that the recording was made with.
        plan.folders, plan.project = [BUNDLED], {}
    return plan
