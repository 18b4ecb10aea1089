-- Each query of a paraphrase run: its labels, the ranks of its expected documents, its recall and its class.
CREATE OR REPLACE VIEW paraphrase_queries AS
WITH golden AS (
    SELECT run_id, case_id, repeat, dimensions AS labels, content_hash
    FROM events WHERE type = 'ArtifactProduced' AND name = 'golden-queries.jsonl'
), outcomes AS (
    SELECT
        run_id, case_id, repeat,
        any_value(CASE status WHEN 'not_applicable' THEN 'NoExpected' ELSE actual END) FILTER (name = 'retrieval') AS class,
        any_value(value) FILTER (name = 'recall_narrow' AND dimensions IS NULL) AS recall_narrow,
        any_value(value) FILTER (name = 'recall_pool' AND dimensions IS NULL) AS recall_pool,
        list_sort(list(value::BIGINT) FILTER (name = 'rank')) AS ranks,
        any_value(value::BIGINT) FILTER (name = 'deepest_rank') AS deepest_rank,
        any_value(status) FILTER (name = 'answer') AS answer
    FROM events WHERE type IN ('ScoreRecorded', 'VerdictRecorded') GROUP BY ALL
)
SELECT
    run_id, case_id, repeat, labels['group'] AS "group", labels['lang'] AS lang, labels['difficulty'] AS difficulty,
    class, recall_narrow, recall_pool, ranks, deepest_rank, answer, TRY(labels['wordings']::INTEGER) AS wordings,
    TRY(text ->> 'query') AS query, labels['variant'] AS variant, labels['written_by'] AS written_by,
    labels['copied_words'] IS NOT NULL AS copies_document
FROM golden LEFT JOIN outcomes USING (run_id, case_id, repeat) LEFT JOIN bodies ON hash = content_hash;

-- Each group of wordings. One with a wording that was not searched is incomplete, and gets no figures.
CREATE OR REPLACE VIEW paraphrase_groups AS
WITH counted AS (
    SELECT
        run_id, "group",
        max(wordings) AS wordings,
        count(DISTINCT case_id) = max(wordings) AND count(class) = count(*) AS complete,
        count(*) FILTER (class = 'Ok') AS ok,
        count(*) FILTER (class = 'MisRanked') AS misranked,
        count(*) FILTER (class = 'Missing') AS missing,
        CASE WHEN complete THEN max(recall_narrow) - min(recall_narrow) END AS spread,
        CASE WHEN complete THEN min(recall_narrow) END AS worst,
        count(*) FILTER (answer <> 'not_applicable') AS checked,
        count(*) FILTER (answer = 'passed') AS right_answers,
        count(*) FILTER (answer = 'failed') AS wrong_answers
    FROM paraphrase_queries WHERE "group" IS NOT NULL GROUP BY run_id, "group"
)
SELECT
    run_id, "group", wordings, ok, misranked, missing, spread, worst,
    CASE
        WHEN NOT complete THEN 'incomplete'
        WHEN worst IS NULL THEN 'unlabelled'
        WHEN spread = 0 AND worst = 1 THEN 'consistent'
        WHEN missing > misranked THEN 'B-dominant'
        ELSE 'A-dominant'
    END AS diagnosis,
    worst IS NOT NULL AND ok = 0 AS always_fails,
    CASE
        WHEN checked = 0 THEN NULL
        WHEN NOT complete OR right_answers + wrong_answers < checked THEN 'incomplete'
        WHEN wrong_answers = 0 THEN 'consistent'
        WHEN right_answers = 0 THEN 'all wrong'
        ELSE 'mixed'
    END AS answers
FROM counted;

-- Each paraphrase run. Without groups, their figures are NULL and not zero.
CREATE OR REPLACE VIEW paraphrase_runs AS
WITH started AS (
    SELECT run_id, data -> '$.recipe.settings' AS settings
    FROM events WHERE seq = 0 AND (data ->> '$.recipe.suite') = 'paraphrase'
), by_group AS (
    SELECT
        run_id,
        count(*) AS groups,
        count(*) FILTER (diagnosis = 'consistent') AS fully_consistent,
        count(*) FILTER (diagnosis = 'A-dominant') AS a_dominant,
        count(*) FILTER (diagnosis = 'B-dominant') AS b_dominant,
        avg(spread) AS mean_spread,
        count(*) FILTER (always_fails) AS always_failing,
        count(*) FILTER (diagnosis = 'incomplete') AS incomplete,
        count(*) FILTER (diagnosis = 'unlabelled') AS unlabelled,
        nullif(count(answers), 0) AS answered,
        sum((answers = 'consistent')::INTEGER)::BIGINT AS answers_consistent
    FROM paraphrase_groups GROUP BY run_id
), depths AS (
    SELECT run_id, max(value)::BIGINT AS deepest_rank FROM scores WHERE name = 'deepest_rank' GROUP BY run_id
)
SELECT
    run_id, by_group.* EXCLUDE (run_id),
    settings ->> 'retriever' AS retriever,
    TRY((settings ->> 'expand')::BOOLEAN) AS expanded,
    TRY((settings ->> 'narrow')::BIGINT) AS narrow,
    TRY((settings ->> 'pool')::BIGINT) AS pool,
    deepest_rank,
    coalesce(deepest_rank BETWEEN 1 AND pool - 1, false) AS pool_possibly_truncated
FROM started LEFT JOIN by_group USING (run_id) LEFT JOIN depths USING (run_id);

-- trec_eval's measures at each of a list of cutoffs, for each searched query with labels. `unit` is documents or chunks.
CREATE OR REPLACE MACRO paraphrase_metrics(run, cutoffs) AS TABLE
WITH logged AS (
    SELECT
        case_id, repeat,
        any_value(TRY(dimensions['documents']::BIGINT)) AS documents, list(value) FILTER (name = 'rank') AS ranks,
        any_value(TRY(dimensions['chunks']::BIGINT)) AS chunks, list(value) FILTER (name = 'chunk_rank') AS chunk_ranks,
        max(value) FILTER (name = 'chunks_returned') AS chunks_returned
    FROM events
    WHERE run_id = run AND name IN ('golden-queries.jsonl', 'deepest_rank', 'rank', 'chunk_rank', 'chunks_returned')
    GROUP BY ALL HAVING bool_or(name = 'deepest_rank')
), labelled AS (
    SELECT case_id, repeat, 'documents' AS unit, documents AS expected, ranks FROM logged WHERE documents > 0
    UNION ALL
    -- A retriever that names no chunks has no figures for them.
    SELECT case_id, repeat, 'chunks', chunks, chunk_ranks FROM logged
    WHERE chunks > 0 AND (SELECT max(chunks_returned) FROM logged) > 0
), cut AS (
    SELECT *, [rank FOR rank IN coalesce(ranks, []) IF rank <= cutoff] AS found
    FROM labelled, (SELECT DISTINCT unnest(cutoffs) AS cutoff)
)
SELECT
    case_id, repeat, unit, cutoff,
    (len(found) > 0)::DOUBLE AS hit_rate,
    len(found) / cutoff AS precision,
    len(found) / expected AS recall,
    coalesce(1 / list_min(found), 0) AS mrr,
    coalesce(list_sum([1 / log2(rank + 1) FOR rank IN found]), 0)
        / list_sum([1 / log2(rank + 1) FOR rank IN generate_series(1, least(expected, cutoff))]) AS ndcg
FROM cut;

-- The means of those measures at a run's narrow and pool depths.
CREATE OR REPLACE MACRO paraphrase_mean_metrics(run) AS TABLE
SELECT
    unit, cutoff, count(*) AS queries, favg(hit_rate) AS hit_rate, favg(precision) AS precision,
    favg(recall) AS recall, favg(mrr) AS mrr, favg(ndcg) AS ndcg
FROM paraphrase_metrics(run, (SELECT [narrow, pool] FROM paraphrase_runs WHERE run_id = run))
GROUP BY ALL ORDER BY unit DESC, cutoff;

-- What building the index cost. A replayed call took the time that the log holds for it from when it was live.
CREATE OR REPLACE MACRO paraphrase_index_cost(run) AS TABLE
WITH timed AS (
    SELECT request_hash, response_hash, max(duration_ms) AS live_ms
    FROM calls WHERE case_id IN ('shared:aliases', 'shared:embeddings') AND source = 'live' GROUP BY ALL
)
SELECT
    case_id[8:] AS work, count(*) AS calls, sum(prompt_tokens)::BIGINT AS prompt_tokens,
    sum(completion_tokens)::BIGINT AS completion_tokens,
    CASE WHEN count(live_ms) = count(*) THEN sum(coalesce(duration_ms, live_ms)) / 1000 END AS call_seconds,
    any_value(value)::BIGINT AS documents_without_aliases
FROM calls LEFT JOIN timed USING (request_hash, response_hash)
LEFT JOIN (FROM scores WHERE run_id = run AND name = 'documents_without_aliases') USING (run_id, case_id)
WHERE run_id = run AND starts_with(case_id, 'shared:') GROUP BY ALL ORDER BY work;

-- A run's consistency, its MRR and nDCG at the narrow depth, and what its index cost, in one row.
-- Only groups and queries that the `other` run has figures for count too, so that an outage cannot look like a gain.
CREATE OR REPLACE MACRO paraphrase_gain_and_cost(run, other) AS TABLE
SELECT
    groups, fully_consistent, a_dominant, b_dominant, mean_spread, queries, mrr, ndcg,
    CASE WHEN work = 0 THEN 0 ELSE tokens END AS index_tokens, CASE WHEN work = 0 THEN 0 ELSE seconds END AS index_seconds
FROM (
    SELECT
        count(*) AS groups, count(*) FILTER (diagnosis = 'consistent') AS fully_consistent,
        count(*) FILTER (diagnosis = 'A-dominant') AS a_dominant, count(*) FILTER (diagnosis = 'B-dominant') AS b_dominant,
        avg(spread) AS mean_spread
    FROM paraphrase_groups WHERE run_id = run AND spread IS NOT NULL
        AND "group" IN (SELECT "group" FROM paraphrase_groups WHERE run_id = other AND spread IS NOT NULL)
)
CROSS JOIN (
    SELECT count(*) AS queries, favg(mrr) AS mrr, favg(ndcg) AS ndcg
    FROM paraphrase_metrics(run, (SELECT [narrow] FROM paraphrase_runs WHERE run_id = run))
    WHERE unit = 'documents' AND case_id IN (SELECT case_id FROM scores WHERE run_id = other AND name = 'recall_narrow')
)
CROSS JOIN (
    SELECT
        count(*) AS work, sum(prompt_tokens + coalesce(completion_tokens, 0))::BIGINT AS tokens,
        CASE WHEN count(call_seconds) = count(*) THEN sum(call_seconds) END AS seconds
    FROM paraphrase_index_cost(run)
);

-- The groups with a wording that did better or worse in run b than in run a: by narrow recall, then by pool recall.
CREATE OR REPLACE MACRO paraphrase_changes(a, b) AS TABLE
WITH wordings AS (
    SELECT
        "group", case_id,
        [favg(recall_narrow) FILTER (run_id = a), favg(recall_pool) FILTER (run_id = a)] AS in_a,
        [favg(recall_narrow) FILTER (run_id = b), favg(recall_pool) FILTER (run_id = b)] AS in_b
    -- An IN list would not reach through the view's join, and every run in the log would be read.
    FROM (FROM paraphrase_queries WHERE run_id = a UNION ALL FROM paraphrase_queries WHERE run_id = b)
    GROUP BY ALL HAVING list_count(in_a || in_b) = 4
), moved AS (
    SELECT "group", count(*) FILTER (in_b > in_a) AS better, count(*) FILTER (in_b < in_a) AS worse
    FROM wordings GROUP BY ALL HAVING better + worse > 0
)
SELECT
    "group",
    CASE
        WHEN better = 0 THEN 'hurt'
        WHEN worse > 0 THEN 'mixed'
        WHEN later.diagnosis = 'consistent' THEN 'rescued'
        ELSE 'helped'
    END AS change,
    earlier.diagnosis AS before, later.diagnosis AS after, better AS wordings_better, worse AS wordings_worse
FROM moved
JOIN (FROM paraphrase_groups WHERE run_id = a) AS earlier USING ("group")
JOIN (FROM paraphrase_groups WHERE run_id = b) AS later USING ("group")
ORDER BY list_position(['hurt', 'mixed', 'rescued', 'helped'], change), "group";

-- What the diagnosis points to, and then whatever qualifies it, a sentence or two a row.
CREATE OR REPLACE MACRO paraphrase_remedy(run) AS TABLE
WITH seen AS (
    SELECT
        max(value) FILTER (name = 'recall_pool') = 0 AS nothing_found,
        bool_or(dimensions['phrases'] IS NOT NULL) AND NOT bool_or(name = 'answer') AS unanswered
    FROM events WHERE run_id = run AND name IN ('recall_pool', 'golden-queries.jsonl', 'answer')
), totals AS (
    SELECT
        *, retriever IN ('lexical', 'vector', 'hybrid') AS built_in,
        groups || CASE WHEN groups = 1 THEN ' group' ELSE ' groups' END AS counted_groups,
        deepest_rank || CASE WHEN deepest_rank = 1 THEN ' document' ELSE ' documents' END AS counted_matches
    FROM paraphrase_runs WHERE run_id = run
)
SELECT unnest(list_filter([
    CASE
        WHEN groups IS NULL THEN
            'These queries have no groups, so consistency was not measured. Give wordings of one question one `group`.'
        WHEN mean_spread IS NULL THEN 'No group could be diagnosed.'
        -- The built-in retriever is never cut short: it returns fewer only when fewer documents match.
        WHEN pool_possibly_truncated AND b_dominant > 0 AND NOT built_in THEN
            format('Deepen the search first: none went past rank {} of a pool of {}, so an A may be showing as a B.',
                deepest_rank, pool)
        WHEN b_dominant > a_dominant THEN
            format('Vocabulary gap (B) in {} of {}: the documents are not in the top {}, so no reranker can help. ',
                b_dominant, counted_groups, pool)
            || CASE WHEN expanded THEN 'Expansion has not closed it: try multilingual embeddings, or a better model for aliases.'
                ELSE 'Try document expansion (--set expand=true, or the suite paraphrase-expand for your own retriever), or multilingual embeddings.' END
        WHEN a_dominant > 0 THEN
            format('Ranking (A) in {} of {}: the documents are in the top {} but below rank {}. Try a reranker.',
                a_dominant, counted_groups, pool, narrow)
        ELSE format('None is needed: every diagnosed group finds its documents in the top {}.', narrow)
    END,
    CASE WHEN b_dominant BETWEEN 1 AND a_dominant
        THEN format('Vocabulary gap (B) too, in {} of {}, where no reranker can help.', b_dominant, counted_groups) END,
    CASE WHEN pool_possibly_truncated AND built_in
        THEN format('At most {} matched a query, fewer than the pool, so the classes say little.', counted_matches) END,
    CASE WHEN nothing_found THEN 'No search found an expected document. Check that both sides use the same ids.' END,
    CASE WHEN incomplete > 0 THEN format('Groups left out because a wording was not searched: {}.', incomplete) END,
    CASE WHEN unlabelled > 0 THEN format('Groups left out because they expect no documents: {}.', unlabelled) END,
    CASE WHEN unanswered THEN 'Answers were not checked. With a model, --set answer=true checks them.' END
], lambda advice: advice IS NOT NULL)) AS remedy
FROM totals, seen;

-- Each paraphrase query's group, lang, difficulty and variant, as case labels.
CREATE OR REPLACE VIEW paraphrase_labels AS
SELECT run_id, case_id, label, dimensions[label] AS value
FROM events, (VALUES ('group'), ('lang'), ('difficulty'), ('variant')) AS known(label)
WHERE type = 'ArtifactProduced' AND name = 'golden-queries.jsonl' AND repeat = 0 AND dimensions[label] IS NOT NULL;
