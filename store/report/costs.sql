-- What the models' answers cost in each case of the runs, and with no case, in each run.
SELECT run_id, case_id, total_cost(cost) AS cost
FROM call_costs WHERE run_id IN (SELECT unnest($runs)) GROUP BY GROUPING SETS ((run_id, case_id), (run_id))
