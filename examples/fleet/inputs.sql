-- The slowest inputs: each context value in each run, and whether it computed
-- or waited.
WITH inputs AS (
    SELECT
        *,
        unnest(contexts) AS context
    FROM 'lake/samples/**/*.parquet'
)

SELECT
    context.key,
    context.value,
    host,
    sum(wall_ns) / 1e9 AS wall_s,
    sum(cpu_ns) / 1e9 AS cpu_s,
    sum(ready_ns) / 1e9 AS ready_s,
    sum(wait_ns) / 1e9 AS wait_s,
    epoch(max(end_time) - min(time)) AS elapsed_s
FROM inputs
GROUP BY context.key, context.value, host, run_id
ORDER BY wall_s DESC
LIMIT 20;
