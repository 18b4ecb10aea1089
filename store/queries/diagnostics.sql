-- The commonest errors and warnings that engines and other tools printed.
WITH ran AS (
    SELECT case_id, repeat, position, service, response_hash AS hash
    FROM calls WHERE run_id = getvariable('run') AND kind = 'exec'
), printed AS (
    SELECT
        case_id, repeat, position, service, TRY(text ->> 'exit_code') <> '0' AS failed,
        list_filter(
            [trim(line) FOR line IN split(concat_ws(chr(10), TRY(text ->> 'stderr'), TRY(text ->> 'stdout')), chr(10))],
            lambda line: line <> ''
        ) AS lines
    FROM ran JOIN bodies_of((SELECT list(hash) FROM ran)) USING (hash)
), flagged AS (
    SELECT *, [line FOR line IN lines IF regexp_matches(line, '(?i)(error|warning|exception)\b.*:')] AS marked FROM printed
), found AS (
    SELECT case_id, repeat, position, service, unnest(if(marked = [] AND failed, lines[:1], marked)) AS line FROM flagged
)
SELECT
    service, count(DISTINCT (case_id, repeat, position)) AS calls, count(DISTINCT case_id) AS cases,
    min(case_id) AS example_case,
    -- Line and column numbers would keep like messages apart.
    regexp_replace(line, '([:(,]|\bline |\bcolumn )\d+', '\1N', 'g') AS diagnostic
FROM found GROUP BY service, diagnostic ORDER BY calls DESC, service, diagnostic
