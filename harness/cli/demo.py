import shlex
from pathlib import Path
from typing import NamedTuple

import click

from harness.cli import cli, options
from harness.cli.printing import say
from harness.cli.summary import print_result
from harness.events import EXIT_CODES
from harness.project import BUNDLED
from harness.run.execute import execute
from harness.run.plan import plan_replay
from harness.suite import load_suite


class Demo(NamedTuple):
    cassettes: list[str]
    """Each run is labelled with its cassette's name."""
    commands: list[str]
    suite_summary: bool = True


DEMOS = {
    "godot": Demo(["godot", "godot-no-gates"], ["matrix demo-godot", "diff demo-godot demo-godot-no-gates"], False),
    "oracle-inject": Demo(["oracle-inject"], []),
    "oracle-eval": Demo(["oracle-eval"], []),
    "paraphrase": Demo(
        ["paraphrase", "paraphrase-expanded"],
        ["variants demo-paraphrase", "diff demo-paraphrase demo-paraphrase-expanded"],
        False,
    ),
}


@click.command()
@click.argument("suite", type=click.Choice(list(DEMOS)), default="godot")
@options.store
def demo(suite: str, store: Path) -> None:
    """Replay the shipped recordings of SUITE into the log, and exit 0 if they reproduce. It needs nothing else."""
    chosen = DEMOS[suite]
    reproduced = True
    for name in chosen.cassettes:
        cassette = BUNDLED / "cassettes" / f"{name}.json"
        plan = plan_replay(load_suite(suite), cassette=cassette, store=store, name=f"demo-{name}")
        # The working folder's own prompts would override those that the recording was made with.
        plan.folders = [BUNDLED]
        result = execute(plan)
        print_result(result, "table", suite_summary=chosen.suite_summary, problems=not result.reproduced)
        say("")
        reproduced &= result.reproduced
    for command in chosen.commands:
        say(f"$ harness {command}")
        if cli.main([*shlex.split(command), "--store", str(store)], standalone_mode=False) == EXIT_CODES["error"]:
            raise click.exceptions.Exit(EXIT_CODES["error"])
        say("")
    say("The recordings reproduce." if reproduced else "The recordings do not reproduce.")
    raise click.exceptions.Exit(EXIT_CODES["passed" if reproduced else "diverged"])
