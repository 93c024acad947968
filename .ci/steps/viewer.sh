#!/bin/bash
# Lints and type-checks the viewer, and drives it in Chromium on freshly recorded logs.
set -euo pipefail

command -v chromium >/dev/null || { apt-get update -qq && apt-get install -qq -y chromium; }
command -v npm >/dev/null || { apt-get update -qq && apt-get install -qq -y nodejs npm; }
npm ci --prefix tests/viewer --prefer-offline --no-audit --no-fund --silent
export PATH=$PWD/tests/viewer/node_modules/.bin:$PATH

web=sprofile-merge/src/viewer/web
prettier --print-width 100 --check "$web"/*.js "$web"/*.css tests/viewer/*.js
eslint --config tests/viewer/eslint.config.js "$web" tests/viewer/*.js
tsc --project tests/viewer
# This builds nothing new after the other steps, and leaves the two programs in target/debug.
cargo test --workspace --all-features --no-run --quiet
node --test --test-reporter spec --test-timeout 300000 tests/viewer/report.test.js
