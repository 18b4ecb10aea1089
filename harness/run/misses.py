"""Says how a request that no recording holds differs from the nearest one that does."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from harness.encoding import as_text
from harness.run.renaming import Renaming, Splitter, joined, time_pattern, values_in
from harness.services.service import Call, Request

_CONTEXT = 40
_EXCERPT = 160
_CANDIDATES = 200
_ABSENT = "(absent)"
_WORD = re.compile(r"([\w-]+)")
_AROUND = 1000


class Difference(NamedTuple):
    field: str
    before: str
    after: str

    def size(self) -> int:
        start, end = self.shared()
        return len(self.before) + len(self.after) - 2 * (start + end)

    def excerpts(self) -> tuple[str, str]:
        """Each side around the change, on one line."""
        start, end = self.shared()
        return _excerpt(self.before, start, end), _excerpt(self.after, start, end)

    def shared(self) -> tuple[int, int]:
        """How many characters both sides begin with, and end with."""
        start = common_start(self.before, self.after)
        return start, common_start(self.before[start:][::-1], self.after[start:][::-1])


def differences(before: str, after: str) -> list[Difference]:
    """The fields in which two bodies differ, in their order."""
    try:
        found = list(_walk("", json.loads(before), json.loads(after)))
    except ValueError, RecursionError:
        found = []
    return found or ([Difference("body", before, after)] if before != after else [])


def explain_miss(step: str, request: Request, unused: Iterable[Call], renaming: Renaming, data: str) -> str:
    """data: what the case was given, as text."""
    calls = list(unused)
    if moved := next((call for call in calls if call.request.identity() == request.identity()), None):
        if moved.step == step and moved.request.origin not in (None, request.origin):
            return f"The same request was recorded for another {'function' if request.kind == 'call' else 'host'}."
        return f"The same request was recorded at step {moved.step or '(none)'}, occurrence {moved.occurrence + 1}."
    alike = [call for call in calls if (call.request.kind, call.request.service) == (request.kind, request.service)]
    alike = [call for call in alike if call.step == step] or alike
    if not alike:
        return f"The recording has no further {request.kind} call to {request.service} in this case."
    compared = [
        (request_differences(call.request, _as_far_as_renamed(call, request, renaming)), call)
        for call in islice(alike, _CANDIDATES)
    ]
    if len(compared) > 1:
        compared.sort(key=lambda pair: sum(difference.size() for difference in pair[0]))
    found, nearest = compared[0]
    where = "" if nearest.step == step else f", at step {nearest.step or '(none)'},"
    lines = [f"The nearest{where} differs at {', '.join(difference.field for difference in found[:5])}:"]
    for difference in found[:2]:
        before, after = difference.excerpts()
        lines += [f"  - {before}", f"  + {after}"]
    patterns = [suggested_pattern(each.before, each.after, data) for each in found if each.field != "seed"]
    if patterns and all(patterns):
        lines.append(f'If that differs in every run, give the Suite volatile=[r"{patterns[0]}"],')
        lines.append(f"or pass --volatile '{patterns[0]}'.")
    return "\n".join(lines)


def _as_far_as_renamed(call: Call, request: Request, renaming: Renaming) -> Request:
    """With the recorded value wherever one could be renamed, so that only the real changes show."""

    if not (call.fresh or renaming.patterns or renaming.pairs):
        return request

    def renamed(recorded: str, text: str) -> str:
        pieces = renaming.splitter.split(text)
        olds = values_in(Splitter(renaming.patterns).split(recorded))
        if len(olds) != len(values_in(pieces)):
            return text
        pairs = zip(olds, values_in(pieces), strict=True)
        shown = (
            old if old.format() == new.format() and renaming.allows((old, new), call.fresh or (), set()) else new
            for old, new in pairs
        )
        return joined(pieces, lambda _: next(shown).text)

    target, body = renamed(call.request.target, request.target), renamed(call.request.body, request.body)
    return Request(request.kind, request.service, target, body)


def common_start(one: str, other: str) -> int:
    # By halving, since a loop over the characters of a long prompt is what a large miss would spend its time on.
    return bisect_left(range(1, min(len(one), len(other)) + 1), True, key=lambda size: one[:size] != other[:size])


def request_differences(before: Request, after: Request) -> list[Difference]:
    target = [Difference("path", before.target, after.target)] if before.target != after.target else []
    return target + differences(before.body, after.body)


def _walk(field: str, before: Any, after: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        if before.keys() == after.keys() and list(before) != list(after):
            yield Difference(f"{field or 'body'} (order of keys)", ", ".join(before), ", ".join(after))
        for key in before | after:
            yield from _walk(f"{field}.{key}" if field else key, before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list):
        for index in range(max(len(before), len(after))):
            left, right = (side[index] if index < len(side) else _ABSENT for side in (before, after))
            yield from _walk(f"{field}[{index}]", left, right)
    elif type(before) is not type(after) and _ABSENT not in (before, after):
        yield Difference(field or "body", json.dumps(before), json.dumps(after))
    elif as_text(before) != as_text(after):
        yield Difference(field or "body", as_text(before), as_text(after))


def _excerpt(text: str, shared_start: int, shared_end: int) -> str:
    start = max(0, shared_start - _CONTEXT)
    end = min(len(text) - shared_end + _CONTEXT, start + _EXCERPT)
    shown = text[start:end].replace("\n", "\\n").replace("\t", "\\t").replace("\r", "\\r")
    return f"{'...' if start else ''}{shown}{'...' if end < len(text) else ''}"


def _around_the_change(before: str, after: str) -> tuple[str, str]:
    """Splitting all of a long prompt into words would take most of a diverged replay."""
    start, end = (max(0, shared - _AROUND) for shared in Difference("", before, after).shared())
    return before[start : len(before) - end], after[start : len(after) - end]


def suggested_pattern(before: str, after: str, data: str) -> str | None:
    """For two texts that differ only in what look like random ids, a pattern that finds the first of them."""
    ours, theirs = (_WORD.split(text) for text in _around_the_change(before, after))
    changed = [(index, old, new) for index, (old, new) in enumerate(zip(ours, theirs, strict=False)) if old != new]
    if not changed or len(ours) != len(theirs):
        return None
    for _, old, new in changed:
        is_id = all(len(word) >= 6 and re.search(r"\d", word) for word in (old, new))
        if not is_id or new in data or time_pattern().match(new):
            return None
    index, old, new = changed[0]
    shared = re.match(r"([A-Za-z]+[_-])*", old[: common_start(old, new)])
    prefix = shared[0] if shared else ""
    tails = old[len(prefix) :], new[len(prefix) :]
    letters = next(each for each in (r"\d", "[0-9a-f]", r"[\w-]") if re.fullmatch(f"{each}*", "".join(tails)))
    tail = f"{letters}{{{len(tails[0])}}}" if len(tails[0]) == len(tails[1]) else f"{letters}+"
    lead = None if prefix else re.search(r"[A-Za-z]+[ :=#/]+$", "".join(ours[:index]))
    return f"{lead[0]}({tail})" if lead else rf"{prefix}{tail}" if prefix else rf"\b{tail}\b"
