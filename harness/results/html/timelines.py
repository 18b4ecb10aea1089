"""Each case's transcript, with the events of several runs lined up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

from harness.encoding import Json, dollars, dumps, for_terminal
from harness.results.html.excerpts import cut, file_passage, text_passage
from harness.results.html.matrix import Board, Parting
from harness.results.html.source import Source, query
from harness.results.transcript import Entry, Row, entries


class Event(NamedTuple):
    row: Row
    entry: Entry
    column: int | None


Line = Sequence[Event | None]
"""An event of each run, or one event that both of a pair had."""


def read_timelines(source: Source, board: Board) -> Iterator[str]:
    """A JSON text for each of the first cases, for as long as the limits allow."""
    limits, cases = source.limits, board.cases
    if limits.events is not None:
        before = accumulate((sum(ending.events for ending in case.endings.values()) for case in cases), initial=0)
        cases = [case for case, events in zip(cases, before, strict=False) if events < limits.events]
    wanted = {"runs": source.runs, "cases": dumps([case.id for case in cases]), "most": limits.case_events}
    characters = 0
    by_case = groupby(source.log.stream(query("timelines"), wanted), key=itemgetter("case_id"))
    for case, (_, rows) in zip(cases, by_case, strict=True):
        repeats = groupby(rows, key=itemgetter("repeat"))
        text = dumps([_sample(source, board, list(each), case.partings.get(repeat)) for repeat, each in repeats])
        yield text
        characters += len(text)
        if limits.characters is not None and characters > limits.characters:
            return


def _sample(source: Source, board: Board, rows: list[dict[str, Any]], parting: Parting | None) -> Json:
    by_run = [[row for row in rows if row["run_id"] == run] for run in source.runs]
    sides = [list(map(Event, own, entries(own), map(board.column_of, own), strict=True)) for own in by_run]
    lines = list(map(_once_if_alike, _lined_up(sides))) if source.is_pair else _lined_up(sides)
    ends = [side[-1].row if side else None for side in sides]
    sample = {
        "repeat": rows[0]["repeat"],
        "statuses": [end["status"] if end and end["type"] == "CaseFinished" else None for end in ends],
        "left_out": max(side[0].row["case_events"] - len(side) for side in sides if side),
        "lines": [[event and _shown(event, source.limits.passage_characters) for event in line] for line in lines],
    }
    if parting:
        sample |= {"cause": for_terminal(parting.cause), "parts_at": _parts_at(lines, parting)}
    return sample


def _lined_up(sides: list[list[Event]]) -> list[Line]:
    """An event of each run on every line. Each run in turn is matched with the lines of those before it."""
    lines: list[Line] = [(event,) for event in sides[0]]
    for width, side in enumerate(sides[1:], 1):
        before = [next(filter(None, line)) for line in lines]
        matcher = SequenceMatcher(None, list(_keys(before, side)), list(_keys(side, before)))
        lines = [
            (*(line or [None] * width), event)
            for _, start, end, side_start, side_end in matcher.get_opcodes()
            for line, event in zip_longest(lines[start:end], side[side_start:side_end])
        ]
    return lines


def _keys(events: list[Event], others: list[Event]) -> Iterator[object]:
    """Calls that ask the same thing belong together. Other events of one kind are matched in their order."""
    asked_there = {tuple(event.entry.asked) for event in others}
    seen: Counter[object] = Counter()
    for row, entry, _ in events:
        asked = tuple(entry.asked)
        key = row["type"], row["step"], row["name"], str(row["dimensions"]), asked if asked in asked_there else ()
        seen[key] += 1
        yield key, seen[key]


def _once_if_alike(line: Line) -> Line:
    a, b = line
    # The notes hold timing, token counts and where the answer came from, which may differ.
    return (b,) if a and b and a.entry._replace(notes=()) == b.entry._replace(notes=()) else line


def _parts_at(lines: Sequence[Line], parting: Parting) -> int | None:
    """The line of the call that the diff names, or with no such call, the first line that differs."""
    differing = [index for index, line in enumerate(lines) if len(line) == 2]
    for index in differing:
        for event, position in zip(lines[index], (parting.position_a, parting.position_b), strict=True):
            if event and event.row["position"] == position and event.row["type"] != "AttemptFailed":
                return index
    return differing[0] if differing else None


def _shown(event: Event, most: int | None) -> Json:
    read = event.entry
    # A program is given its command line, and then files.
    texts, files = (read.asked[:1], read.asked[1:]) if read.kind == "exec" else (read.asked, ())
    output = "\n".join(text for _, text in read.answered) if files else ""
    cost = [f"cost {dollars(event.row['cost'])}"] if event.row["has_a_cost"] else []
    shown = {
        "step": for_terminal(read.step),
        "kind": read.kind,
        "title": for_terminal(read.title),
        "tone": read.tone,
        "notes": [for_terminal(note) for note in (*read.notes, *cost)],
        "asked": [text_passage(*text, most) for text in texts] + [file_passage(*file, output, most) for file in files],
        "answered": [text_passage(*text, most) for text in read.answered],
        "parameters": cut(read.parameters, most),
    }
    placed = {} if event.column is None else {"column": event.column}
    return {name: value for name, value in shown.items() if value} | placed
