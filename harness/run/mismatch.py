"""Makes plain how two texts differ: long ones are cut near the difference, and an invisible one is put in words."""

import re
import unicodedata

from harness.run.misses import common_start

# Cyrillic and Greek letters, quotation marks and dashes, and what each passes for.
_LOOKALIKES = str.maketrans(
    "аеорсухіАВЕКМНОРСТХοΑΒΕΗΙΚΜΝΟΡΤΧ‘’ʼ“”‐–−",  # noqa: RUF001
    "aeopcyxiABEKMHOPCTXoABEHIKMNOPTX'''\"\"---",
)
# Control and formatting characters, fillers and variation selectors.
_UNSEEN = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef]"
)


def near_their_difference(before: str, after: str, width: int) -> tuple[str, str]:
    """Drops a shared beginning that would fill `width`."""
    if (
        before == after
        or max(len(before), len(after)) <= width
        or (shared := common_start(before, after)) <= width // 2
    ):
        return before, after
    return f"…{before[shared - width // 4 :]}", f"…{after[shared - width // 4 :]}"


def invisible_difference(expected: str | None, actual: str | None) -> str:
    """A sentence if the two differ and look the same, and otherwise nothing."""
    if expected is None or actual is None or expected == actual or _as_seen(expected) != _as_seen(actual):
        return ""
    if unicodedata.normalize("NFC", expected) == unicodedata.normalize("NFC", actual):
        return (
            f"They look alike, but expected is in Unicode form {_form(expected)} and actual in {_form(actual)}: "
            "compare them after unicodedata.normalize."
        )
    at = common_start(expected, actual)
    return f"They look alike, but at character {at + 1}, expected {_held(expected, at)} and actual {_held(actual, at)}."


def _as_seen(text: str) -> list[str]:
    if text.isascii() and text.isprintable():
        return text.split()
    return _UNSEEN.sub("", unicodedata.normalize("NFKC", text)).translate(_LOOKALIKES).split()


def _form(text: str) -> str:
    if unicodedata.is_normalized("NFC", text):
        return "NFC"
    return "NFD" if unicodedata.is_normalized("NFD", text) else "neither NFC nor NFD"


def _held(text: str, at: int) -> str:
    if at == len(text):
        return "ends"
    name = unicodedata.name(text[at], None)
    return f"has U+{ord(text[at]):04X} {name}" if name else f"has {text[at]!a}"
