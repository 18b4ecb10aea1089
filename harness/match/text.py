"""Matchers for text, and what those that read a number or a choice from it share."""

import re
import unicodedata

from harness.matcher import Matcher, Unreadable

NEGATION = r"\b(?:not|no|never|cannot|neither|nor)\b|n['\u2019]t\b|아니|아닙|않"
SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n")
_ANSWER_IS = re.compile(
    r"(?:\b(?P<final>final )?(?:answer|(?:correct|right|best) (?:option|choice|letter))"
    r"(?:(?: to [^.\n]{1,60}?)? (?:is|would be)\b ?:?|\"? ?[:=])|정답[은:]|답[은:])\s*",
    re.IGNORECASE,
)
_MOST_ANSWERS = 100
_RETRACTION = re.compile(
    r"(?:^|[.!,] |\n)(?:but |no, |oh,? )?"
    r"(?:wait\b(?! \w+ing)|actually|correction|oops|hmm|sorry,|on second thought|i (?:was wrong|made a mistake)"
    r"|(?:however|but|no)\b[^.\n]{0,80}\b(?:correct|right|better|should be|instead)\b"
    r"|th(?:at|is)(?: is|'s) (?:wrong|incorrect|not (?:right|correct)))",
    re.IGNORECASE,
)
_MARKUP = {
    r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}": r"\1",
    r"(?<=\d)(?=\\[dt]?frac)": " ",
    r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}": r"\1/\2",
    r"\\([$%])|\{(,)\}": r"\1\2",
    r"\\times\b": "\u00d7",
    r"\\[()\[\],!]|`|\$\$|\r|__": "",
    # Between digits, or between spaces, a star multiplies.
    r"(?<![\d*])\*++(?=\S)|(?<=[^\s*])\*++(?![\dA-Za-z(])": "",
    r"\\boxed\{([^{}]*)\}": r"\nFinal answer: \1\n",
}
_MARKUP_RULES = [(re.compile(pattern), replacement) for pattern, replacement in _MARKUP.items()]


class Contains(Matcher):
    """Text that holds every one of `parts`."""

    def __init__(self, *parts: str, ignore_case: bool = False, whole_words: bool = False) -> None:
        if not parts or not all(isinstance(part, str) and part.strip() for part in parts):
            raise ValueError(f"Contains takes text that is not empty, and was given {parts!r:.80}")
        self._parts = parts
        self._ignore_case = ignore_case
        self._whole_words = whole_words

    def problem(self, actual: object) -> str | None:
        text = self._comparable(text_of(actual))
        missing = [part for part in self._parts if not self._is_in(self._comparable(part), text)]
        return f"It lacks {', '.join(map(repr, missing))}." if missing else None

    def _comparable(self, text: str) -> str:
        return unicodedata.normalize("NFC", text.casefold() if self._ignore_case else text)

    def _is_in(self, part: str, text: str) -> bool:
        if part not in text:
            return False
        return not self._whole_words or bool(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text))


class Regex(Matcher):
    """Text in which `re.search` finds the pattern."""

    def __init__(self, pattern: str | re.Pattern[str], flags: int = 0) -> None:
        self._pattern = re.compile(pattern, flags)
        if not self._pattern.pattern:
            raise ValueError("an empty pattern would match every answer")

    def problem(self, actual: object) -> str | None:
        return None if self._pattern.search(text_of(actual)) else "The pattern is nowhere in it."


class Similar(Matcher):
    """Text that few edits turn into `text`, whatever its letter case and spacing. It knows nothing of meaning."""

    def __init__(self, text: str, at_least: float = 0.8) -> None:
        if not (isinstance(text, str) and text.strip() and 0 < at_least <= 1):
            raise ValueError("Similar takes text that is not empty, and `at_least` above 0 and up to 1")
        self._text = folded(text)
        self._at_least = at_least

    def problem(self, actual: object) -> str | None:
        from rapidfuzz.distance import Levenshtein

        text = folded(text_of(actual))
        similarity = round(Levenshtein.normalized_similarity(self._text, text), 9)
        if similarity < self._at_least:
            return f"Its similarity is {similarity:.3f}, under {self._at_least:g}."
        # These take few edits, and change what is said.
        if re.findall(r"-?\d+", text) != re.findall(r"-?\d+", self._text):
            return "It is alike, but for its numbers."
        if len(re.findall(NEGATION, text)) != len(re.findall(NEGATION, self._text)):
            return "It is alike, but for a negation."
        return None


def text_of(actual: object) -> str:
    if not isinstance(actual, str):
        raise Unreadable(f"it is {type(actual).__name__}, not text.")
    return actual


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def without_markup(text: str) -> str:
    """What a model said after any thinking, less Markdown and LaTeX."""
    if "<think>" in (text := text.rpartition("</think>")[2]):
        raise Unreadable("its thinking never ends.")
    for pattern, replacement in _MARKUP_RULES:
        text = pattern.sub(replacement, text)
    return text.strip()


def stated_answers(text: str) -> list[re.Match[str]]:
    """Where the text says "the answer is", or the like. A final answer outranks those before it."""
    stated = list(_ANSWER_IS.finditer(text))
    if len(stated) > _MOST_ANSWERS:
        raise Unreadable(f"it answers {len(stated)} times.")
    return stated[next((index for index, found in enumerate(stated) if found["final"]), 0) :]


def sentence_before(text: str, at: int, reach: int) -> str:
    """What leads up to a place in its sentence, within so many characters."""
    return SENTENCE_END.split(text[max(0, at - reach) : at])[-1]


def first_sentence(text: str) -> str:
    return SENTENCE_END.split(text, 1)[0]


def check_not_retracted(afterwards: str) -> None:
    if _RETRACTION.search(afterwards):
        raise Unreadable("it takes its answer back.")
