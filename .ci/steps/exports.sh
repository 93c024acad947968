#!/bin/bash
# Gives our exports to go tool pprof, flamegraph.pl, speedscope, the Firefox Profiler and Chromium.
set -euo pipefail
source .ci/env.sh
export PATH=$PATH:$NODE_PATH/.bin

script=sprofile-merge/src/export/svg/flame.js
helpers=sprofile-merge/tests/consumers
eslint --config $helpers/eslint.config.cjs $script $helpers
tsc --noEmit --strict --allowJs --checkJs --target es2022 $script
cargo test --workspace --test merge -- --ignored consumers::
