"""runs, show, sql and report: the commands that read the log."""

import sys
import textwrap
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import FOR_PEOPLE, entry_text, print_rows, print_suite_summary, run_heading, say, tell
from harness.encoding import dumps, for_terminal
from harness.errors import HarnessError
from harness.results.compare import group_runs
from harness.results.queries import TABLE_ENDINGS, check_free, export_query, named_queries, named_query, variables_in
from harness.results.text import for_markdown
from harness.results.transcript import Entry, entries, is_in_step
from harness.storage.exporting import write_output
from harness.storage.history import commits_of_runs
from harness.storage.log import Log, Rows
from harness.storage.sources import is_cassette, open_runs

_BRIEF = """
    run_id, label, suite, mode, status, passed, failed, error, blocked, diverged, digest[:8] AS digest,
    started_at AS started_utc, answered_by
"""
_SHOWN_TO_PEOPLE = 30


@click.command()
@click.option("--suite", help="List this suite's runs alone.")
@click.option("--limit", type=click.IntRange(1), help=f"[default: {_SHOWN_TO_PEOPLE} in a table, otherwise all]")
@options.store
@options.output_format
def runs(suite: str | None, limit: int | None, store: Path, format: str) -> None:
    """List runs, newest first."""
    brief = format in FOR_PEOPLE
    with Log.open(store) as log:
        sql = f"SELECT {_BRIEF if brief else '*'} FROM runs WHERE suite = coalesce(?, suite) ORDER BY started_at DESC"
        found = log.select(sql, [suite])
    if limit is None and brief:
        limit = _SHOWN_TO_PEOPLE
    shown = found.rows[:limit]
    print_rows(found._replace(rows=shown), format)
    if len(shown) < len(found.rows):
        tell(f"{len(found.rows) - len(shown)} older runs are left out; --limit shows more.")


_CASES = """
    SELECT case_id, repeat, status, coalesce(passed, 0) AS verdicts_passed, coalesce(decided, 0) AS verdicts,
        coalesce(undecided, 0) AS undecided, message
    FROM cases LEFT JOIN (
        SELECT case_id, repeat, count(*) FILTER (status = 'passed') AS passed, count(is_pass(status)) AS decided,
            count(*) - decided AS undecided
        FROM verdicts WHERE run_id = $run AND status <> 'not_applicable' GROUP BY ALL
    ) USING (case_id, repeat)
    WHERE run_id = $run ORDER BY status = 'passed', case_id, repeat
"""
_TIMELINE = "SELECT * EXCLUDE (run_id) FROM timeline WHERE run_id = ? AND case_id = ? ORDER BY repeat, position, seq"


@click.command()
@click.argument("run", default="latest")
@click.argument("case", required=False)
@click.option("--step", default="", help="Show only this step of the case, and those inside it.")
@options.store
@options.output_format
def show(run: str, case: str | None, step: str, store: Path, format: str) -> None:
    """Show the cases of RUN, or one CASE as a transcript.

    RUN is an id or its prefix, a label, latest, latest~1, or a cassette's path.
    """
    with open_runs(store, [run]) as (log, [run_id]):
        if case is None:
            say(run_heading(log, run_id) + "\n", format)
            print_rows(log.select(_CASES, {"run": run_id}), format)
            if format in FOR_PEOPLE:
                print_suite_summary(log, run_id, format)
            return
        timeline = log.select(_TIMELINE, [run_id, case])
        if not timeline.rows:
            raise HarnessError(f"Run {run_id} has no case {case!r}. `harness show {run}` lists its cases.")
        say(run_heading(log, run_id), format)
    if format in FOR_PEOPLE:
        _print_transcript(case, timeline, step, format)
    else:
        inside = [tuple(row.values()) for row in timeline.dicts() if is_in_step(row, step)]
        print_rows(timeline._replace(rows=inside), format)


def _print_transcript(case: str, timeline: Rows, step: str, format: str) -> None:
    for repeat, rows in groupby(timeline.dicts(), key=itemgetter("repeat")):
        if shown := list(entries(rows, step)):
            say(f"\nCase {case}, repeat {repeat}" if repeat else f"\nCase {case}", format)
            click.echo("\n".join(map(_markdown if format == "markdown" else entry_text, shown)))


def _markdown(entry: Entry) -> str:
    lines = [f"**{for_markdown(f'{entry.step} {entry.heading}'.strip())}**\n"]
    for label, text in entry.passages:
        lines += [f"{for_markdown(label or 'text')}:\n", textwrap.indent(for_terminal(text), "    ") + "\n"]
    return "\n".join(lines)


_RUN_VARIABLES = {"run": "latest", "baseline": "latest~1"}
"""The variables that name a run, each with its default."""
_COMMITS = "commits"
"""The variable that git fills."""


@click.command()
@click.argument("query", required=False)
@click.option("--query", "name", is_flag=False, flag_value="", metavar="NAME", help="Run a named query.")
@click.option("--list", "listing", is_flag=True, help="List the named queries.")
@click.option("--run", help="The run that getvariable('run') gives; it may be a cassette.  [default: latest]")
@click.option("--baseline", metavar="RUN", help="The run that getvariable('baseline') gives.  [default: latest~1]")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="The text that getvariable('KEY') gives.")
@click.option("--output", "-o", type=options.FILE, help=f"Write the rows to a {TABLE_ENDINGS} file.")
@click.option("--force", is_flag=True, help="Replace the output file if there is one.")
@options.store
@options.output_format
def sql(
    query: str | None,
    name: str | None,
    listing: bool,
    run: str | None,
    baseline: str | None,
    settings: tuple[str, ...],
    output: Path | None,
    force: bool,
    store: Path,
    format: str,
) -> None:
    """Run one SELECT on the log, or a named query. It can change nothing. A QUERY of - is read from standard input."""
    if query is not None and name:
        raise click.UsageError("Give a QUERY or --query NAME, not both.")
    if listing or (query is None and not name):
        print_rows(_listing(), format)
        return
    text = _query_text(query, name)
    asked = variables_in(text)
    variables = _variables(settings, asked)
    given = {"run": run, "baseline": baseline}
    runs = {key: given[key] or _RUN_VARIABLES[key] for key in given if given[key] or key in asked}
    if output:
        check_free(output, store, force=force)
    with open_runs(store, list(runs.values()), history_of=run if "history(" in text else None) as (log, run_ids):
        if _COMMITS in asked:
            variables[_COMMITS] = dumps(commits_of_runs(log))
        for key, run_id in zip(runs, run_ids, strict=True):
            variables[key] = run_id
            if key in asked:
                tell(run_heading(log, run_id))
            elif log.name == str(store):  # Naming a cassette does change something: the query reads it.
                raise click.UsageError(
                    f"The query does not read getvariable('{key}'), so --{key} would change nothing."
                )
        if output:
            export_query(log, text, variables, output)
            say(str(output))
            return
        rows = log.query(text, **variables)
    print_rows(rows, format)


def _query_text(query: str | None, name: str | None) -> str:
    if name:
        return named_query(name).sql
    return sys.stdin.read() if query == "-" else query or ""


def _variables(settings: tuple[str, ...], asked: list[str]) -> dict[str, str]:
    settable = [key for key in asked if key not in (*_RUN_VARIABLES, _COMMITS)]
    variables = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or key not in settable:
            takes = ", ".join(f"{key}=VALUE" for key in settable) or "no --set"
            raise click.UsageError(f"Cannot set {setting!r}: the query takes {takes}.")
        variables[key] = value
    return variables


def _listing() -> Rows:
    rows = []
    for query in named_queries():
        keys = (key for key in variables_in(query.sql) if key != _COMMITS)
        takes = (f"--{key}" if key in _RUN_VARIABLES else f"--set {key}=" for key in keys)
        rows.append((query.name, " ".join(takes), query.description))
    return Rows(["name", "takes", "description"], rows)


_GROUP = """
    SELECT CASE WHEN label IS DISTINCT FROM $name OR $name IS NULL THEN group_id END FROM runs
    WHERE $name IS NULL OR $name IN (label, group_name, group_id) ORDER BY started_at DESC LIMIT 1
"""


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--output", "-o", type=options.FILE, default="report.html", show_default=True, help="The file to write.")
@click.option("--all", "everything", is_flag=True, help="Keep every case, transcript and row, however large.")
@click.option("--force", is_flag=True, help="Replace the output file even if it is not a report.")
@options.store
def report(runs: tuple[str, ...], output: Path, everything: bool, force: bool, store: Path) -> None:
    """Write a run as one HTML file that opens offline. Several runs are compared with the first.

    RUN is an id or its prefix, a label, latest, latest~1, a cassette's path, or a group's name. With none, takes the
    latest run, or its group if it has one.
    """
    # Here, so that the other commands do not wait for jinja2.
    from harness.results.html.page import render_page
    from harness.results.html.source import UNLIMITED, Limits, Source
    from harness.results.html.template import SIGNATURE

    if not force and not _is_replaceable(output, SIGNATURE.encode()):
        raise HarnessError(f"{output} exists and is not a harness report. Name another with -o, or give --force.")
    group = _group_meant(store, runs)
    with open_runs(store, group or runs or ["latest"]) as (log, run_ids):
        if len(set(run_ids)) < len(run_ids):
            raise HarnessError("Two of these are the same run. Name each run once.")
        limits = UNLIMITED if everything else Limits()
        html, notes = render_page(Source(log, run_ids, limits, is_group=bool(group) or len(runs) > 2))
        headings = [run_heading(log, run_id) for run_id in run_ids]
    write_output(output, [html.encode()])
    tell("\n".join(headings + notes))
    say(str(output))


def _group_meant(store: Path, names: tuple[str, ...]) -> list[str]:
    """The runs of the group that one name or none stands for. Of a run and a group with one name, the newer has it."""
    if len(names) > 1 or any(map(is_cassette, names)):
        return []
    with Log.open(store) as log:
        newest = log.select(_GROUP, {"name": names[0] if names else None}).rows
        return group_runs(log, newest[0][0]) if newest and newest[0][0] else []


def _is_replaceable(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return file.read(len(signature)) in (signature, b"")
