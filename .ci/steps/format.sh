#!/bin/bash
# Checks logs with other readers: zstd, and a Python one that follows SPEC.md.
set -euo pipefail

venv=${SPROFILE_CI_TOOLS:-$HOME/.cache/sprofile-ci}/python
command -v zstd >/dev/null || { apt-get update -qq && apt-get install -qq -y zstd; }
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH=$venv/bin:$PATH
pip install --quiet --disable-pip-version-check mypy ruff zstandard

source=sprofile-format/tests/python
ruff check --no-cache --line-length 100 --extend-select E,B,I,UP,ANN --ignore ANN401 "$source"
ruff format --no-cache --line-length 100 --check "$source"
mypy --strict --cache-dir /dev/null "$source"
cargo test --workspace --all-features --test format -- --ignored interop
