"""Knows the secrets in this process, and keeps them out of text and of child processes."""

import base64
import copy
import json
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

MASK = "[redacted]"

SECRET_NAME = re.compile(
    r"(^|[-_])(api[-_]?key|(access|secret|private|subscription)[-_]?key|(access|auth)?token|secret|password|passwd"
    r"|authorization|cookie|signature|credentials?)$",
    re.IGNORECASE,
)
"""Matches variables and headers that carry a credential."""

SECRET_FIELD = re.compile(r"(x[-_])?api[-_]?key|(access|auth)[-_]?token|client[-_]?secret", re.IGNORECASE)
"""Matches query parameters and JSON fields, where a bare `token` or `key` is often plain data."""

_OUR_KEY = re.compile(r"(HARNESS(_\w+)?|RUNPOD|OPENAI)_API_KEY")
_PLACEHOLDERS = {"empty", "none", "null", "dummy", "ollama", "test", "key", "token", "unused", "not-needed", "no-key"}


class Secrets:
    """Masks each secret in the spellings that JSON, URLs and Basic authentication give it.

    A key that could be an ordinary word is masked only where it stands as a credential, since masking it
    everywhere would change prompts and replies.
    """

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._spellings: list[str] = []
        self._words: list[str] = []
        for name, value in os.environ.items():
            if _OUR_KEY.fullmatch(name) or (SECRET_NAME.search(name) and _looks_generated(value)):
                self.add(value)
            elif name.startswith("HARNESS_") and name.endswith("BASE_URL"):
                self.add_url(value)

    def add(self, secret: str) -> None:
        secret = secret.strip()
        if secret in self._known or len(secret) < 4 or secret.lower() in _PLACEHOLDERS:
            return
        self._known.add(secret)
        if len(secret) < 8 or (len(secret) < 16 and secret.isalpha()):
            self._words.append(secret)
            return
        escaped = json.dumps(secret)[1:-1]
        in_json = {escaped, escaped.replace("/", "\\/")}
        spellings = {secret, quote(secret, safe=""), quote(secret), base64.b64encode(secret.encode()).decode()}
        spellings |= in_json | {json.dumps(spelling)[1:-1] for spelling in in_json}
        self._spellings = sorted({*self._spellings, *spellings}, key=len, reverse=True)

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
        for name, value in parse_qsl(parts.query):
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
                as_credential = (
                    rf"(?i:(bearer |(?:key|token|password)[\\\"' ]*[=:][\\\"' ]*|//[^/@\s]*:)){re.escape(word)}\b"
                )
                text = re.sub(as_credential, rf"\1{MASK}", text)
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
        for word in self._words:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", MASK, text)
        return self.remove(text)

    def child_environment(self) -> dict[str, str]:
        """This process's environment without any variable that is, or holds, a secret."""
        return {
            name: value
            for name, value in os.environ.items()
            if not (SECRET_NAME.search(name) or value in self._known or self.appear_in(value))
        }


def _looks_generated(value: str) -> bool:
    return len(value) >= 16 and not value.startswith("/") and any(character.isdigit() for character in value)
