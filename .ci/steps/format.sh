#!/bin/bash
# Checks logs with other readers: zstd, and a Python one that follows SPEC.md.
set -euo pipefail
source .ci/env.sh

source=sprofile-format/tests/python
ruff check --no-cache --line-length 100 --extend-select E,B,I,UP,ANN --ignore ANN401 "$source"
ruff format --no-cache --line-length 100 --check "$source"
mypy --strict --cache-dir /dev/null "$source"
cargo test --workspace --test format -- --ignored interop
