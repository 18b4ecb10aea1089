"""Field names as people type them: in any letter case, with spaces, hyphens or underscores."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from harness.tables.values import shown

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
        return self[name] if name in self else default  # noqa: SIM401

    def copy(self) -> "Fields":
        return Fields(self)


class Names:
    """The spellings that a caller knows. Other names only lose their stray spaces."""

    def __init__(self, key: str | None, fields: Iterable[str], aliases: Mapping[str, str]) -> None:
        self.key = key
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
