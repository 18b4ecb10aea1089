-- Cohen's kappa of a 2 by 2 table: yes from both, from the first alone, from the second alone, and from neither.
CREATE OR REPLACE MACRO kappa(a, b, c, d) AS 2 * (a * d - b * c) / nullif((a + b) * (b + d) + (a + c) * (c + d), 0);

-- Each measure's kappa, given the name of a table (measure, case_id, label, judged) with one row a case. Its 95%
-- interval is that of Fleiss, Cohen and Everitt with half a case added to each cell, so it never shrinks to a point.
CREATE OR REPLACE MACRO kappas(pairs) AS TABLE
WITH counted AS (
    SELECT
        measure, count(*) AS cases, count(*) FILTER (label AND judged) AS yes_yes,
        count(*) FILTER (label AND NOT judged) AS yes_no, count(*) FILTER (NOT label AND judged) AS no_yes,
        count(*) FILTER (NOT label AND NOT judged) AS no_no
    FROM query_table(pairs) GROUP BY measure
), shares AS (
    SELECT
        measure, cases, kappa(yes_yes, yes_no, no_yes, no_no) AS estimate, cases + 2 AS n, (yes_yes + 0.5) / n AS a,
        (yes_no + 0.5) / n AS b, (no_yes + 0.5) / n AS c, (no_no + 0.5) / n AS d
    FROM counted
), centred AS (
    SELECT *, kappa(a, b, c, d) AS k, (a + b) * (a + c) + (c + d) * (b + d) AS chance FROM shares
), reached AS (
    SELECT *, 1.959964 / (1 - chance) * sqrt((
        a * (1 - (2 * a + b + c) * (1 - k)) ^ 2 + d * (1 - (2 * d + b + c) * (1 - k)) ^ 2
        + (1 - k) ^ 2 * (b * (a + 2 * c + d) ^ 2 + c * (a + 2 * b + d) ^ 2) - (k - chance * (1 - k)) ^ 2
    ) / n) AS reach
    FROM centred WHERE estimate IS NOT NULL
)
SELECT
    measure, cases, estimate AS kappa, greatest(least(k - reach, estimate), -1) AS low,
    least(greatest(k + reach, estimate), 1) AS high
FROM reached;

-- A judge's agreement with labels, its kappa, its yeses among the cases labelled no and its noes among those labelled
-- yes, each with a 95% interval. Takes the same table. A figure that the cases do not define is NULL.
CREATE OR REPLACE MACRO agreement(pairs) AS TABLE
WITH given AS (FROM query_table(pairs)), tested AS (
    SELECT [measure, 'agreement'] AS measure, case_id, label = judged AS value FROM given
    UNION ALL
    SELECT [measure, CASE WHEN label THEN 'false no' ELSE 'false yes' END], case_id, label <> judged FROM given
), figures AS (
    SELECT measure[1] AS measure, measure[2] AS figure, passed AS count, cases, rate AS value, low, high
    FROM clustered_rates('tested')
    UNION ALL
    SELECT measure, 'kappa', NULL, cases, kappa, low, high FROM kappas('given')
)
SELECT measure, figure, count, cases, value, low, high
FROM (SELECT DISTINCT measure FROM given)
CROSS JOIN (VALUES (1, 'agreement'), (2, 'kappa'), (3, 'false yes'), (4, 'false no')) AS listed(place, figure)
LEFT JOIN figures USING (measure, figure)
ORDER BY measure, place;
