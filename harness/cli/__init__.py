"""The `harness` command. Each subcommand parses, calls the library and prints."""

import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from harness.errors import CaseStopped, HarnessError, InputError
from harness.manifest import Manifest, bundled_manifest, project_manifest

if TYPE_CHECKING:
    from harness.events import RunStatus

# A command's module is imported only when it runs, which keeps --help instant.
SECTIONS = {
    "Run a suite": {
        "demo": ("demo", "Replay a shipped recording, offline."),
        "record": ("running", "Run a suite or any program live, and write its cassette."),
        "replay": ("running", "Run a suite or any program from its cassette alone."),
        "plan": ("plan", "Say what recording the changes would cost, without a call."),
        "resume": ("running", "Finish a blocked or killed run without paying twice."),
        "serve": ("running", "Record or replay a program that is already running."),
    },
    "Read the log": {
        "runs": ("reading", "List runs."),
        "show": ("reading", "Show a run's cases, or one case as a transcript."),
        "transcripts": ("merging", "Print a whole cassette as transcripts, as `git diff` shows it."),
        "matrix": ("matrix", "Show verdicts as a matrix."),
        "diff": ("diff", "Compare two runs: what changed, why, and whether it is noise."),
        "compare": ("compare", "Compare models or settings: pass rate, cost and latency."),
        "agreement": ("agreement", "Measure a run's judge against your own labels."),
        "sql": ("reading", "Query the log."),
        "report": ("reading", "Write a run, or a pair, as one HTML file."),
    },
    "Move runs": {
        "import": ("moving", "Put cassettes in the log."),
        "export": ("moving", "Write a run as a cassette, a table or its artifacts."),
        "merge": ("merging", "Resolve a cassette's git conflict, or join shards."),
        "prune": ("pruning", "Remove old runs from the log."),
    },
    "Set up": {
        "init": ("init", "Start a project."),
        "doctor": ("doctor", "Check the endpoint, the key, the engines and the log."),
    },
}
_MODULES = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}


class Commands(click.Group):
    """The core's commands, then those of the bundled suites, then the project's."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_MODULES, *bundled_manifest().commands, *_listed_project_commands()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            members = vars(importlib.import_module(f"harness.cli.{_MODULES[cmd_name]}")).values()
            return next(member for member in members if isinstance(member, click.Command) and member.name == cmd_name)
        manifest = bundled_manifest() if cmd_name in bundled_manifest().commands else checked_project_manifest()
        return load_command(manifest, cmd_name) if cmd_name in manifest.commands else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])
        added = {
            "From the bundled suites": bundled_manifest().commands,
            "From this project": _listed_project_commands(),
        }
        for title, commands in added.items():
            if commands:
                with formatter.section(title):
                    formatter.write_dl([(name, command.get("help", "")) for name, command in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            _exit(ctx, "interrupted")
        except CaseStopped as stop:
            _print_error(str(stop))
            _exit(ctx, stop.status)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("HARNESS_TRACEBACK"):
                raise
            _print_error(_explain(error, ctx.invoked_subcommand))
            # Python's own exit code for a crash, 1, would read as a failed verdict.
            _exit(ctx, "error")


def load_command(manifest: Manifest, name: str) -> click.Command:
    command: click.Command = manifest.load(f"commands.{name}", manifest.commands[name]["function"], click.Command)
    return command


def checked_project_manifest() -> Manifest:
    manifest = project_manifest()
    if taken := manifest.commands.keys() & _MODULES.keys():
        raise manifest.error(f"commands.{min(taken)}", "the harness has a command of that name. Choose another.")
    return manifest


def _listed_project_commands() -> dict[str, dict[str, str]]:
    """A mistake in the manifest must not take the help away."""
    try:
        return checked_project_manifest().commands
    except InputError as error:
        _print_error(str(error))
        return {}


def _exit(ctx: click.Context, status: RunStatus) -> NoReturn:
    from harness.events import EXIT_CODES

    ctx.exit(EXIT_CODES[status])


def _explain(error: Exception, command: str | None) -> str:
    from harness.project import describe_exception

    if isinstance(error, HarnessError | OSError):
        return str(error)
    if command is None or command in _MODULES or command in bundled_manifest().commands:
        return f"{type(error).__name__}: {error}\nThis is a fault in harness. HARNESS_TRACEBACK=1 shows where."
    return f"The project's command {command} failed: {describe_exception(error)}"


def _print_error(message: str) -> None:
    from harness.encoding import for_terminal
    from harness.services.secrets import Secrets

    click.echo(f"Error: {for_terminal(Secrets().remove_from_message(message))}", err=True)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="replay-harness")
def cli() -> None:
    """Record LLM pipeline tests once, replay them exactly and offline, and query every run in SQL.

    Exit codes: 0 passed, 1 failed, 2 error, 3 blocked, 4 diverged.
    """
    if not gc.isenabled():
        # The command has been imported by now, and what that made is never garbage.
        gc.freeze()
        gc.enable()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # By default the collector spends a tenth of a run rescanning imported modules.
    gc.set_threshold(50_000, 20, 100)
    gc.disable()
    # httpx imports its own command line, with rich and pygments, unless that fails. It takes a tenth of a small run.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    cli(prog_name="harness")
