"""Knows the secrets in this process, and keeps them out of text and of child processes."""

import base64
import html
import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

MASK = "[redacted]"
_NAMED_MASK = re.compile(r"\[redacted:(\w+)(?::(\w+))?\]")
"""Names the variable that a stored call's secret came from, and how it was encoded."""

SECRET_NAME = re.compile(
    r"(^|[-_])(api[-_]?key|(access|secret|private|subscription)[-_]?key|(access|auth)?token|secret|password|passwd"
    r"|authorization|cookie|signature|credentials?)$",
    re.IGNORECASE,
)
"""Matches variables and headers that carry a credential."""

SECRET_FIELD = re.compile(r"(x[-_])?api[-_]?key|(access|auth)[-_]?token|client[-_]?secret", re.IGNORECASE)
"""Matches query parameters and JSON fields, where a bare `token` or `key` is often plain data."""

# Never straight after `":`, where a mask would break the JSON around a number.
_BEFORE_CREDENTIAL = r"""(?i:(bearer |(?:key|token|password)[\\"' ]*[=:][\\"' ]*|//[^/@\s]*:))(?<!":)(?<!": )"""
_OUR_KEY = re.compile(r"(HARNESS(_\w+)?|RUNPOD|OPENAI|ANTHROPIC|GEMINI)_API_KEY")
_FILLER = (
    "any|anything|api|blank|change|changeme|dummy|empty|example|fake|here|key|lm|local|me|needed|no|none|not|null"
    "|ollama|openai|placeholder|required|sk|studio|test|token|unused|vllm|your|x+"
)
_PLACEHOLDER = re.compile(rf"(({_FILLER})([-_ .]|$))+|token-abc123|sk-1234|0+|1234(56?(78(90?)?)?)?", re.IGNORECASE)
"""What people set when a server wants no key: EMPTY, sk-no-key-required, token-abc123 and the like."""


_ENCODINGS: dict[str, Callable[[str], str]] = {
    "url": lambda text: quote(text, safe="", errors="backslashreplace"),
    "html": html.escape,
    "base64": lambda text: base64.b64encode(text.encode(errors="backslashreplace")).decode(),
    "json": lambda text: json.dumps(text)[1:-1],
}

_GRAM = 8
_SOUGHT_ONE_BY_ONE = 64


class Secrets:
    """Masks each secret in the spellings that JSON, URLs and Basic authentication give it.

    A key that could be an ordinary word is masked only where it stands as a credential, since masking it
    everywhere would change prompts and replies. A placeholder is masked in error messages at most.
    """

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._masks: dict[str, str] = {}
        """By spelling."""
        self._few: list[str] = []
        self._by_gram: dict[str, list[str]] = {}
        self._words: list[str] = []
        self._placeholders: frozenset[str] = frozenset()
        for name, value in os.environ.items():
            if _OUR_KEY.fullmatch(name) or (SECRET_NAME.search(name) and _looks_generated(value)):
                self.add(value, name)
            elif name.startswith("HARNESS_") and name.endswith("BASE_URL"):
                self.add_url(value)

    def add(self, secret: str, variable: str | None = None) -> None:
        secret = secret.strip()
        if secret in self._known or len(secret) < 4:
            return
        if _PLACEHOLDER.fullmatch(secret):
            self._placeholders |= set() if secret.isalnum() else {secret}
            return
        self._known.add(secret)
        if _could_be_ordinary(secret):
            self._masks[secret] = f"[redacted:{variable}]" if variable else MASK
            self._words.append(secret)
            return
        for spelling, encoding in _spellings_of(secret).items():
            self._masks[spelling] = f"[redacted:{':'.join(filter(None, (variable, encoding)))}]" if variable else MASK
            self._seek(spelling)

    def add_all(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self.add(secret)

    def add_url(self, url: str) -> None:
        """Learns the credentials that a URL carries."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return
        if parts.username or parts.password:
            self.add(unquote(parts.password or parts.username or ""))
            pair = unquote(f"{parts.username or ''}:{parts.password or ''}")
            self.add(base64.b64encode(pair.encode()).decode())
        # A `+` in a query is a space to some servers, and part of the key to others.
        for name, value in parse_qsl(parts.query) + parse_qsl(parts.query.replace("+", "%2B")):
            if SECRET_NAME.search(name) or (name.lower() == "key" and _looks_generated(value)):
                self.add(value)

    def mask(self, text: str) -> str:
        """For a call's stored copy. A mask names the secret's variable, so that a replay can restore it."""
        if not self._known:
            return text
        for spelling in sorted(self._spellings_in(text), key=len, reverse=True):
            text = text.replace(spelling, self._masks[spelling])
        for word in self._words:
            if word in text:
                text = re.sub(rf"{_BEFORE_CREDENTIAL}{re.escape(word)}(?!\w)", rf"\1{self._masks[word]}", text)
        return text

    def restore(self, text: str) -> str:
        """Puts today's value of each variable in place of its mask. A mask whose variable is not set stays."""
        if "[redacted:" not in text:
            return text
        is_json = text.startswith(("{", "[", '"')) and not text.startswith("[redacted")

        def value_of(mask: re.Match[str]) -> str:
            # A cassette may be a stranger's, and must not read any variable that it likes.
            value = os.environ.get(mask[1], "").strip() if SECRET_NAME.search(mask[1]) else ""
            if not value:
                return mask[0]
            encoded = _ENCODINGS.get(mask[2], str)(value)
            return _ENCODINGS["json"](encoded) if is_json else encoded

        return _NAMED_MASK.sub(value_of, text)

    def remove(self, text: str) -> str:
        """For all that no replay reads back. Every mask is alike, so a digest does not depend on which keys are set."""
        text = self.mask(text)
        return _NAMED_MASK.sub(MASK, text) if "[redacted:" in text else text

    def appear_in(self, content: bytes, *, or_masks: bool = False) -> bool:
        """With `or_masks`, a mask that names its variable counts too."""
        if not (self._known or (or_masks and b"[redacted:" in content)):
            return False
        text = content.decode(errors="surrogateescape")
        return (self.remove(text) if or_masks else self.mask(text)) != text

    def remove_within(self, value: Any) -> Any:
        """As `remove`, for every string in nested lists and dictionaries."""
        if isinstance(value, dict):
            return {self.remove_within(key): self.remove_within(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.remove_within(item) for item in value]
        return self.remove(value) if isinstance(value, str) else value

    def remove_from_message(self, text: str) -> str:
        """For an error message, where a word that equals a key is that key."""
        for word in (*self._words, *self._placeholders):
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", MASK, text)
        return self.remove(text)

    def child_environment(self) -> dict[str, str]:
        """This process's environment without any variable that is, or holds, a secret."""
        return {
            name: value
            for name, value in os.environ.items()
            if not (SECRET_NAME.search(name) or value in self._known or self.appear_in(os.fsencode(value)))
        }

    def _seek(self, spelling: str) -> None:
        """A run may meet thousands of one-time tokens, and seeking each in every text would take quadratic time.

        Wherever a long spelling stands, one of its last few pieces begins at a multiple of their length.
        """
        if len(self._few) < _SOUGHT_ONE_BY_ONE or len(spelling) < 2 * _GRAM:
            self._few.append(spelling)
            return
        # From its end, since tokens of one kind begin alike.
        for start in range(len(spelling) - 2 * _GRAM + 1, len(spelling) - _GRAM + 1):
            self._by_gram.setdefault(spelling[start : start + _GRAM], []).append(spelling)

    def _spellings_in(self, text: str) -> list[str]:
        candidates = self._few
        if self._by_gram:
            grams = {text[start : start + _GRAM] for start in range(0, len(text), _GRAM)}
            candidates = candidates + [spelling for gram in grams for spelling in self._by_gram.get(gram, ())]
        return [spelling for spelling in candidates if spelling in text]


def _could_be_ordinary(secret: str) -> bool:
    is_word = secret.isalpha() and (secret.islower() or secret.isupper() or secret.istitle())
    return len(secret) < 8 or (len(secret) < 12 and is_word) or (len(secret) < 20 and secret.isdigit())


def _spellings_of(secret: str) -> dict[str, str]:
    """Each with the name of its encoding. One that reads as the secret, in JSON or out of it, has none."""
    # Encoders differ over padding and over which signs they escape.
    plain = {secret, secret.rstrip("=")} if len(secret) >= 16 else {secret}
    escaped = set(map(_ENCODINGS["json"], plain))
    in_json = escaped | {text.replace("/", "\\/") for text in escaped}
    for signs, digits in (("[<>&]", "04x"), ("[<>&'+]", "04X")):
        in_json |= {re.sub(signs, lambda sign: f"\\u{ord(sign[0]):{digits}}", text) for text in escaped}  # noqa: B023
    raw = secret.encode(errors="backslashreplace")
    spellings = {quote(raw): "url", quote_plus(raw): "url"} | {_ENCODINGS["json"](text): "json" for text in in_json}
    spellings |= {encode(secret): name for name, encode in _ENCODINGS.items()}
    return spellings | dict.fromkeys(plain | in_json, "")


def _looks_generated(value: str) -> bool:
    return len(value) >= 16 and not value.startswith("/") and any(character.isdigit() for character in value)
