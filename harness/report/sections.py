"""The report's tables: what changed in a pair, each suite's own summary, and how the runs were set up."""

from collections.abc import Iterator

from harness.analysis.diff import table, tally
from harness.analysis.sections import Section, Sections, compares_runs
from harness.analysis.wording import counted, counts_line, scope_lines, stats_lines
from harness.errors import HarnessError
from harness.log.reading import Rows
from harness.report.source import Json, Source

_SAMPLING = 'SELECT k, cases, pass_at_k AS "pass@k", pass_hat_k AS "pass^k" FROM pass_at_k(?)'


def read_comparison(source: Source) -> Json:
    a, b = source.runs
    outcome = tally(source.log, a, b)
    headline, _, counts = counts_line(outcome).partition(": ")
    stats = [line for row in table(source.log, a, b, "stats").dicts() for line in stats_lines(row)]
    return {"status": outcome.status, "headline": headline, "counts": counts, "lines": stats + scope_lines(outcome)}


def read_changes(source: Source, summaries: list[Section]) -> list[Section]:
    """The sections of `harness diff`, but for those that `summaries` already has."""
    shown = {"", *(section.title for section in summaries)}
    sections = Sections(source.log, source.runs[0], source.runs[1], source.limits.table_rows)
    return [section for section in sections if section.title not in shown]


def read_summaries(source: Source) -> list[Section]:
    """In a pair, each table of A is followed by the same table of B."""
    by_title: dict[str, list[Section]] = {}
    for letter, run in zip(source.letters, source.runs, strict=True):
        for section in _summaries(source, run):
            titled = section._replace(title=f"{section.title} ({letter})") if letter else section
            by_title.setdefault(section.title, []).append(titled)
    return [section for sections in by_title.values() for section in sections]


def _summaries(source: Source, run: str) -> Iterator[Section]:
    recipe = source.log.info(run).recipe
    for title, sql in recipe.summary.items():
        if compares_runs(sql):
            continue
        try:
            rows = source.log.query(sql, run=run)
        except HarnessError as error:
            yield Section(title, note=f"This table is left out. {error}")
            continue
        kept = rows.rows[: source.limits.table_rows]
        more = len(rows.rows) - len(kept)
        if kept:
            note = f"{counted(more, 'more row')} left out; --all shows them." if more else ""
            yield Section(title, rows._replace(rows=kept), note=note)
    if recipe.repeat > 1:
        note = "The chance that a case passes in at least one of k repeats, and in all of them."
        yield Section("Repeats", source.log.select(_SAMPLING, [run]), note=note)


def read_setup(source: Source) -> list[Section]:
    facts: dict[str, dict[str, dict[str, object]]] = {"Run": {}, "Settings": {}, "Models, engines and prompts": {}}
    for run in source.runs:
        for group, name, value in source.read("setup", run=run).rows:
            facts[group].setdefault(name, {})[run] = value
    header = ["", *source.letters]
    return [
        Section(title, Rows(header, [(name, *map(values.get, source.runs)) for name, values in named.items()]))
        for title, named in facts.items()
        if named
    ]
