"""Converts a fleet's logs to Parquet on Spark's executors, and adds them up with Spark SQL.

    spark-submit spark_job.py --logs /shared/logs --lake /shared/lake --folded fleet.folded

The logs and the lake must be on storage that every executor has mounted at the same path.
Running it again, or on logs that were converted before, counts nothing twice.
"""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from pyspark import SparkFiles
from pyspark.sql import SparkSession

LOGS_PER_COMMAND = 200
# What sprofile-merge says, with status 1, when none of its inputs is a log.
NOTHING_READ = "no log could be read"

TOP = """
SELECT leaf, sum({column}) AS value FROM samples
GROUP BY leaf HAVING value > 0 ORDER BY value DESC, leaf LIMIT {top}
"""

# Folded text has no escapes: a name must hold no `;` or line break, nor end in a lone number.
FOLDED = r"""
SELECT regexp_replace(
           array_join(transform(stack, f -> regexp_replace(replace(f, ';', ':'), r'\p{{Cc}}', '?')), ';'),
           r' ([0-9.]*)$', '_$1') AS line,
       (sum({column}) + 500) div 1000 AS microseconds
FROM samples GROUP BY line HAVING microseconds > 0 ORDER BY line
"""  # noqa: E501


def convert(logs: Iterable[str], program: str, options: list[str]) -> Iterator[str]:
    """Runs on an executor, and yields the command's notes. Only a failure to write is fatal."""
    remaining = iter(logs)
    while batch := list(islice(remaining, LOGS_PER_COMMAND)):
        command = [SparkFiles.get(program), "--jobs=1", *options, "--", *batch]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0 and NOTHING_READ not in done.stderr:
            raise RuntimeError(done.stderr)
        yield from (line for line in done.stderr.splitlines() if NOTHING_READ not in line)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--logs", type=Path, required=True, help="a folder of .sprof files")
    parser.add_argument("--lake", type=Path, required=True, help="the folder for Parquet files")
    parser.add_argument("--folded", type=Path, help="write folded stacks here")
    parser.add_argument("--measure", choices=["cpu", "ready", "wait", "wall"], default="cpu")
    parser.add_argument("--resolution", default="1m", help="the width of a time bucket")
    parser.add_argument("--symbols", type=Path, help="a shared folder of binaries or debug files")
    parser.add_argument("--top", type=int, default=20, help="how many functions to print")
    parser.add_argument("--program", default="sprofile-merge", help="it is sent to the executors")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    program = shutil.which(arguments.program)
    if program is None:
        sys.exit(f"{arguments.program} is not on PATH; install it, or give --program")
    logs = sorted(str(path) for path in arguments.logs.resolve().rglob("*.sprof"))
    if not logs:
        sys.exit(f"there are no .sprof files under {arguments.logs}")
    lake, name = arguments.lake.resolve(), Path(program).name
    options = [f"--output={lake}/", f"--resolution={arguments.resolution}"]
    if arguments.symbols:
        options.append(f"--symbols={arguments.symbols.resolve()}")

    spark = SparkSession.builder.appName("sprofile fleet").getOrCreate()
    # A service may be named like a number.
    spark.conf.set("spark.sql.sources.partitionColumnTypeInference.enabled", "false")
    context = spark.sparkContext
    context.addFile(str(Path(program).absolute()))
    tasks = max(2 * context.defaultParallelism, len(logs) // LOGS_PER_COMMAND)
    notes = context.parallelize(logs, tasks).mapPartitions(
        lambda some: convert(some, name, options)
    )
    for note in notes.collect():
        print(note, file=sys.stderr)

    spark.read.parquet(f"file://{lake}/samples").createOrReplaceTempView("samples")
    column = f"{arguments.measure}_ns"
    total = spark.sql(f"SELECT coalesce(sum({column}), 0) FROM samples").collect()[0][0]
    print(f"{total}\tin all ({column})")
    for leaf, value in spark.sql(TOP.format(column=column, top=arguments.top)).collect():
        print(f"{value}\t{''.join(c if c.isprintable() else ascii(c)[1:-1] for c in leaf)}")
    if arguments.folded:
        with arguments.folded.open("w", encoding="utf-8") as out:
            for line, value in spark.sql(FOLDED.format(column=column)).toLocalIterator():
                out.write(f"{line} {value}\n")
    spark.stop()


if __name__ == "__main__":
    main()
