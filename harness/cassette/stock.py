"""Reads one of our cassettes in any JSON layout through vcrpy, and says what is wrong with one that will not load."""

import json
import re
from collections import defaultdict
from pathlib import Path

from pydantic_core import to_json
from vcr.serialize import deserialize, serialize
from vcr.serializers import jsonserializer

from harness.cassette import format as layout
from harness.cassette.reader import DAMAGE, WAY_OUT, ForeignCassette, describe, read_header
from harness.cassette.writer import file_chunks
from harness.errors import CassetteError


class _Unserialized:
    """A vcrpy serializer that stops at the dictionary."""

    @staticmethod
    def serialize(cassette: object) -> object:
        return cassette


def laid_out_by_line(path: Path) -> bytes:
    try:
        text = path.read_text(encoding="utf-8-sig")
        requests, responses, *rest = deserialize(text, jsonserializer)
    except json.JSONDecodeError as error:
        raise _not_json(path, error) from error
    except DAMAGE as error:
        raise ForeignCassette(f"{path} is not a vcrpy cassette in UTF-8 JSON: {describe(error)}. {WAY_OUT}") from error
    if not (rest and isinstance(rest[0], dict) and "harness" in rest[0]):
        raise ForeignCassette(f"{path} is another project's cassette. `harness import` puts its calls in the log.")
    interactions = serialize({"requests": requests, "responses": responses}, _Unserialized)["interactions"]
    place = "its metadata"
    try:
        header = read_header(path, rest[0]["harness"])
        cases = {(case["id"], case["repeat"]) for case in rest[0]["cases"]}
        by_case = defaultdict(list)
        for number, interaction in enumerate(interactions, 1):
            place = f"interaction {number}"
            if (key := layout.interaction_key(interaction)) not in cases:
                raise ValueError(f"its case {key[0]!r} is not among the cassette's cases")
            by_case[key].append(to_json(interaction))
    except DAMAGE as error:
        raise CassetteError(f"The cassette {path} is damaged in {place}: {describe(error)}. {WAY_OUT}") from error
    return b"".join(file_chunks(header, map(to_json, rest[0]["cases"]), map(layout.SEPARATOR.join, by_case.values())))


def _not_json(path: Path, error: json.JSONDecodeError) -> CassetteError:
    text = error.doc
    if conflict := re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        return CassetteError(
            f"The cassette {path} has a merge conflict at line {line}. "
            "Take either side whole, then run `harness record --reuse` to add what the other side changed."
        )
    if text.startswith("version https://git-lfs"):
        return CassetteError(f"The cassette {path} is a Git LFS pointer. Run `git lfs pull`.")
    if text.strip() and not text.lstrip().startswith("{"):
        return ForeignCassette(f"{path} is not a JSON cassette. `harness import` reads other projects' YAML cassettes.")
    rest = text[error.pos :].strip()
    truncated = "\n" not in rest and (error.msg.startswith("Unterminated") or not rest.endswith("}"))
    cause = "is truncated" if truncated else f"is damaged ({error.msg})"
    return CassetteError(f"The cassette {path} {cause} at line {error.lineno}. {WAY_OUT}")
