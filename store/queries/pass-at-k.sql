-- The chance that a case passes in at least one of k repeats (pass@k), and in all k (pass^k).
FROM pass_at_k(getvariable('run'))
