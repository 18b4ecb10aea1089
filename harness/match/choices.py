"""The option that an answer picks. Where a reader could doubt which that is, there is none."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from harness.match.text import (
    NEGATION,
    check_not_retracted,
    first_sentence,
    folded,
    sentence_before,
    stated_answers,
    text_of,
    without_markup,
)
from harness.matcher import Matcher, Unreadable

_USUAL_LETTERS = "ABCDEFGHIJ"
_REACH = 500
"""How many characters on either side of an answer can put it in doubt."""
_LETTER = re.compile(
    r"(?i:option |choice |letter )?[\"'$]?(?:[(\[](?P<enclosed>[A-Za-z])[)\]]|(?P<small>[a-z])(?=\)|[\"'.]*$)"
    r"|(?P<capital>[A-Z])(?=$|[)\"$:,;!\n]|['.](?!\w)| [(\u2013\u2014-]| (?:because|since|is correct)\b|입니다|번))"
)
# "A" and "I" are words too.
_MENTION = re.compile(r"(?<![\w°])(?![AI](?: (?!or |and |is )[a-z]|'))([A-Z])\b|\b([a-z])\)")
_LABEL = re.compile(
    r"(?m)(?:^[ \t-]*|\()([A-Za-z])(?:[.):]|$)|[ ,]([A-Z])(?:[):]|\. \w)|\b(?i:or|and|also|no,) ([A-Z])(?:[.!]|$)"
)
_DOUBT_BEFORE = re.compile(rf"{NEGATION}|\b(?:wrong|incorrect|if|unless|whether|maybe)\b", re.IGNORECASE)
_DOUBT_AFTER = re.compile(
    r"\?|(?:^\W*|\b(?:is|are) )(?:wrong|incorrect|a distractor)|(?: not|n't) (?:correct|right|the answer)|^\W*or\b"
)


class Choice(Matcher):
    """An answer that picks the option with this letter. `options` are their texts, from A on."""

    def __init__(self, letter: str, options: Sequence[str] = ()) -> None:
        if isinstance(options, str):
            raise TypeError("give `options` as a list of their texts")
        self._letters = ascii_uppercase[: len(options)] or _USUAL_LETTERS
        self._letter = str(letter).strip().upper()
        if self._letter not in list(self._letters):
            raise ValueError(f"Choice takes a letter from A to {self._letters[-1]}, not {letter!r:.80}")
        self._options = dict(zip(self._letters, (_bare(str(option)) for option in options), strict=False))

    def problem(self, actual: object) -> str | None:
        chosen = self._read(without_markup(text_of(actual)))
        return None if chosen == self._letter else f"It chose {chosen}."

    def _read(self, text: str) -> str:
        chosen = {}
        for found in stated_answers(text):
            before = sentence_before(text, found.start(), _REACH)
            said = text[found.end() : found.end() + _REACH]
            if "\n" not in found[0]:
                said = said.partition("\n\n")[0]  # An explanation may go through the other options.
            letter = self._at_start(said)
            after = first_sentence(said)
            if _DOUBT_BEFORE.search(before) or (letter is None and self._named(_MENTION, after)):
                raise Unreadable(f"{(before + found[0] + after)[:80]!r} picks no one option.")
            if letter:
                chosen[letter] = found.end()
        if not chosen and (letter := self._at_start(text)):
            chosen[letter] = 0
        if len(chosen) != 1:
            raise Unreadable(f"it picks {' and '.join(sorted(chosen)) or 'no option'}.")
        [(letter, at)] = chosen.items()
        check_not_retracted(text[at:])
        return letter

    def _at_start(self, text: str) -> str | None:
        if by_text := self._with_text(text):
            return by_text
        found = _LETTER.match(text)
        if not found or (letter := found[str(found.lastgroup)].upper()) not in self._letters:
            return None
        rest = text[found.end() :]
        by_text = self._with_text(rest.lstrip(".):,- "))
        if by_text not in (None, letter):
            raise Unreadable(f"it gives the letter {letter}, with the text of {by_text}.")
        others = self._named(_LABEL, rest.partition("\n")[2] if by_text else rest)
        if not by_text:
            others |= self._named(_MENTION, first_sentence(rest))
            remark = first_sentence(rest.lstrip(". "))
            rules_out_another = self._named(_MENTION, remark) - {letter} and "?" not in remark
            if _DOUBT_AFTER.search(remark) and not rules_out_another:
                raise Unreadable(f"it leaves {letter} in doubt.")
        if others - {letter}:
            raise Unreadable(f"it names {' and '.join(sorted(others | {letter}))} alike.")
        return letter

    def _with_text(self, text: str) -> str | None:
        """The one option whose text is the whole of the first line."""
        line, _, below = text.partition("\n")
        line = _bare(line)
        letters = [letter for letter, option in self._options.items() if option == line]
        is_a_letter = line.upper() in list(self._letters)
        is_a_list = _bare(below.strip().partition("\n")[0]) in self._options.values()
        return letters[0] if len(letters) == 1 and not (is_a_letter or is_a_list) else None

    def _named(self, pattern: re.Pattern[str], text: str) -> set[str]:
        return {"".join(groups).upper() for groups in pattern.findall(text)} & set(self._letters)


def _bare(text: str) -> str:
    return folded(text).rstrip(".")
