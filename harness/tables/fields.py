"""Fields as people type them: names in any letter case or spacing, and values that remember their spelling."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_INVISIBLE = "\ufeff\u200b"


def trim(name: str) -> str:
    return name.strip().strip(_INVISIBLE).strip()


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """What `User Name`, `user_name` and `userName` have in common. `_id` and `id` stay apart."""
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFC", trim(name)).casefold())


class Fields(dict[str, Any]):
    """A row. A name that it lacks is looked up again in folded form, so exact names cost nothing extra."""

    __slots__ = ()

    def _spellings(self, name: object) -> list[str]:
        if not isinstance(name, str):
            return []
        folded = fold(name)
        return [own for own in self if isinstance(own, str) and fold(own) == folded]

    def __missing__(self, name: str) -> Any:
        match self._spellings(name):
            case [own]:
                return self[own]
            case []:
                raise KeyError(name)
            case several:
                raise KeyError(f"{name} could be {' or '.join(several)}")

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or bool(self._spellings(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default

    def copy(self) -> Fields:
        return Fields(self)


class Names:
    """The spellings that a caller knows. Other names only lose their stray spaces."""

    def __init__(
        self, key: str | None, fields: Iterable[str], aliases: Mapping[str, str], *, may_lack_key: bool = False
    ) -> None:
        self.key = key
        self.may_lack_key = may_lack_key
        self._exact = [*fields] if key is None else [*fields, key]
        self._known = {fold(alias): name for alias, name in aliases.items()}
        self._known.update({fold(name): name for name in self._exact})

    def known(self, name: str) -> str | None:
        return name if name in self._exact else self._known.get(fold(name))

    def respell(self, names: Iterable[str]) -> list[str]:
        """Raises ValueError where two names would become one."""
        typed: dict[str, str] = {}
        for name in names:
            spelling = self.known(name) or trim(name)
            if spelling in typed:
                both = f"{shown(typed[spelling])} and {shown(name)}"
                raise ValueError(f"{both} name the same field. Rename or remove one.")
            typed[spelling] = name
        return list(typed)


@dataclass(frozen=True, slots=True)
class Spelled:
    """A value such as `4.10` or `True` that would print differently. It never leaves this package."""

    text: str
    value: float | bool


def plain(value: Any) -> Any:
    """A deep copy made of JSON's types alone."""
    kind = type(value)
    if kind is dict:
        return {name: plain(item) for name, item in value.items()}
    if kind is list:
        return [plain(item) for item in value]
    return value.value if kind is Spelled else value


def as_typed(value: Any) -> str:
    """A scalar's text in the file."""
    if isinstance(value, Spelled):
        return value.text
    return json.dumps(value) if isinstance(value, bool) else str(value)


def shown(value: Any) -> str:
    """A value, short and safe to print in a message."""
    text = repr(plain(value))
    return text if len(text) <= 80 else f"{text[:77]}..."
