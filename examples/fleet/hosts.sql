-- The host that differs: where a function's share of its CPU time is furthest
-- above the share on the service's other hosts. With few samples, the
-- difference is noise.
WITH used AS (
    SELECT
        service,
        host,
        leaf,
        sum(cpu_ns) AS cpu_ns,
        sum(samples) AS samples
    FROM 'lake/samples/**/*.parquet'
    WHERE cpu_ns > 0
    GROUP BY ALL
),

sums AS (
    SELECT
        *,
        sum(cpu_ns) OVER (PARTITION BY service, host) AS on_host,
        sum(cpu_ns) OVER (PARTITION BY service, leaf) - cpu_ns AS on_others,
        sum(cpu_ns) OVER (PARTITION BY service) AS in_service
    FROM used
)

SELECT
    service,
    host,
    leaf,
    samples,
    round(100 * cpu_ns / on_host, 1) AS percent_here,
    round(100 * on_others / (in_service - on_host), 1) AS percent_elsewhere
FROM sums
WHERE in_service > on_host
ORDER BY percent_here - percent_elsewhere DESC
LIMIT 20;
