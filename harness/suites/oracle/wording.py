"""What code can tell from an utterance's words alone: a phrase in it, a number in it, a leaked answer."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import lru_cache

# Korean attaches particles to its words, and Chinese, Japanese and Thai have no spaces: each character is a word.
_UNSPACED = "\uac00-\ud7a3\u3040-\u30ff\u4e00-\u9fff\u0e00-\u0e7f"
_NUMBER = r"\d+(?:[.,]\d+)*"
_WORD = re.compile(rf"{_NUMBER}|[^\W\d_{_UNSPACED}]+|[{_UNSPACED}]")
_NUMBERS = re.compile(_NUMBER)
_SENTENCE_END = re.compile(r"(?<=[.!?\n])(?!\d)|(?<=。)")
_OPENS_A_QUESTION = re.compile(r"\W*(do|does|did|is|are|am|can|could|will|would|should|what if)\b")
_MONEY = re.compile(
    rf"(?:[$€£¥₩₹]|\b(?:usd|eur|gbp|krw|jpy)) ?{_NUMBER}"
    rf"|(?<![\d.,]){_NUMBER} ?(?:k|m|thousand|million|[십백천만억万千]+)? ?"
    r"(?:[$€£¥₩₹원円元]|(?:usd|eur|gbp|krw|jpy|won(?!['\u2019]t)|yen|euros?|dollars?|bucks)\b)"
)


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(4096)
def words(text: str) -> str:
    """Its words between spaces, so that `in` finds whole words whatever their letter case and punctuation."""
    return f" {' '.join(_WORD.findall(folded(text)))} "


def holds(text: str, phrase: str) -> bool:
    return not words(phrase).isspace() and words(phrase) in words(text)


def without(text: str, phrases: Collection[str]) -> str:
    """The text with each of these phrases cut out, wherever it stands."""
    text = unicodedata.normalize("NFKC", text)
    for phrase in filter(None, (words(phrase).split() for phrase in phrases)):
        found = list(_WORD.finditer(text))
        said = [word[0].casefold() for word in found]
        for at in reversed(range(len(said))):
            if said[at : at + len(phrase)] == phrase:
                text = text[: found[at].start()] + text[found[at + len(phrase) - 1].end() :]
                del said[at:]
    return " ".join(text.split())


def only_asks(text: str, phrase: str) -> bool:
    """Whether the phrase stands only in questions. In "got a dashcam, price?" the question is the last clause."""
    if "?" not in (text := folded(text)):
        return False
    stated = []
    for sentence in _SENTENCE_END.split(text):
        if not sentence.endswith("?"):
            stated.append(sentence)
        elif not _OPENS_A_QUESTION.match(sentence):
            stated.append(" ".join(re.split("[,;、]", sentence)[:-1]))
    return not holds(" ".join(stated), phrase)


def numbers(text: str) -> list[Decimal]:
    """Where a comma or a point could be read in two ways, both."""
    found: list[Decimal] = []
    for digits in _NUMBERS.findall(words(text)):
        found += [Decimal(digits)] if digits.isdecimal() else _readings(digits)
    return found


def _readings(digits: str) -> Iterator[Decimal]:
    for group, point in (",.", ".,"):
        if re.fullmatch(rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}]\d+)?", digits):
            yield Decimal(digits.replace(group, "").replace(point, "."))


def amount_of_money(text: str, apart_from: set[Decimal]) -> str | None:
    amounts = (found for found in _MONEY.finditer(folded(text)) if apart_from.isdisjoint(numbers(found[0])))
    return next((found[0] for found in amounts), None)
