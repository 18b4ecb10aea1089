"""Reads each part of a report from the log, and puts the page together."""

from itertools import islice

from harness.encoding import counted, dumps, for_terminal
from harness.events import STATUSES
from harness.results.diff import comparing
from harness.results.html.matrix import CHANGES, read_board
from harness.results.html.plots import read_history, read_traffic
from harness.results.html.sections import read_changes, read_finding, read_group, read_setup, read_summaries
from harness.results.html.source import Source
from harness.results.html.template import fill_template, packed
from harness.results.html.timelines import read_timelines
from harness.results.rows import SYMBOLS

_BLOCK = 100
"""Transcripts that are packed together."""


def render_page(source: Source) -> tuple[str, list[str]]:
    """The HTML, and notes on what it leaves out."""
    with comparing(source.log, *source.runs) if source.is_pair else source.log.narrowed(source.runs):
        finding, changes = (read_finding(source), read_changes(source)) if source.is_pair else (None, [])
        board, traffic, setup = read_board(source), read_traffic(source), read_setup(source)
    # These look beyond the report's own runs.
    history = read_history(source)
    comparisons, summaries = read_summaries(source)

    blocks, transcripts = [], 0
    timelines = read_timelines(source, board)
    while block := list(islice(timelines, _BLOCK)):
        blocks.append(packed(f"[{','.join(block)}]"))
        transcripts += len(block)
    notes = board.notes
    if transcripts < len(board.cases):
        notes.append(
            f"Transcripts are here for the {counted(transcripts, 'case')} most in need of a look; --all keeps all."
        )

    by_id = {run["run_id"]: run for run in history}
    runs = [by_id[run] | {"letter": letter} for run, letter in zip(source.runs, source.letters, strict=True)]
    data = board.data | {
        "runs": [
            {key: for_terminal(run[key] or "") for key in ("run_id", "letter", "name", "answered_by")} for run in runs
        ],
        "is_group": source.is_group,
        "transcripts": transcripts,
        "block": _BLOCK,
        "symbols": SYMBOLS,
        "statuses": STATUSES,
        "changes": CHANGES,
    }
    html = fill_template(
        runs=runs,
        comparison=finding,
        group=read_group(source, runs) if source.is_group else None,
        changes=changes + comparisons,
        summaries=summaries,
        history=history,
        traffic=traffic,
        setup=setup,
        notes=notes,
        case_ids={case.id for case in board.cases},
        matrix=packed(dumps(data)),
        blocks=blocks,
    )
    return html, notes
