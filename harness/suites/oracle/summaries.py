"""The tables shown after a run, over the views in views.sql."""

_RUN = "run_id = getvariable('run')"
_MODELS = f"SELECT DISTINCT model FROM calls WHERE {_RUN} AND kind = 'chat' AND model IS NOT NULL"
_GUESSING = f"SELECT * EXCLUDE (run_id) FROM oracle_guessing WHERE {_RUN} ORDER BY field"
_STYLES = f"SELECT * EXCLUDE (run_id) FROM oracle_style_adherence WHERE {_RUN} ORDER BY style"

EXPORTS = {
    # A line begins with its id, so this is the order of ids.
    "golden.jsonl": f"""
        SELECT text FROM bodies
        WHERE hash IN (SELECT record_hash FROM oracle_records WHERE {_RUN} AND outcome = 'golden') ORDER BY text
    """,
    # Written even when empty, so that an earlier export's file does not stand for this run's.
    "quarantine.jsonl": f"SELECT content FROM artifacts WHERE {_RUN} AND name = 'quarantine.jsonl' ORDER BY content",
    "golden.checks.json": f"""
        SELECT json_pretty(to_json({{
            generator_models: list_sort(ARRAY({_MODELS} AND service != 'extractor')),
            extractor_models: list_sort(ARRAY({_MODELS} AND service = 'extractor')),
            outcomes: (SELECT histogram(outcome) FROM oracle_records WHERE {_RUN}),
            guessing_rate: (SELECT round(sum(guessed) / sum(left_out), 3) FROM ({_GUESSING})),
            guessing: ARRAY(SELECT g FROM ({_GUESSING}) AS g ORDER BY field),
            style_adherence: ARRAY(SELECT s FROM ({_STYLES}) AS s ORDER BY style)
        }}))
    """,
}

INJECT = {
    "Records": f"""
        SELECT outcome, count(*) AS cases, arg_min(reason, (case_id, repeat)) AS example
        FROM oracle_records WHERE {_RUN} GROUP BY outcome ORDER BY outcome != 'golden', cases DESC, outcome
    """,
    "Guesses of the extractor, where a parameter was cut out": _GUESSING,
    "Style adherence, as the extractor's model judges it": _STYLES,
    "Quarantine by check": f"""
        SELECT decided_by AS "check", count(*) AS quarantined, arg_min(message, (case_id, repeat)) AS example
        FROM verdicts WHERE {_RUN} AND name = 'utterance' AND status = 'failed'
        GROUP BY decided_by ORDER BY quarantined DESC, decided_by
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
    "Before you trust these figures": f"""
        WITH filters AS (SELECT dimensions['model'] AS model FROM scores WHERE {_RUN} AND name = 'filtered the records')
        SELECT model, CASE WHEN model IN (FROM filters)
            THEN 'This model also filtered the records, keeping those that it read right. Its accuracy is flattered.'
            ELSE 'No .checks.json beside the records says which model filtered them. If this one, it is flattered.'
        END AS caution
        FROM ({_MODELS}) WHERE model IN (FROM filters) OR NOT EXISTS (FROM filters) ORDER BY model
    """,
    "Why the system gave no answer": f"""
        SELECT count(*) AS cases, min(case_id) AS example, message AS reason
        FROM oracle_faults WHERE {_RUN} AND fault = 'no answer' GROUP BY reason ORDER BY cases DESC, example LIMIT 5
    """,
    "Accuracy by field": f"""
        SELECT * EXCLUDE (run_id) FROM oracle_accuracy_by_field WHERE {_RUN}
        ORDER BY starts_with(field, 'final_value'), field
    """,
    "Accuracy by style": f"SELECT * EXCLUDE (run_id) FROM oracle_accuracy_by_style WHERE {_RUN} ORDER BY style",
    "Hardest parameter values": f"""
        SELECT field, band, sum(graded) AS graded, sum(read_right) AS read_right, sum(final_right) AS final_right
        FROM oracle_accuracy_by_value WHERE {_RUN} GROUP BY field, band
        HAVING least(sum(read_right), sum(final_right)) < sum(graded)
        ORDER BY (sum(read_right) + sum(final_right)) / sum(graded), field, band LIMIT 10
    """,
    "Commonest confusions": f"""
        SELECT * EXCLUDE (run_id) FROM oracle_confusions WHERE {_RUN} AND NOT starts_with(field, 'final_value')
        ORDER BY cases DESC, field, expected, actual LIMIT 10
    """,
}
