import sys
from pathlib import Path

import click

from harness.cli import options
from harness.cli.printing import print_rows, run_heading, say, tell
from harness.results.queries import TABLE_ENDINGS, check_free, export_query, named_queries, named_query, variables_in
from harness.storage.log import Rows
from harness.storage.sources import open_runs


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
    text = named_query(name).sql if name else sys.stdin.read() if query == "-" else query or ""
    asked = variables_in(text)
    variables = _variables(settings, asked)
    given = {"run": run, "baseline": baseline}
    defaults = {"run": "latest", "baseline": "latest~1"}
    runs = {key: given[key] or defaults[key] for key in given if given[key] or key in asked}
    if output:
        check_free(output, store, force=force)
    with open_runs(store, list(runs.values())) as (log, run_ids):
        for key, run_id in zip(runs, run_ids, strict=True):
            variables[key] = run_id
            if key in asked:
                tell(run_heading(log, run_id))
            elif log.name == str(store):
                raise click.UsageError(
                    f"The query does not read getvariable('{key}'), so --{key} would change nothing."
                )
        if output:
            export_query(log, text, variables, output)
            say(str(output))
            return
        rows = log.query(text, **variables)
    print_rows(rows, format)


def _variables(settings: tuple[str, ...], asked: list[str]) -> dict[str, str]:
    settable = [key for key in asked if key not in ("run", "baseline")]
    variables = {}
    for setting in settings:
        key, equals, variables[key] = setting.partition("=")
        if not equals or key not in settable:
            takes = ", ".join(f"{key}=VALUE" for key in settable) or "no --set"
            raise click.UsageError(f"Cannot set {setting!r}: the query takes {takes}.")
    return variables


def _listing() -> Rows:
    rows = []
    for query in named_queries():
        takes = (f"--{key}" if key in ("run", "baseline") else f"--set {key}=" for key in variables_in(query.sql))
        rows.append((query.name, " ".join(takes), query.description))
    return Rows(["name", "takes", "description"], rows)
