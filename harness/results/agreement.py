"""A run's judge, held against the labels that a user gave the same answers."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness.encoding import dumps
from harness.errors import HarnessError, InputError
from harness.judging import DECIDED_BY
from harness.storage.log import Log, Rows
from harness.tables import Row
from harness.tables.cases import read_cases

_ONE_VERDICTS_COLUMN = "label"
_MEANINGS = {
    **dict.fromkeys(["yes", "y", "pass", "passed", "true", "1", "1.0"], True),
    **dict.fromkeys(["no", "n", "fail", "failed", "false", "0", "0.0"], False),
}

_JUDGED = """
    CREATE TEMP TABLE judge_verdicts AS
    SELECT case_id, label_of(name, dimensions) AS measure, is_pass(status) AS judged, actual, message
    FROM verdicts WHERE run_id = ? AND repeat = ? AND decided_by = ? AND is_pass(status) IS NOT NULL
"""
_LABELLED = """
    CREATE TEMP TABLE labelled AS FROM judge_verdicts JOIN (
        SELECT unnest(?::JSON::STRUCT(case_id VARCHAR, measure VARCHAR, label BOOLEAN)[], recursive := true)
    ) USING (case_id, measure)
"""
_DIFFERENCES = """
    SELECT case_id, measure AS verdict, CASE WHEN judged THEN 'false yes' ELSE 'false no' END AS error,
        actual AS answer, message AS reason
    FROM labelled WHERE label <> judged ORDER BY verdict, error DESC, case_id
"""


class Agreement(NamedTuple):
    figures: Rows
    differences: Rows
    unjudged: list[str]
    """The case of each label that has no verdict of the judge to go with."""


def agreement(log: Log, run_id: str, labels: Path, *, key: str | None = None, repeat: int = 0) -> Agreement:
    with log.narrowed([run_id]):
        log.select(_JUDGED, [run_id, repeat, DECIDED_BY])
        judged = Counter(log.select("SELECT case_id, measure FROM judge_verdicts").rows)
        if not judged:
            raise HarnessError(f"Run {run_id} has no verdict from ctx.judge in repeat {repeat}.")
        given = _read_labels(labels, key, sorted({verdict for _, verdict in judged}))
        if twice := next((cell for cell in given if judged[cell] > 1), None):
            raise HarnessError(
                f"Case {twice[0]} has several verdicts {twice[1]!r}, so one label cannot serve. Give each its own name."
            )
        unjudged = [cell[0] for cell in given if cell not in judged]
        if len(unjudged) == len(given):
            raise InputError(
                f"{labels.name}: run {run_id} judged none of these cases, such as {unjudged[0]!r}. "
                "If their ids are in another column than `id`, name it with --id."
            )
        rows = [{"case_id": case_id, "measure": verdict, "label": label} for (case_id, verdict), label in given.items()]
        log.select(_LABELLED, [dumps(rows)])
        figures = log.select("SELECT * RENAME (measure AS verdict) FROM agreement('labelled')")
        return Agreement(figures, log.select(_DIFFERENCES), unjudged)


def _read_labels(path: Path, key: str | None, verdicts: list[str]) -> dict[tuple[str, str], bool]:
    """By case and verdict. A column is named after its verdict."""
    labels = {}
    for row in read_cases(path, key):
        for verdict in verdicts:
            is_sole = len(verdicts) == 1 and _ONE_VERDICTS_COLUMN in row.data
            if (label := _label_in(row, _ONE_VERDICTS_COLUMN if is_sole else verdict)) is not None:
                labels[row.data[key or "id"], verdict] = label
    if not labels:
        columns = " or ".join(map(repr, verdicts if len(verdicts) > 1 else [*verdicts, _ONE_VERDICTS_COLUMN]))
        raise InputError(f"{path.name}: there are no labels. Write yes or no in a column named {columns}.")
    return labels


def _label_in(row: Row, column: str) -> bool | None:
    value = row.data.get(column)
    if value is None or not (text := str(value).strip().lower()):
        return None
    if text not in _MEANINGS:
        raise InputError(f"{row.place}: {column}: {value!r:.80} is no label. Write yes or no, or leave it empty.")
    return _MEANINGS[text]
