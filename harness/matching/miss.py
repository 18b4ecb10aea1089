"""Says how a request differs from the nearest recorded one."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from harness.calls import Call, Request
from harness.encoding import as_text

_CONTEXT = 40
_EXCERPT = 160
_CANDIDATES = 200
_ABSENT = "(absent)"


class Difference(NamedTuple):
    field: str
    before: str
    after: str

    def size(self) -> int:
        start, end = self._shared()
        return len(self.before) + len(self.after) - 2 * (start + end)

    def excerpts(self) -> tuple[str, str]:
        """Each side around the change, on one line."""
        start, end = self._shared()
        return _excerpt(self.before, start, end), _excerpt(self.after, start, end)

    def _shared(self) -> tuple[int, int]:
        start = _common_start(self.before, self.after)
        return start, _common_start(self.before[start:][::-1], self.after[start:][::-1])


def differences(before: str, after: str) -> list[Difference]:
    """The fields in which two bodies differ, in their order."""
    try:
        found = list(_walk("", json.loads(before), json.loads(after)))
    except (ValueError, RecursionError):
        found = []
    return found or ([Difference("body", before, after)] if before != after else [])


def explain_miss(step: str, request: Request, unused: Iterable[Call]) -> str:
    calls = list(unused)
    if moved := next((call for call in calls if call.request == request), None):
        return f"The same request was recorded at step {moved.step or '(none)'}, occurrence {moved.occurrence + 1}."
    alike = [call for call in calls if call.request[:2] == request[:2]]
    alike = [call for call in alike if call.step == step] or alike
    if not alike:
        return f"The recording has no further {request.kind} call to {request.service} in this case."
    compared = [(_request_differences(call.request, request), call) for call in islice(alike, _CANDIDATES)]
    found, nearest = min(compared, key=lambda pair: sum(difference.size() for difference in pair[0]))
    where = "" if nearest.step == step else f", at step {nearest.step or '(none)'},"
    lines = [f"The nearest{where} differs at {', '.join(difference.field for difference in found[:5])}:"]
    for difference in found[:2]:
        before, after = difference.excerpts()
        lines += [f"  - {before}", f"  + {after}"]
    return "\n".join(lines)


def _common_start(one: str, other: str) -> int:
    # By halving, since a loop over the characters of a long prompt is what a large miss would spend its time on.
    return bisect_left(range(1, min(len(one), len(other)) + 1), True, key=lambda size: one[:size] != other[:size])


def _request_differences(before: Request, after: Request) -> list[Difference]:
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
    return f"{'...' * (start > 0)}{shown}{'...' * (end < len(text))}"
