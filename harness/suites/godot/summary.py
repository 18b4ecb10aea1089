"""The tables shown after a run."""

_SCORES = """
    cells, format('{} of {}', passed, total) || if(undecided > 0, format(' ({} undecided)', undecided), '') AS score,
    format('{} of {}', always_yes, total) AS always_yes, format('{} of {}', always_no, total) AS always_no
"""

SUMMARY = {
    "Cells as expected, beside a judge that always says yes or always says no": f"""
        SELECT {_SCORES} FROM godot_scores WHERE run_id = getvariable('run') ORDER BY cells
    """,
    "Each whole run, beside a judge that always says yes or always says no": f"""
        SELECT if(run_id = getvariable('baseline'), 'A', 'B') AS run, {_SCORES} FROM godot_scores
        WHERE getvariable('baseline') IS NOT NULL
            AND run_id IN (SELECT unnest([getvariable('baseline'), getvariable('run')]))
        ORDER BY run, cells
    """,
    "The judge's errors": """
        SELECT error, wrong, out_of, round(wrong / nullif(out_of, 0), 3) AS rate
        FROM godot_scores, LATERAL (
            VALUES ('false yes', false_yes, always_no), ('false no', false_no, always_yes)
        ) AS errors(error, wrong, out_of)
        WHERE run_id = getvariable('run') AND cells = 'judged' ORDER BY error DESC
    """,
    "Classification": """
        SELECT format('{} of {}', sum(value)::BIGINT, count(*)) AS as_stated
        FROM scores WHERE run_id = getvariable('run') AND name = 'classification' HAVING count(*) > 0
    """,
    "Rejected attempts": """
        SELECT split_part(step, '/', 1) AS stage, rejected_by, count(*) AS attempts
        FROM rejections WHERE run_id = getvariable('run') GROUP BY ALL ORDER BY ALL
    """,
}
