"""The report's tables: what changed in a pair, each suite's own summary, and how the runs were set up."""

from collections import defaultdict

from harness.encoding import Json
from harness.events import compares_runs
from harness.results.compare import comparison, for_people, remarks
from harness.results.diff import table, tally
from harness.results.html.source import Source
from harness.results.sections import Section, Sections, summary_section
from harness.results.wording import change_counts, headline, scope_lines, stats_lines
from harness.storage.log import Rows

_SAMPLING = 'SELECT k, cases, pass_at_k AS "pass@k", pass_hat_k AS "pass^k" FROM pass_at_k(?)'
_PAIRED = "These means are of the scores that both runs gave. Those under the matrix are of all that each run gave."


def read_finding(source: Source) -> Json:
    a, b = source.runs
    outcome = tally(source.log, a, b)
    stats = [line for row in table(source.log, a, b, "stats").dicts() for line in stats_lines(row)]
    return {
        "status": outcome.status,
        "headline": headline(outcome),
        "counts": change_counts(outcome),
        "lines": stats + scope_lines(outcome),
        "causes": table(source.log, a, b, "causes").dicts(),
        # Settings first, since they are what someone chose to change.
        "setup": sorted(table(source.log, a, b, "setup").rows, key=lambda row: not row[0].startswith("setting ")),
    }


def read_group(source: Source, runs: list[Json]) -> Json:
    """What `harness compare` says, under the names and letters that the page gives the `runs`."""
    compared = zip(comparison(source.log, source.runs).dicts(), runs, strict=True)
    rows = [row | {"name": run["name"], "letter": run["letter"]} for row, run in compared]
    return {"runs": rows, "table": for_people(rows), "remarks": list(remarks(rows))}


def read_changes(source: Source) -> list[Section]:
    a, b = source.runs
    sections = Sections(source.log, a, b, source.limits.table_rows).changes()
    return [
        section._replace(note=f"{_PAIRED} {section.note}") if section.title == "Scores" else section
        for section in sections
        if section.rows or section.patch or section.note
    ]


def read_summaries(source: Source) -> tuple[list[Section], list[list[Section]]]:
    """The suite's tables that compare a pair, and its others in groups: each beside the same of the other runs."""
    log, runs, limit = source.log, source.runs, source.limits.table_rows
    comparisons: dict[str, Section] = {}
    groups: dict[str, list[Section]] = defaultdict(list)
    for letter, run in zip(source.letters, runs, strict=True):
        recipe, own = log.info(run).recipe, []
        for title, sql in recipe.summary.items():
            if not compares_runs(sql):
                own.append(summary_section(log, title, sql, limit, run=run))
            elif source.is_pair:
                comparisons[title] = summary_section(log, title, sql, limit, run=runs[1], baseline=runs[0])
        if recipe.repeat > 1:
            note = "The chance that a case passes in at least one of k repeats, and in all of them."
            own.append(Section("Repeats", log.select(_SAMPLING, [run]), note=note))
        for section in filter(_is_filled, own):
            titled = section._replace(title=f"{section.title} ({letter})") if letter else section
            groups[section.title if letter else ""].append(titled)
    return list(filter(_is_filled, comparisons.values())), list(groups.values())


def _is_filled(section: Section) -> bool:
    return section.rows is None or bool(section.rows.rows)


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
