"""The suite's tables, as SQL over views.sql. `harness variants`, `diff` and `report` show them."""

_THIS_RUN = "run_id = getvariable('run')"
_GROUP_COLUMNS = '"group", diagnosis, wordings, ok, misranked AS "A", missing AS "B", spread, worst'

RUN = f"""
SELECT paraphrase_runs.*, status, answered_by FROM paraphrase_runs JOIN runs USING (run_id) WHERE {_THIS_RUN}"""

EVERY_GROUP = f'SELECT * EXCLUDE (run_id) FROM paraphrase_groups WHERE {_THIS_RUN} ORDER BY "group"'

QUERIES = f"""
SELECT
    case_id AS id, "group", lang, coalesce(class, status) AS class, recall_narrow, recall_pool, ranks, answer, query
FROM paraphrase_queries LEFT JOIN cases USING (run_id, case_id, repeat) WHERE {_THIS_RUN} ORDER BY 2, 1, repeat"""

TOTALS = f"""
SELECT groups, fully_consistent, a_dominant, b_dominant, incomplete, mean_spread, pool_possibly_truncated, retriever
FROM paraphrase_runs WHERE {_THIS_RUN} AND groups > 0"""

GROUPS = f"""
SELECT {_GROUP_COLUMNS} FROM paraphrase_groups WHERE {_THIS_RUN} AND NOT always_fails
ORDER BY spread DESC NULLS FIRST, missing DESC, misranked DESC, "group\""""

ALWAYS_FAILING = f'SELECT {_GROUP_COLUMNS} FROM paraphrase_groups WHERE {_THIS_RUN} AND always_fails ORDER BY "group"'

ANSWERS = f"""
SELECT "group", answers, diagnosis AS retrieval FROM paraphrase_groups WHERE {_THIS_RUN} AND answers IS NOT NULL
ORDER BY answers = 'consistent', "group\""""

LANGUAGES = f"""
SELECT
    coalesce(lang, '(none)') AS lang, count(*) AS queries, count(*) FILTER (class = 'Ok') AS ok,
    count(*) FILTER (class = 'MisRanked') AS misranked, count(*) FILTER (class = 'Missing') AS missing,
    count(*) FILTER (class = 'NoExpected') AS no_expected, count(*) - count(class) AS unsearched,
    favg(recall_narrow) AS recall_narrow, favg(recall_pool) AS recall_pool
FROM paraphrase_queries WHERE {_THIS_RUN} GROUP BY ALL ORDER BY 1"""

WORDINGS = f"""
SELECT
    coalesce(variant, '(original)') AS variant, written_by, copies_document, count(*) AS queries,
    count(*) FILTER (class = 'Ok') AS ok, favg(recall_narrow) AS recall_narrow, favg(recall_pool) AS recall_pool
FROM paraphrase_queries WHERE {_THIS_RUN} GROUP BY 1, 2, 3 QUALIFY count(written_by) OVER () > 0 ORDER BY 1, 2, 3"""

SIDES = f"""
SELECT
    coalesce(dimensions['side'], 'fused') AS side,
    favg(value) FILTER (name = 'recall_narrow') AS recall_narrow,
    favg(value) FILTER (name = 'recall_pool') AS recall_pool
FROM scores WHERE {_THIS_RUN} AND name IN ('recall_narrow', 'recall_pool')
GROUP BY side QUALIFY count(*) OVER () > 1 ORDER BY side = 'fused', side"""

METRICS = "FROM paraphrase_mean_metrics(getvariable('run'))"
INDEX_COST = "FROM paraphrase_index_cost(getvariable('run'))"
REMEDY = "FROM paraphrase_remedy(getvariable('run'))"
CHANGED_GROUPS = "FROM paraphrase_changes(getvariable('baseline'), getvariable('run'))"

GAIN_AND_COST = """
SELECT 'A' AS run, * FROM paraphrase_gain_and_cost(getvariable('baseline'), getvariable('run'))
UNION ALL SELECT 'B', * FROM paraphrase_gain_and_cost(getvariable('run'), getvariable('baseline')) ORDER BY run"""

WEAKEST_GROUPS = f"""
SELECT {_GROUP_COLUMNS} FROM paraphrase_groups WHERE {_THIS_RUN}
ORDER BY worst, ok / wordings, missing DESC, "group" LIMIT 30"""

SUMMARY = {
    "Consistency": TOTALS,
    "Groups, the 30 weakest": WEAKEST_GROUPS,
    "Answers, the 30 weakest groups": f"{ANSWERS} LIMIT 30",
    "Languages": f"FROM ({LANGUAGES}) ORDER BY recall_narrow, lang",
    "Model-written variants": WORDINGS,
    "Metrics": METRICS,
    "Each side alone": SIDES,
    "Groups rescued or hurt": CHANGED_GROUPS,
    "Gain and cost, on what both runs searched": GAIN_AND_COST,
    "Index-time cost": INDEX_COST,
    "Remedy": REMEDY,
}

EXPANSION = {
    "Expansion and its cost": f"""
        SELECT * FROM (
            SELECT count(*) AS documents, count(*) FILTER (value = 0) AS without_aliases, sum(value)::BIGINT AS aliases
            FROM scores WHERE {_THIS_RUN} AND name = 'aliases'
        ), (
            SELECT count(*) AS calls, sum(prompt_tokens)::BIGINT AS prompt_tokens,
                sum(completion_tokens)::BIGINT AS completion_tokens
            FROM calls WHERE {_THIS_RUN}
        )""",
}

VARIANTS = {
    "Model-written variants": f"""
        SELECT variant, wanted, kept, quarantined, copy_the_document
        FROM (
            SELECT name AS variant, count(*) AS wanted, count(*) FILTER (status = 'passed') AS kept,
                count(*) FILTER (status = 'failed') AS quarantined
            FROM verdicts WHERE {_THIS_RUN} AND status != 'not_applicable' GROUP BY name
        ) LEFT JOIN (
            SELECT dimensions['variant'] AS variant, count(*) FILTER (value > 0) AS copy_the_document
            FROM scores WHERE {_THIS_RUN} AND name = 'copied words' GROUP BY variant
        ) USING (variant) ORDER BY variant""",
}

# Written even when empty, so that an earlier export's file does not stand for this run's.
VARIANTS_EXPORTS = {
    "quarantine.jsonl": f"SELECT content FROM artifacts WHERE {_THIS_RUN} AND name = 'quarantine.jsonl' ORDER BY 1"
}
