-- The gravest change among the verdicts of each cell that changed, keyed as the matrix's columns are.
SELECT
    case_id,
    [coalesce(dimensions[axis], if(axis = 'name', name, NULL)) FOR axis IN $across::VARCHAR[]] AS column_key,
    unnest(arg_min({change: if(value_changed, 'new_value', change), status_a: status_a, status_b: status_b}, gravity))
FROM (
    SELECT *, list_position($gravest_first::VARCHAR[], if(value_changed, 'new_value', change)) AS gravity
    FROM diff_verdicts($a, $b)
)
WHERE gravity IS NOT NULL
GROUP BY case_id, column_key
