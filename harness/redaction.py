"""Knows the secrets in this process, and keeps them out of text and of child processes."""

import base64
import copy
import html
import json
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

MASK = "[redacted]"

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
_OUR_KEY = re.compile(r"(HARNESS(_\w+)?|RUNPOD|OPENAI)_API_KEY")
_FILLER = (
    "any|anything|api|blank|change|changeme|dummy|empty|example|fake|here|key|lm|local|me|needed|no|none|not|null"
    "|ollama|openai|placeholder|required|sk|studio|test|token|unused|vllm|your|x+"
)
_PLACEHOLDER = re.compile(rf"(({_FILLER})([-_ .]|$))+|token-abc123|sk-1234|0+|1234(56?(78(90?)?)?)?", re.IGNORECASE)
"""What people set when a server wants no key: EMPTY, sk-no-key-required, token-abc123 and the like."""


class Secrets:
    """Masks each secret in the spellings that JSON, URLs and Basic authentication give it.

    A key that could be an ordinary word is masked only where it stands as a credential, since masking it
    everywhere would change prompts and replies. A placeholder is masked in error messages at most.
    """

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._spellings: list[str] = []
        self._words: list[str] = []
        self._placeholders: frozenset[str] = frozenset()
        for name, value in os.environ.items():
            if _OUR_KEY.fullmatch(name) or (SECRET_NAME.search(name) and _looks_generated(value)):
                self.add(value)
            elif name.startswith("HARNESS_") and name.endswith("BASE_URL"):
                self.add_url(value)

    def add(self, secret: str) -> None:
        secret = secret.strip()
        if secret in self._known or len(secret) < 4:
            return
        if _PLACEHOLDER.fullmatch(secret):
            self._placeholders |= set() if secret.isalnum() else {secret}
            return
        self._known.add(secret)
        if _could_be_ordinary(secret):
            self._words.append(secret)
        else:
            self._spellings = sorted({*self._spellings, *_spellings_of(secret)}, key=len, reverse=True)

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

    def including(self, values: Iterable[str]) -> "Secrets":
        """A copy for one call. Learning its credentials for good would change what other cases are told."""
        wider = copy.copy(self)
        wider._known, wider._words = set(self._known), list(self._words)
        for value in values:
            wider.add(value)
        return wider

    def appear_in(self, text: str) -> bool:
        return bool(self._known) and self.remove(text) != text

    def remove(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        for word in self._words:
            if word in text:
                text = re.sub(rf"{_BEFORE_CREDENTIAL}{re.escape(word)}(?!\w)", rf"\1{MASK}", text)
        return text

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
            if not (SECRET_NAME.search(name) or value in self._known or self.appear_in(value))
        }


def _could_be_ordinary(secret: str) -> bool:
    is_word = secret.isalpha() and (secret.islower() or secret.isupper() or secret.istitle())
    return len(secret) < 8 or (len(secret) < 12 and is_word) or (len(secret) < 20 and secret.isdigit())


def _spellings_of(secret: str) -> set[str]:
    # Encoders differ over padding and over which signs they escape.
    plain = {secret, secret.rstrip("=")} if len(secret) >= 16 else {secret}
    escaped = {json.dumps(text)[1:-1] for text in plain}
    in_json = escaped | {text.replace("/", "\\/") for text in escaped}
    for signs, digits in (("[<>&]", "04x"), ("[<>&'+]", "04X")):
        in_json |= {re.sub(signs, lambda sign: f"\\u{ord(sign[0]):{digits}}", text) for text in escaped}  # noqa: B023
    raw = secret.encode(errors="backslashreplace")
    elsewhere = {quote(raw, safe=""), quote(raw), quote_plus(raw), html.escape(secret), base64.b64encode(raw).decode()}
    return plain | elsewhere | in_json | {json.dumps(text)[1:-1] for text in in_json}


def _looks_generated(value: str) -> bool:
    return len(value) >= 16 and not value.startswith("/") and any(character.isdigit() for character in value)
