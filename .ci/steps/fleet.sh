#!/bin/bash
# Checks Parquet with DuckDB, and lints the fleet examples. Spark has its own command, .ci/spark.sh.
set -euo pipefail
source .ci/env.sh

sources=(examples/fleet sprofile-merge/tests/consumers)
ruff check --no-cache --line-length 100 --extend-select E,B,I,UP,ANN "${sources[@]}"
ruff format --no-cache --line-length 100 --check "${sources[@]}"
mypy --strict --ignore-missing-imports --follow-imports skip --cache-dir /dev/null examples/fleet
# Our columns are named time, key and value, which it would have quoted or renamed.
sqlfluff lint --dialect duckdb --exclude-rules references examples/fleet
cargo test --workspace --test merge -- --ignored engines::duckdb
