#!/bin/bash
# Lints and type-checks the viewer, and drives it in Chromium and Firefox.
set -euo pipefail
export PATH=$PWD/tests/viewer/node_modules/.bin:$PATH

web=sprofile-merge/src/viewer/web
prettier --print-width 100 --check "$web"/*.js "$web"/*.css tests/viewer/*.js
eslint --config tests/viewer/eslint.config.js "$web" tests/viewer/*.js
tsc --project tests/viewer
cargo test --quiet --workspace --test merge viewer_logs
node --test --test-concurrency 2 --test-reporter spec --test-timeout 300000 tests/viewer/*.test.js
node tests/viewer/random.js chromium 3 1 &
node tests/viewer/random.js firefox 1 1
wait $!
