#!/bin/bash
# Checks Parquet with DuckDB, and lints the fleet examples. Spark has its own command, .ci/spark.sh.
set -euo pipefail

venv=${SPROFILE_CI_TOOLS:-$HOME/.cache/sprofile-ci}/python
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH=$venv/bin:$PATH
pip install --quiet --disable-pip-version-check duckdb mypy ruff sqlfluff zstandard

sources=(examples/fleet sprofile-merge/tests/consumers)
ruff check --no-cache --line-length 100 --extend-select E,B,I,UP,ANN "${sources[@]}"
ruff format --no-cache --line-length 100 --check "${sources[@]}"
mypy --strict --ignore-missing-imports --follow-imports skip --cache-dir /dev/null examples/fleet
# Our columns are named time, key and value, which it would have quoted or renamed.
sqlfluff lint --dialect duckdb --exclude-rules references examples/fleet
cargo test --workspace --all-features --test merge -- --ignored engines::duckdb
