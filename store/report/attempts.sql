-- A run's live attempts, in equal slices of its time.
WITH timed AS (
    SELECT answered, epoch(logged_at) - min(epoch(logged_at)) OVER () AS second FROM attempts WHERE run_id = $run
), sliced AS (
    SELECT *, greatest(max(second) OVER (), 0.001) AS seconds FROM timed
)
SELECT
    least(floor(second / seconds * $slices), $slices - 1)::INTEGER AS slice,
    seconds,
    count(*) FILTER (answered) AS answered,
    count(*) FILTER (NOT answered) AS unanswered
FROM sliced GROUP BY ALL ORDER BY slice
