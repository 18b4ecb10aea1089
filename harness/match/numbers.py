"""The number that an answer gives. Where a reader could doubt which that is, there is none."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from numbers import Real

from harness.match.text import (
    NEGATION,
    SENTENCE_END,
    check_not_retracted,
    first_sentence,
    sentence_before,
    stated_answers,
    text_of,
    without_markup,
)
from harness.matcher import Matcher, Unreadable

Number = float | Decimal | Fraction

_FLOAT_ERROR = Fraction(1, 10**14)
_SENTENCE_CHARACTERS = 1000
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_WORDS = {word: number for number, word in enumerate(_SMALL.split())}
_LONE_WORD = re.compile(rf"(^|answer(?: is|:) )({'|'.join(_WORDS)})\.?$", re.IGNORECASE)
_GIVEN = "§"
"""Stands for a number that the question gave."""
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMBER = re.compile(
    r"(?<![a-z\d.,_\u2212\u2013-])(?P<minus>[$€£₩]?[\u2212\u2013-]|negative |minus |영하 |마이너스 )?(?:[$€£₩] ?)?\+?"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3}){1,30}|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100})"
    r"(?:/(?P<below>[1-9]\d{0,99})|(?:e| ?[x\u00d7*] ?10\^\{?)(?P<exponent>[+-]?\d{1,3})\}?"
    rf"| (?P<scale>{'|'.join(_SCALES)})\b)?",
    re.IGNORECASE,
)
_IN_WORDS = "|".join([*_WORDS, *_SCALES, r"(?:thir|for|fif|six|seven|eigh|nine)ty|hundred|dozen|half|third|quarter"])
_NUMERIC = re.compile(rf"[\d²³¼-¾\u2070-\u2079\u2150-\u215e]|\b(?:{_IN_WORDS})(?:s|ths?)?\b", re.IGNORECASE)
_ARITHMETIC = re.compile(
    r"[+*^\u00d7÷√π\\]|\b(?:squared|cubed|root|sqrt|log|pi|factorial|twice|plus|minus|divided|multiplied)\b"
    rf"|(?:[/:x-]|times) ?{_GIVEN}|{_GIVEN} ?(?:[/:x-]|times)",
    re.IGNORECASE,
)
_ALTERS_WHAT_FOLLOWS = re.compile(r"(?i)(?:[/\u2212\u2013-]|\b(?:step|error|question|problem))[\s(]{0,3}$")
_ALTERS_WHAT_PRECEDES = re.compile(
    r"(?:[a-zA-Z]|bn|mn|pi)\b| (?:[kKMB]|bn|lakh|crore)\b| ?[십백천만억조百千万億亿]"
    r"| [/\u2212-] [a-z]\b|/[nxy]\b|\.[a-z]"
)
_AREA = re.compile(r"(?<![a-z])([ckm]?m|ft|in)(?:[²³]|\^\{?[23]\}?)")
_HEDGE = re.compile(
    rf"{NEGATION}|[?<>≠≤≥±]|\b(?:or|if|unless|than|between|maybe|wrong|incorrect|at least|at most|up to)\b"
    r"|\b(?:over|under|above|below) \W?\d|또는|이상|이하|미만|초과",
    re.IGNORECASE,
)
_REASON = re.compile(r"\b(?:because|since)\b| \([^()]*\)[.!]?$", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[,;] | (?:and|but|while) ")
_EQUALS = re.compile(r"(?:[=≈]|\b(?:is|equals|equal to)) ?(?=[$€£₩\u2212.-]{0,2}\d)")
_CONCLUSION = re.compile(r"(?:so|therefore|thus|hence|in total|(?:final )?answer|따라서|그러므로)\b", re.IGNORECASE)


class Near(Matcher):
    """A number, or text that gives one, within `abs` of `value` or within the share `rel` of it.

    question: what was asked. An answer may then repeat its numbers beside the result.
    """

    def __init__(self, value: Number | str, *, abs: Number = 0, rel: Number = 0, question: str = "") -> None:
        if not (0 <= abs < math.inf and 0 <= rel < math.inf):
            raise ValueError("a tolerance is a finite number, and not negative")
        try:
            self._value = number_in(value)
        except Unreadable as why:
            raise ValueError(f"Near cannot read a number in {value!r:.80}: {why}") from None
        self._is_float = isinstance(value, float)
        self._tolerance = max(number_in(abs), number_in(rel) * max(self._value, -self._value))
        self._question = question

    def problem(self, actual: object) -> str | None:
        number = number_in(actual, self._question)
        distance = abs(number - self._value)
        slack = _FLOAT_ERROR * abs(self._value) if self._is_float or isinstance(actual, float) else 0
        if distance <= self._tolerance + slack:
            return None
        return f"It gives {_shown(number)}, which is {_shown(distance)} from {_shown(self._value)}."

    def __repr__(self) -> str:
        tolerance = f" ± {_shown(self._tolerance)}" if self._tolerance else ""
        return f"Near({_shown(self._value)}{tolerance})"


def number_in(answer: object, question: str = "") -> Fraction:
    """Raises Unreadable."""
    if isinstance(answer, Real | Decimal) and not isinstance(answer, bool):
        try:
            return Fraction(str(answer))
        except ValueError:
            raise Unreadable(f"{answer} is not a finite number.") from None
    # As GSM8K ends its answers.
    text = re.sub(r"(?:^|\s)#### ?(?=\S+$)", "\nFinal answer: ", without_markup(text_of(answer)))
    if re.search(r"(?m)^2[.)] ", text):
        text = re.sub(r"(?m)^\d+[.)] ", "", text)  # The steps of a list.
    # In a longer sentence, "one" is as likely a pronoun.
    text = _LONE_WORD.sub(lambda word: f"{word[1]}{_WORDS[word[2].lower()]}", text)
    try:
        numbers = set(_as_stated(text) or _as_concluded(text))
    except Unreadable:
        if not question or stated_answers(text):
            raise
        given = set(map(_value_of, _NUMBER.finditer(question)))
        numbers = set(_as_concluded(_NUMBER.sub(lambda n: _GIVEN if _value_of(n) in given else n[0], text)))
    if len(numbers) > 1:
        raise Unreadable(f"it gives several answers: {', '.join(map(_shown, sorted(numbers)[:5]))}.")
    return numbers.pop()


def _as_stated(text: str) -> list[Fraction]:
    numbers, end = [], 0
    for found in stated_answers(text):
        before = sentence_before(text, found.start(), _SENTENCE_CHARACTERS)
        said = first_sentence(text[found.end() : found.end() + _SENTENCE_CHARACTERS])
        _check_is_plain(before + said)
        if _NUMBER.match(re.sub(r'^(?:about|approximately|roughly|[≈~"])\s*', "", said)):
            numbers.append(_in_sentence(said))
            end = found.end()
        elif _NUMERIC.search(said):
            return []  # It may be the real answer, so an earlier one cannot stand.
    if numbers:
        check_not_retracted(text[end:])
    return numbers


def _as_concluded(text: str) -> list[Fraction]:
    """The last number of a text is often not its answer, so it counts only in a sentence that draws a conclusion."""
    sentences = [each.strip() for each in SENTENCE_END.split(text) if _NUMERIC.search(each) or _GIVEN in each]
    if not sentences:
        raise Unreadable("it holds no number.")
    check_not_retracted(text[text.rindex(sentences[-1]) + 1 :])
    earlier = [] if _CONCLUSION.match(sentences[-1]) else filter(_NUMERIC.search, sentences[:-1])
    return list(map(_in_sentence, [*earlier, sentences[-1]]))


def _in_sentence(sentence: str) -> Fraction:
    _check_is_plain(sentence)
    claim = _REASON.split(sentence)[0]
    claim = _AREA.sub(r"\1", claim if _NUMERIC.search(claim) else sentence)
    clauses = [clause for clause in _CLAUSE_END.split(claim) if _NUMERIC.search(clause)]
    result = claim
    if len(clauses) == 1:
        result = _EQUALS.split(clauses[0])[-1] + claim.partition(clauses[0])[2]
    found = _NUMBER.search(result)
    before, after = (result[: found.start()], result[found.end() :]) if found else ("", "")
    rest = f"{before} {after}"
    is_altered = _ALTERS_WHAT_FOLLOWS.search(before) or _ALTERS_WHAT_PRECEDES.match(after)
    if not found or is_altered or _NUMERIC.search(rest) or _ARITHMETIC.search(rest):
        raise Unreadable(f"no one number stands out in {sentence[:80]!r}.")
    return _value_of(found)


def _value_of(found: re.Match[str]) -> Fraction:
    exponent = int(found["exponent"] or 0) + _SCALES.get((found["scale"] or "").lower(), 0)
    size = Fraction(found["digits"].replace(",", "")) / int(found["below"] or 1) * Fraction(10) ** exponent
    return -size if found["minus"] else size


def _check_is_plain(sentence: str) -> None:
    if hedge := _HEDGE.search(sentence):
        raise Unreadable(f"{hedge[0]!r} leaves {sentence[:80]!r} in doubt.")


def _shown(number: Fraction) -> str:
    if number.denominator == 1 and abs(number) < 10**30:
        return str(number)
    return f"{Decimal(number.numerator) / number.denominator:.15g}"
