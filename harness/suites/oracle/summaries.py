"""The tables shown after a run, over the views in views.sql."""

_RUN = "run_id = getvariable('run')"

EXPORTS = {
    # A line begins with its id, so this is the order of ids.
    "golden.jsonl": f"""
        SELECT text FROM bodies
        WHERE hash IN (SELECT record_hash FROM oracle_records WHERE {_RUN} AND outcome = 'golden') ORDER BY text
    """,
    # Written even when empty, so that an earlier export's file does not stand for this run's.
    "quarantine.jsonl": f"SELECT content FROM artifacts WHERE {_RUN} AND name = 'quarantine.jsonl' ORDER BY content",
}

INJECT = {
    "Records": f"""
        SELECT outcome, count(*) AS cases, arg_min(reason, (case_id, repeat)) AS example
        FROM oracle_records WHERE {_RUN} GROUP BY outcome ORDER BY outcome != 'golden', cases DESC, outcome
    """,
    "Quarantine by style": f"SELECT * EXCLUDE (run_id) FROM oracle_quarantine_by_style WHERE {_RUN} ORDER BY style",
    "Quarantine by parameter": f"""
        SELECT field, sum(cases) AS cases, sum(quarantined) AS quarantined, sum(misread) AS misread,
            round(sum(misread) / sum(cases), 3) AS misread_rate,
            first(band || ' (' || misread || ' of ' || cases || ')' ORDER BY misread / cases DESC, band)
                FILTER (misread > 0) AS worst_band
        FROM oracle_quarantine_by_parameter WHERE {_RUN} GROUP BY field ORDER BY field
    """,
    "Coverage of the parameter space": f"""
        SELECT * EXCLUDE (run_id) FROM oracle_coverage WHERE {_RUN} ORDER BY unit DESC, coverage, fields LIMIT 30
    """,
    "Truths that moved, the 20 commonest": f"""
        SELECT old.actual AS before, new.actual AS after, count(*) AS cases, min(case_id) AS example
        FROM (FROM verdicts WHERE run_id = getvariable('baseline') AND name = 'oracle') AS old
        JOIN (FROM verdicts WHERE {_RUN} AND name = 'oracle') AS new USING (case_id, repeat)
        WHERE old.actual != new.actual GROUP BY ALL ORDER BY cases DESC, example LIMIT 20
    """,
}

EVALUATE = {
    "Faults": f"""
        SELECT fault, count(*) AS cases, min(case_id) AS example
        FROM oracle_faults WHERE {_RUN} GROUP BY fault ORDER BY fault != 'none', cases DESC, fault
    """,
    "Why the system gave no answer": f"""
        SELECT count(*) AS cases, min(case_id) AS example, message AS reason
        FROM oracle_faults WHERE {_RUN} AND fault = 'no answer' GROUP BY reason ORDER BY cases DESC, example LIMIT 5
    """,
    "Accuracy by field": f"""
        SELECT * EXCLUDE (run_id) FROM oracle_accuracy_by_field WHERE {_RUN} ORDER BY field = 'final_value', field
    """,
    "Accuracy by style": f"SELECT * EXCLUDE (run_id) FROM oracle_accuracy_by_style WHERE {_RUN} ORDER BY style",
    "Hardest parameter values": f"""
        SELECT field, band, sum(graded) AS graded, sum(read_right) AS read_right, sum(final_right) AS final_right
        FROM oracle_accuracy_by_value WHERE {_RUN} GROUP BY field, band
        HAVING least(sum(read_right), sum(final_right)) < sum(graded)
        ORDER BY (sum(read_right) + sum(final_right)) / sum(graded), field, band LIMIT 10
    """,
    "Commonest confusions": f"""
        SELECT * EXCLUDE (run_id) FROM oracle_confusions WHERE {_RUN} AND field != 'final_value'
        ORDER BY cases DESC, field, expected, actual LIMIT 10
    """,
}
