#!/bin/bash
# Checks the agent against real servers and Parquet with DuckDB, and lints the fleet examples.
# What takes longer has its own commands: .ci/outages.sh and .ci/spark.sh.
set -euo pipefail
source .ci/env.sh

sources=(examples/fleet sprofile-merge/tests/consumers)
ruff check --no-cache --line-length 100 --extend-select E,B,I,UP,ANN "${sources[@]}"
ruff format --no-cache --line-length 100 --check "${sources[@]}"
mypy --strict --ignore-missing-imports --follow-imports skip --cache-dir /dev/null examples/fleet
# Our columns are named time, key and value, which it would have quoted or renamed.
sqlfluff lint --dialect duckdb --exclude-rules references examples/fleet
kubernetes-validate --strict examples/fleet/kubernetes.yaml
# They mostly wait for their servers to start.
cargo test --workspace --test merge -- --ignored engines::duckdb fleet:: --skip ::slow_ --test-threads 6
