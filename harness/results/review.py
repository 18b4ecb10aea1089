"""A cassette as transcripts, read without a log, for `git diff` to compare."""

from collections import defaultdict
from collections.abc import Iterator

from harness.encoding import as_text, text_hash
from harness.results.transcript import Entry, Row, entries
from harness.storage.cassette import Cassette

_LONGEST_LINE = 10_000


def setup_lines(cassette: Cassette) -> Iterator[str]:
    recipe = cassette.header.recipe
    yield from (f"{name}: {as_text(value)}" for name, value in recipe.model_dump(exclude_defaults=True).items())
    yield from (f"service {name}: {as_text(facts)}" for name, facts in cassette.header.services.items())


def case_transcripts(cassette: Cassette) -> Iterator[tuple[str, list[Entry]]]:
    """Each case's heading and entries. The heading holds its digest, so even a change that no entry shows is seen."""
    for key in cassette:
        events, finished = cassette.events(key)
        rows: list[Row] = [
            defaultdict(lambda: None, vars(event) | (vars(event).get("answer") or {})) for event in (*events, finished)
        ]
        heading = f"Case {key[0]}{f', repeat {key[1]}' if key[1] else ''}, digest {finished.outcome_hash[:8]}"
        stray = f", recorded with {cassette.strays[key]}" if key in cassette.strays else ""
        yield heading + stray, list(map(_for_review, entries(rows)))


def _for_review(entry: Entry) -> Entry:
    parameters = [("parameters", entry.parameters)] if entry.parameters else []
    asked, answered = (
        [(label, "\n".join(map(_cut, text.split("\n")))) for label, text in passages]
        for passages in ([*entry.asked, *parameters], entry.answered)
    )
    return entry._replace(asked=asked, answered=answered)


def _cut(line: str) -> str:
    """An image or a vector says nothing to a reviewer, except that it changed."""
    if len(line) <= _LONGEST_LINE:
        return line
    return f"{line[:200]}... ({len(line):,} characters, hash {text_hash(line)[:8]})"
