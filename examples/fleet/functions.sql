-- The costliest functions: CPU seconds in each one itself, and with all that
-- it calls.
WITH stacks AS (
    SELECT
        stack,
        leaf,
        sum(cpu_ns) AS cpu_ns
    FROM 'lake/samples/**/*.parquet'
    WHERE cpu_ns > 0
    GROUP BY ALL
),

-- A recursive function counts once in a stack.
calls AS (
    SELECT
        leaf,
        cpu_ns,
        unnest(list_distinct(stack)) AS name
    FROM stacks
)

SELECT
    name,
    coalesce(sum(cpu_ns) FILTER (name = leaf), 0) / 1e9 AS self_s,
    sum(cpu_ns) / 1e9 AS inclusive_s
FROM calls
GROUP BY name
ORDER BY self_s DESC, inclusive_s DESC
LIMIT 20;
