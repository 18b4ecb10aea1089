"""`harness variants`."""

from pathlib import Path

import click

from harness import HarnessError
from harness.cli.api import (
    FOR_PEOPLE,
    Log,
    format_option,
    open_runs,
    print_json,
    print_rows,
    run_heading,
    say,
    store_option,
)
from harness.suites.paraphrase import tables

_FOR_PEOPLE = {
    "Consistency": tables.TOTALS,
    "Groups": tables.GROUPS,
    "Groups that fail in every wording": tables.ALWAYS_FAILING,
    "Answers": tables.ANSWERS,
    "Languages": tables.LANGUAGES,
    "Model-written variants": tables.WORDINGS,
    "Metrics": tables.METRICS,
    "Each side alone": tables.SIDES,
    "Index-time cost": tables.INDEX_COST,
}
_IN_JSON = {
    "by_group": tables.EVERY_GROUP,
    "by_language": tables.LANGUAGES,
    "by_variant": tables.WORDINGS,
    "metrics": tables.METRICS,
    "sides": tables.SIDES,
    "index_cost": tables.INDEX_COST,
}


@click.command()
@click.argument("run", default="latest")
@click.option("--queries", is_flag=True, help="List each query, with its class and ranks, in place of the report.")
@store_option
@format_option
def variants(run: str, queries: bool, store: Path, format: str) -> None:
    """Diagnose a paraphrase RUN: its groups, languages and metrics, and the remedy that they point to."""
    with open_runs(store, [run]) as (log, [run_id]):
        [(suite,)] = log.query("SELECT suite FROM runs WHERE run_id = getvariable('run')", run=run_id).rows
        if suite != "paraphrase":
            raise HarnessError(f"{run} is a run of {suite!r}. `harness runs --suite paraphrase` lists those to name.")
        say(run_heading(log, run_id), format)
        if queries:
            print_rows(log.query(tables.QUERIES, run=run_id), format)
        else:
            _print_report(log, run_id, format)


def _print_report(log: Log, run_id: str, format: str) -> None:
    remedy = [advice for (advice,) in log.query(tables.REMEDY, run=run_id).rows]
    if format == "json":
        [totals] = log.query(tables.RUN, run=run_id).dicts()
        parts = {key: log.query(sql, run=run_id).dicts() for key, sql in _IN_JSON.items()}
        print_json(totals | {"remedy": " ".join(remedy)} | parts)
        return
    if format in FOR_PEOPLE:
        for title, sql in _FOR_PEOPLE.items():
            if (rows := log.query(sql, run=run_id)).rows:
                click.echo()
                say(title, format)
                print_rows(rows, format)
        click.echo()
    else:
        print_rows(log.query(tables.EVERY_GROUP, run=run_id), format)
    for line in ("Remedy", *remedy):
        say(line, format)
