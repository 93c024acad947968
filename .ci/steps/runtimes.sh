#!/bin/bash
# Records programs that were written elsewhere: git, xz, cargo, Node, Python and Ruby.
set -euo pipefail

tools=${SPROFILE_CI_TOOLS:-$HOME/.cache/sprofile-ci}
if ! command -v git >/dev/null || ! command -v xz >/dev/null || ! command -v node >/dev/null; then
    apt-get update -qq && apt-get install -qq -y git xz-utils nodejs
fi
# Debian's Python and Ruby are too old to write perf maps.
[ -x "$tools/runtimes/bin/ruby" ] ||
    micromamba create -q -y -p "$tools/runtimes" -c conda-forge python=3.13 'ruby>=4'
export PATH=$tools/runtimes/bin:$PATH
command -v ruff >/dev/null || python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore ruff

ruff check --no-cache --line-length 100 --extend-select E,B,I,UP tests/scripts/pool.py
node --check tests/scripts/hot.js
ruby -wc tests/scripts/hot.rb >/dev/null
cargo test --workspace --all-features --test e2e -- --ignored runtimes
