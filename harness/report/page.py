"""Puts the page together, with its style, script and data inside it."""

import base64
import gzip
import hashlib
from decimal import Decimal
from itertools import islice
from pathlib import Path

import jinja2
from markupsafe import Markup

from harness.analysis.sections import Section
from harness.analysis.wording import counted, rate_text
from harness.encoding import dumps
from harness.render.rows import SYMBOLS, _shown as shown_value
from harness.render.text import for_terminal
from harness.report.matrix import CHANGES, read_board
from harness.report.plots import read_history, read_traffic
from harness.report.sections import read_changes, read_comparison, read_setup, read_summaries
from harness.report.source import Source
from harness.report.timelines import read_timelines
from harness.status import STATUSES

SIGNATURE = "<!doctype html><!-- harness report -->"
"""How every report begins."""

_FOLDER = Path(__file__).parent
_STYLES = ("theme.css", "page.css", "matrix.css", "transcript.css")
_SCRIPTS = ("dom.js", "passages.js", "transcript.js", "matrix.js", "main.js")
_BY_SYMBOL = {symbol: status for status, symbol in SYMBOLS.items()}
_HALF_PAGE = 90
"""In characters."""
_BLOCK = 100
"""Transcripts that are packed together."""


def render_page(source: Source) -> tuple[str, list[str]]:
    """The HTML, and notes on what it leaves out."""
    comparison = read_comparison(source) if source.is_pair else None
    board = read_board(source)
    blocks, transcripts = [], 0
    timelines = read_timelines(source, board.cases)
    while block := list(islice(timelines, _BLOCK)):
        blocks.append(_packed(f"[{','.join(block)}]"))
        transcripts += len(block)
    notes = board.notes
    if transcripts < len(board.cases):
        notes.append(f"Transcripts are here for the {counted(transcripts, 'case')} that most need a look.")
    if notes:
        notes.append("--all leaves nothing out.")

    history = read_history(source)
    by_id = {run["run_id"]: run for run in history}
    runs = [by_id[run] | {"letter": letter} for run, letter in zip(source.runs, source.letters, strict=True)]
    summaries = read_summaries(source)
    data = board.data | {
        "runs": [
            {"id": run["run_id"], "letter": run["letter"], "answered_by": for_terminal(run["answered_by"] or "")}
            for run in runs
        ],
        "transcripts": transcripts,
        "block": _BLOCK,
        "symbols": SYMBOLS,
        "statuses": STATUSES,
        "changes": CHANGES,
    }
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    html = _template().render(
        signature=Markup(SIGNATURE),
        policy=Markup(
            f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
        style=style,
        script=script,
        runs=runs,
        comparison=comparison,
        changes=read_changes(source, summaries) if source.is_pair else [],
        summaries=summaries,
        history=history,
        traffic=read_traffic(source),
        setup=read_setup(source),
        notes=notes,
        case_ids={case.id for case in board.cases},
        matrix=_packed(dumps(data)),
        blocks=blocks,
    )
    return html, notes


def _template() -> jinja2.Template:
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
        "counted": counted,
        "grouped": "{:,}".format,
        "percent": "{:.1%}".format,
        "place": "{:.3%}".format,
        "toned": _tone,
    }
    environment.tests |= {"figure": lambda value: type(value) in (int, float, Decimal), "wide": _is_wide}
    environment.globals |= {"SYMBOLS": SYMBOLS, "STATUSES": STATUSES, "rate_text": rate_text}
    return environment.get_template("page.html")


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


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((_FOLDER / "assets" / name).read_text(encoding="utf-8") for name in names))


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _packed(json_text: str) -> Markup:
    return Markup(base64.b64encode(gzip.compress(json_text.encode(), 3, mtime=0)).decode())
