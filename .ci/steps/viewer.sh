#!/bin/bash
# Lints and type-checks the viewer, and drives it in Chromium on freshly recorded logs.
set -euo pipefail
export PATH=$PWD/tests/viewer/node_modules/.bin:$PATH

web=sprofile-merge/src/viewer/web
prettier --print-width 100 --check "$web"/*.js "$web"/*.css tests/viewer/*.js
eslint --config tests/viewer/eslint.config.js "$web" tests/viewer/*.js
tsc --project tests/viewer
node --test --test-reporter spec --test-timeout 300000 tests/viewer/report.test.js
