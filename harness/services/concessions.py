"""Gives up a field that the harness added by itself, once a server has refused it.

That is no part of a call's identity, so a cassette matches whatever a server turns out to need.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from harness.encoding import Json
from harness.services.protocols.openai_chat import EFFORTS

_ADDED_BY_US = re.compile(
    r"\b(temperature|seed|stream_options|chat_template_kwargs|max_tokens|reasoning_effort|reasoning(?=\.effort))\b"
)
_NOT_TAKEN = re.compile(r"unsupported|unknown|unrecognized|deprecated|not (support|permitted|allowed)", re.IGNORECASE)


class Concession(NamedTuple):
    """Gives up a field that the harness added."""

    field: str
    effort: str | None = None
    """The least reasoning that the model takes, if it takes any."""

    def instead_of(self, value: object) -> Json:
        if self.field == "max_tokens":
            return {"max_completion_tokens": value}
        if self.effort is None:
            return {}
        return {self.field: {"effort": self.effort} if self.field == "reasoning" else self.effort}


def concession_for(complaint: str, body: Json, theirs: Collection[str]) -> Concession | None:
    """What might get a refused body taken. None for a value that is out of range, or a field of the caller's."""
    if body.get("encoding_format") == "base64" and "encoding_format" not in theirs:
        return Concession("encoding_format") if re.search("encoding|base64", complaint, re.IGNORECASE) else None
    named = (field for field in _ADDED_BY_US.findall(complaint) if field in body)
    field = next(named, None)
    if field is None or field in theirs or not _NOT_TAKEN.search(complaint):
        return None
    if field == "max_tokens" and "max_completion_tokens" not in complaint:
        return None  # A reply with no cap can run for ever.
    sent = body[field].get("effort") if field == "reasoning" else body[field]
    higher = EFFORTS[EFFORTS.index(sent) + 1 :] if sent in EFFORTS else ()
    return Concession(field, next((effort for effort in higher if re.search(rf"\b{effort}\b", complaint)), None))


def conceded(body: Json, concessions: Mapping[str, Concession], theirs: Collection[str]) -> Json:
    given_up = {field: concessions[field] for field in concessions if field in body and field not in theirs}
    kept = {field: value for field, value in body.items() if field not in given_up}
    for field, concession in given_up.items():
        kept |= concession.instead_of(body[field])
    return kept
