-- Verdicts that both passed and failed among the repeats of a run.
SELECT case_id, verdict, passed, decided AS repeats, passed / decided AS pass_rate
FROM stability(getvariable('run')) WHERE flaky ORDER BY abs(pass_rate - 0.5), case_id, verdict, nth
