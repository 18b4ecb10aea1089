"""Whether a quotation occurs in a script: as whole tokens, outside comments."""

import functools
import re

from harness.suites.godot.tokens import tokens

_SEPARATOR = "\0"
_OPEN_CALL = re.compile(r"\(\s*(?:\.\.\.|…)?\s*\)\Z")
_QUALIFIED = re.compile(r"([A-Z]\w*)\.(\w+\(?)")


def occurs(quotation: str, code: str) -> bool:
    """`rpc` is not `@rpc`, and `instance` is neither `instantiate` nor a word in a string.

    A last `()` stands for any arguments. `Class.member` also counts where the script names the class and uses the
    member on a value.
    """
    quotation = _OPEN_CALL.sub("(", quotation.strip().strip("`"))
    if not any(token.kind in ("name", "string", "node") for token in tokens(quotation)):
        return False
    script = _joined(code)
    if _joined(quotation) in script:
        return True
    if not (qualified := _QUALIFIED.fullmatch(quotation)) or _joined(qualified[1]) not in script:
        return False
    before_member = script.split(_joined(f".{qualified[2]}"))[:-1]
    return any(not text.rpartition(_SEPARATOR)[2][:1].isupper() for text in before_member)


@functools.lru_cache(maxsize=256)
def _joined(code: str) -> str:
    words = (f'"{token.content}"' if token.kind == "string" else token.text for token in tokens(code))
    return _SEPARATOR + _SEPARATOR.join(words) + _SEPARATOR
