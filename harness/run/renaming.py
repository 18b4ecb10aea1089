"""Two requests match if they are equal once the values that differ in every run are renamed.

An id is renamed one to one through its case. A time need only read "now" on both sides: two readings of a clock may
be equal in one run, and a second apart in the next.
"""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Literal, NamedTuple

from harness.encoding import text_hash
from harness.project import is_users_file
from harness.run import times
from harness.services.protocols import STORED_AS
from harness.services.service import Request

Kind = Literal["time", "uuid", "volatile"]

_RANDOM_UUID = r"(?<![0-9a-f])[0-9a-f]{8}(-?)[0-9a-f]{4}\1[47][0-9a-f]{3}\1[89ab][0-9a-f]{3}\1[0-9a-f]{12}(?![0-9a-f])"
_UUID = re.compile(_RANDOM_UUID, re.IGNORECASE)
SEED = re.compile(r'"seed":\d+')
MAY_HOLD_A_VALUE = re.compile(
    r"""[0-9](?:
        (?<!\d\d) (?<!"seed":\d) (?: (?<=1)9\d\d | (?<=2)[01]\d\d | \d{9} ) (?! (?<=":\d{4}) [,}] )
        | (?: : | %3A ) \d\d | 시 | \\{1,16}uc2dc
        | (?<=[47]) (?i: [0-9a-f]{3} -? [89ab][0-9a-f]{3} -? [0-9a-f]{12} )
    )""",
    re.VERBOSE,
)
"""A year, an epoch, a time of day or a UUID. It is quick, and spares most requests the search for a value."""
_BETWEEN_MESSAGES = '},{"'
_ENCODED_FILE = re.compile(r"(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{1000,})")
"""It holds no value, and searching it for one would take a second for each image."""
_SHORT = 16_384
_END_OF_A_LINE = re.compile(r'\\n|(?<=[^\\]")[,}\]]')
_QUOTABLE = re.compile(r'[^"\\]{6,}')
"""A shorter value would be found in places that have nothing to do with it."""


@functools.cache
def time_pattern() -> re.Pattern[str]:
    return re.compile(times.SPELLING)


class Value(NamedTuple):
    kind: Kind
    text: str

    def format(self) -> str:
        if self.kind == "time":
            return times.format_of(self.text)
        return str(len(self.text)) if self.kind == "uuid" else ""


Pieces = list[str | Value]
"""A text, with each value that might be renamed set apart."""
Pair = tuple[Value, Value]
"""A recorded value, and the one in its place."""


def values_in(pieces: Pieces) -> list[Value]:
    return [piece for piece in pieces if isinstance(piece, Value)]


def outline(pieces: Pieces) -> str:
    """What two texts must share, before their values are compared."""
    return "".join([piece if isinstance(piece, str) else _placeholder(piece) for piece in pieces])


@functools.lru_cache(maxsize=4096)
def _placeholder(value: Value) -> str:
    return f"\0{value.kind} {value.format()}\0"


def joined(pieces: Pieces, rename: Callable[[Value], str]) -> str:
    return "".join(piece if isinstance(piece, str) else rename(piece) for piece in pieces)


class Splitter:
    """Finds the values of one side, recorded or new."""

    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        self._patterns = patterns
        self._named: set[str] = set()
        """What the patterns have found. A model may quote it without the words that a pattern goes by."""

    def expect(self, value: Value) -> None:
        if value.kind == "volatile" and _QUOTABLE.fullmatch(value.text):
            self._named.add(value.text)

    def split(self, text: str) -> Pieces:
        pieces: Pieces = [text]
        for pattern in self._patterns:
            pieces = _set_apart(pieces, "volatile", functools.partial(_spans_within_lines, pattern))
        for value in values_in(pieces):
            self.expect(value)
        rest = self._named and "\0".join(piece for piece in pieces if isinstance(piece, str))
        if quoted := sorted((named for named in self._named if named in rest), key=len, reverse=True):
            bare = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=\\n))(?:{'|'.join(map(re.escape, quoted))})(?![A-Za-z0-9])")
            pieces = _set_apart(pieces, "volatile", functools.partial(_spans, bare))
        found: Pieces = []
        for piece in pieces:
            found += _times_and_uuids(piece) if isinstance(piece, str) else [piece]
        return found


def _times_and_uuids(text: str) -> Pieces:
    """A message at a time, since each turn of a conversation repeats all that came before it."""
    pieces: Pieces = []
    for message in text.split(_BETWEEN_MESSAGES):
        pieces += (_in_a_short_text if len(message) < _SHORT else _in_a_text)(message)
        pieces.append(_BETWEEN_MESSAGES)
    return pieces[:-1]


def _in_a_text(text: str) -> Pieces:
    if not MAY_HOLD_A_VALUE.search(text):
        return [text]
    pieces: Pieces = []
    for plain, encoded in zip_longest((parts := _ENCODED_FILE.split(text))[::2], parts[1::2]):
        uuids = _set_apart([plain], "uuid", functools.partial(_spans, _UUID))
        pieces += _set_apart(uuids, "time", functools.partial(_spans, time_pattern()))
        pieces += [encoded] if encoded else []
    return pieces


_in_a_short_text = functools.lru_cache(maxsize=2048)(_in_a_text)


def _spans(pattern: re.Pattern[str], text: str) -> Iterable[tuple[int, int]]:
    return (found.span() for found in pattern.finditer(text))


def _spans_within_lines(pattern: re.Pattern[str], text: str) -> Iterable[tuple[int, int]]:
    """JSON is all on one line, where `.*` would take the rest of a request and match it loosely."""
    lines = _END_OF_A_LINE.sub(lambda end: "\n" * len(end[0]), text)
    return (found.span(1 if pattern.groups else 0) for found in pattern.finditer(lines))


def _set_apart(pieces: Pieces, kind: Kind, spans: Callable[[str], Iterable[tuple[int, int]]]) -> Pieces:
    found: Pieces = []
    for piece in pieces:
        if isinstance(piece, Value):
            found.append(piece)
            continue
        done = 0
        for start, end in spans(piece):
            if done <= start < end:
                found += [piece[done:start], Value(kind, piece[start:end])]
                done = end
        found.append(piece[done:])
    return found


def text_of(target: str, body: str) -> str:
    """Without the seed, which can look like a time."""
    return f"{target}\n{SEED.sub('', body)}"


def uuids_in(text: str) -> set[str]:
    """Each in one spelling."""
    return {_spelt_plainly(value.text) for value in values_in(_times_and_uuids(text)) if value.kind == "uuid"}


def _spelt_plainly(uuid: str) -> str:
    return uuid.lower().replace("-", "")


class Renaming:
    """What one case has met, and which of its values stand for which recorded ones."""

    def __init__(self, patterns: Sequence[re.Pattern[str]], is_known: Callable[[str], bool]) -> None:
        """is_known: whether a UUID was written down, or came in an answer."""
        self.patterns = patterns
        self.splitter = Splitter(patterns)
        self.pairs: dict[Pair, None] = {}
        """Those that differ."""
        self._is_known = is_known
        self._is_fresh: dict[Value, bool] = {}
        self._new: dict[Value, Value] = {}
        self._recorded: dict[Value, Value] = {}
        self._kept_times: set[Value] = set()
        self._for_several: set[Value] = set()
        self._in_answers = Splitter(patterns)

    def fresh(self, request: Request) -> list[str]:
        """The times in it that read "now", and the UUIDs that the program has just drawn."""
        text = text_of(request.target, request.body)
        values = dict.fromkeys(value for value in values_in(self.splitter.split(text)) if value.kind != "volatile")
        for value in values:
            if value.kind == "time" and not self._is_fresh.get(value):
                self._is_fresh[value] = times.reads_now(value.text, text)
            elif value not in self._is_fresh:
                is_for_a_model = (request.kind, request.target) in STORED_AS
                self._is_fresh[value] = is_for_a_model and not self._is_known(_spelt_plainly(value.text))
        return [value.text for value in values if self._is_fresh[value]]

    def allows(self, pair: Pair, was_fresh: Sequence[str], recorded_uuids: set[str]) -> bool:
        old, new = pair
        if pair in self.pairs:
            return True
        is_fresh = old.text in was_fresh and self._is_fresh.get(new, False)
        if old.kind == "time":
            return old == new or is_fresh
        if self._new.get(old, new) != new or self._recorded.get(new, old) != old:
            return False
        # One that the recording holds too cannot have been drawn just now.
        return old == new or old.kind == "volatile" or (is_fresh and _spelt_plainly(new.text) not in recorded_uuids)

    def adopt(self, pairs: Sequence[Pair], was_fresh: Sequence[str], recorded_uuids: set[str]) -> bool:
        """All of them, or none."""
        distinct = dict.fromkeys(pairs)
        ids = [pair for pair in distinct if pair[0].kind != "time"]
        is_one_to_one = len(ids) == len({old for old, _ in ids}) == len({new for _, new in ids})
        if not (is_one_to_one and all(self.allows(pair, was_fresh, recorded_uuids) for pair in distinct)):
            return False
        for old, new in distinct:
            if old == new and old.kind == "time":
                self._kept_times.add(old)
                continue
            if self._recorded.get(new, old) != old:
                self._for_several.add(new)
            self._new[old], self._recorded[new] = new, old
            if old != new:
                self.pairs[old, new] = None
                self._in_answers.expect(old)
        return True

    def renamed(self, answer: str) -> str:
        """A recorded answer, quoting this run's values. A date that also stands for itself is left."""

        def new_text(old: Value) -> str:
            new = old if old in self._kept_times else self._new.get(old, old)
            return old.text if old.kind == "volatile" and not _is_safe_in_json(old, new) else new.text

        return joined(self._in_answers.split(answer), new_text)

    def blanked(self, request: Request, fresh: Sequence[str]) -> str:
        """A hash of what does not differ from run to run."""
        pieces = self.splitter.split(text_of(request.target, request.body))
        kept = joined(pieces, lambda value: "" if value.kind == "volatile" or value.text in fresh else value.text)
        return text_hash(request.kind, request.service, kept)

    def as_recorded(self, text: str, *, ids_only: bool = False, like: list[str] | None = None) -> str:
        """With the recorded values in place of this run's.

        like: recorded texts. A time may stand for several; then the first text that fits settles it, and is used up.
        """
        pieces, like = self.splitter.split(text), like or []
        candidates = like if self._for_several.intersection(pieces) else ()
        fitting = next((candidate for candidate in candidates if self._fits(candidate, pieces)), None)

        def old_text(new: Value) -> str:
            if ids_only and new.kind == "time":
                return new.text
            # An escape in a plain text was escaped once more in the request.
            in_json = self._recorded.get(new._replace(text=new.text.replace("\\", "\\\\")))
            return in_json.text.replace("\\\\", "\\") if in_json else self._recorded.get(new, new).text

        recorded = fitting or joined(pieces, old_text)
        if recorded != text and recorded in like:
            like.remove(recorded)
        return recorded

    def _fits(self, recorded: str, pieces: Pieces) -> bool:
        theirs = self._in_answers.split(recorded)
        pairs = zip(values_in(theirs), values_in(pieces), strict=True)
        return outline(theirs) == outline(pieces) and all(old == new or (old, new) in self.pairs for old, new in pairs)


def _is_safe_in_json(*values: Value) -> bool:
    return not any(sign in value.text for value in values for sign in '"\\')


@functools.lru_cache(maxsize=1)
def written_uuids(run_id: str, *folders: Path) -> set[str]:
    """Those in the project's loaded code and prompts, the command line and the environment. It is read once a run."""
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    files = [Path(file) for file in loaded if isinstance(file, str) and is_users_file(file)]
    found = uuids_in(" ".join([*sys.argv, *os.environ.values()]))
    for file in [*files, *(prompt for folder in folders for prompt in folder.glob("prompts/**/*"))]:
        with contextlib.suppress(OSError):
            found |= uuids_in(file.read_text(encoding="latin-1"))
    return found
