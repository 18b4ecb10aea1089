"""Each case's transcript, with a pair's events lined up."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby, zip_longest
from operator import itemgetter

from harness.encoding import dumps
from harness.render.text import for_terminal
from harness.render.transcript import Passage, Row, entry
from harness.report.matrix import Case, Parting
from harness.report.source import Json, Source, query

Line = Sequence[Row | None]
"""An event of each run."""


def read_timelines(source: Source, cases: list[Case]) -> Iterator[str]:
    """A JSON text for each of the first cases, for as long as the limits allow."""
    limits = source.limits
    if limits.events is not None:
        before = accumulate((sum(ending.events for ending in case.endings.values()) for case in cases), initial=0)
        cases = [case for case, events in zip(cases, before, strict=False) if events < limits.events]
    wanted = {"runs": source.runs, "cases": dumps([case.id for case in cases]), "most": limits.case_events}
    characters = 0
    by_case = groupby(source.log.stream(query("timelines"), wanted), key=itemgetter("case_id"))
    for case, (_, rows) in zip(cases, by_case, strict=True):
        repeats = groupby(rows, key=itemgetter("repeat"))
        text = dumps([_sample(source, repeat, list(events), case.partings.get(repeat)) for repeat, events in repeats])
        yield text
        characters += len(text)
        if limits.characters is not None and characters > limits.characters:
            return


def _sample(source: Source, repeat: int, events: list[Row], parting: Parting | None) -> Json:
    sides = [[row for row in events if row["run_id"] == run] for run in source.runs]
    lines: list[Line] = list(_lined_up(*sides)) if source.is_pair else [(row,) for row in events]
    shown = [[row and _event(row, source.limits.passage_characters) for row in line] for line in lines]
    sample = {
        "repeat": repeat,
        "statuses": [side[-1]["status"] if side and side[-1]["type"] == "CaseFinished" else None for side in sides],
        "left_out": max(side[0]["events"] - len(side) for side in sides if side),
        "lines": shown,
    }
    if not source.is_pair:
        return sample
    same = [_same(*line) for line in lines]
    # What both runs did alike is stored once.
    sample["lines"] = [line[1:] if alike else line for line, alike in zip(shown, same, strict=True)]
    if parting:
        sample |= {"cause": for_terminal(parting.cause), "parts_at": _parts_at(lines, same, parting)}
    return sample


def _lined_up(a: list[Row], b: list[Row]) -> Iterator[Line]:
    keys = [[(row["type"], row["step"], row["name"], str(row["dimensions"])) for row in side] for side in (a, b)]
    for _, a_start, a_end, b_start, b_end in SequenceMatcher(None, keys[0], keys[1]).get_opcodes():
        yield from zip_longest(a[a_start:a_end], b[b_start:b_end])


def _same(a: Row | None, b: Row | None) -> bool:
    """Whether they differ at most in timing, token counts and where the answer came from."""
    return a is not None and b is not None and entry(a)._replace(notes=()) == entry(b)._replace(notes=())


def _parts_at(lines: list[Line], same: list[bool], parting: Parting) -> int | None:
    """The line of the call that the diff names, or with no such call, the first line that differs."""
    for index, line in enumerate(lines):
        for row, position in zip(line, (parting.position_a, parting.position_b), strict=True):
            if row and row["position"] == position and row["type"] != "AttemptFailed":
                return index
    return same.index(False) if False in same else None


def _event(row: Row, most: int | None) -> Json:
    read = entry(row)
    event = {
        "step": for_terminal(read.step),
        "kind": read.kind,
        "title": for_terminal(read.title),
        "tone": read.tone,
        "notes": [for_terminal(note) for note in read.notes],
        "asked": [_passage(passage, most) for passage in read.asked],
        "answered": [_passage(passage, most) for passage in read.answered],
        "parameters": _cut(read.parameters, most),
    }
    if row["type"] == "VerdictRecorded":
        event["verdict"] = {"name": row["name"], **(row["dimensions"] or {})}
    return {name: value for name, value in event.items() if value}


def _passage(passage: Passage, most: int | None) -> list[str]:
    label, text = passage
    return [for_terminal(label), _cut(text, most)]


def _cut(text: str, most: int | None) -> str:
    if most is not None and len(text) > most:
        left_out = f"\n[{len(text) - most:,} characters are left out here; --all keeps them.]\n"
        text = text[: most // 2] + left_out + text[-most // 2 :]
    return for_terminal(text)
