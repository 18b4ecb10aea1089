-- The sum of some costs. It is unknown, and so NULL, if any of them is.
CREATE OR REPLACE MACRO total_cost(cost) AS CASE WHEN count(cost) = count(*) THEN fsum(cost) END;

-- Each answer of a model, with its `cost` in US dollars and its latency when it was live. A replayed one was not `paid`.
CREATE OR REPLACE VIEW call_costs AS
SELECT
    run_id, case_id, repeat, step, position, name AS service, prompt, model, source, prompt_tokens, completion_tokens,
    cost, CASE WHEN source = 'live' THEN cost ELSE 0 END AS paid, coalesce(latency_ms, duration_ms) AS latency_ms
FROM events
WHERE type = 'CallFinished' AND (kind = 'chat' OR model IS NOT NULL) AND status_code = 200 AND source <> 'override';

-- The totals of `call_costs` for each case that asked a model.
CREATE OR REPLACE VIEW case_costs AS
SELECT
    run_id, case_id, repeat, count(*) AS calls,
    sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(completion_tokens)::BIGINT AS completion_tokens,
    total_cost(cost) AS cost, total_cost(paid) AS paid, sum(latency_ms) AS latency_ms
FROM call_costs GROUP BY run_id, case_id, repeat;

-- The totals of `call_costs` for each run that asked a model, and how many of its calls have no price.
CREATE OR REPLACE VIEW run_costs AS
SELECT
    run_id, count(*) AS calls, count(*) - count(cost) AS unpriced_calls,
    sum(prompt_tokens)::BIGINT AS prompt_tokens, sum(completion_tokens)::BIGINT AS completion_tokens,
    total_cost(cost) AS cost, total_cost(paid) AS paid
FROM call_costs GROUP BY run_id;
