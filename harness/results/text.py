"""Text from users and models as it is shown: kept plain, shortened, listed and sorted."""

import json
import re
from collections.abc import Sequence
from datetime import datetime

from harness.encoding import for_terminal

_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r"@|#(?=\d)|:(?=//)|\bwww(?=\.)", re.IGNORECASE)
_BLOCK_MARK = re.compile(r"^( *(?:\d+(?=[.)] ))?)(#(?=#* )|[-+](?= |--)|(?<=\d)[.)])")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?%?")


def on_one_line(text: str) -> str:
    return text if text.isprintable() else for_terminal(text).replace("\n", "\\n").replace("\t", "\\t")


def for_markdown(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", for_terminal(text)).replace("\n", "<br>")
    # A word joiner keeps a pull request from notifying @name, or making a link of #12 or an address.
    joined = _LINKED.sub(r"\g<0>&#8288;", escaped)
    return _BLOCK_MARK.sub(r"\1\\\2", joined)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def natural(text: str) -> tuple[str, str]:
    """A sort key under which numbers go by size."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a cell from being run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not _NUMBER.fullmatch(text) else text


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
