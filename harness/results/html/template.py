"""Fills the page's template, with its style, script and data inside it."""

import base64
import gzip
import hashlib
from decimal import Decimal
from pathlib import Path

import jinja2
from markupsafe import Markup

from harness.encoding import counted, dollars, for_terminal
from harness.events import COMPLETE, STATUSES
from harness.results.html.matrix import CHANGES
from harness.results.rows import SYMBOLS, shown_value
from harness.results.sections import Section
from harness.results.wording import left_out_of, rate_text

SIGNATURE = "<!doctype html><!-- harness report -->"
"""How every report begins."""

_FOLDER = Path(__file__).parent
_STYLES = ("theme.css", "page.css", "matrix.css", "transcript.css", "print.css")
_SCRIPTS = ("dom.js", "passages.js", "transcript.js", "matrix.js", "filters.js", "print.js", "main.js")
"""Joined in this order into one module, so each sees what the others declare."""
_BY_SYMBOL = {symbol: status for status, symbol in SYMBOLS.items()}
_HALF_PAGE = 90
"""In characters."""


def fill_template(**values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        finalize=lambda value: for_terminal(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "shown": shown_value,
        "plain": for_terminal,
        "counted": counted,
        "dollars": dollars,
        "grouped": "{:,}".format,
        "percent": "{:.1%}".format,
        "place": "{:.3%}".format,
        "toned": _tone,
    }
    environment.tests |= {"figure": lambda value: type(value) in (int, float, Decimal), "wide": _is_wide}
    environment.globals |= {
        "SYMBOLS": SYMBOLS,
        "STATUSES": STATUSES,
        "COMPLETE": COMPLETE,
        "rate_text": rate_text,
        "left_out_of": left_out_of,
    }
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template("page.html")
    return page.render(values, signature=Markup(SIGNATURE), policy=Markup(policy), style=style, script=script)


def packed(json_text: str) -> Markup:
    """Small, and with no character that could end the element that holds it."""
    return Markup(base64.b64encode(gzip.compress(json_text.encode(), 3, mtime=0)).decode())


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((_FOLDER / "assets" / name).read_text(encoding="utf-8") for name in names))


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _tone(text: str) -> str:
    """The class of a table cell that is a status or a change, or begins with a status's symbol."""
    word = text.replace(" ", "_")
    return word if word in SYMBOLS or word in CHANGES else _BY_SYMBOL.get(text.partition(" ")[0], "")


def _is_wide(section: Section) -> bool:
    """Whether a table needs the whole width of the page."""
    if section.rows is None:
        return False
    columns = zip(section.rows.columns, *section.rows.rows, strict=True)
    return sum(4 + min(max(len(shown_value(cell)) for cell in column), 30) for column in columns) > _HALF_PAGE
