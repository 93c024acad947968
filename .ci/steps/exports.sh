#!/bin/bash
# Gives our exports to go tool pprof, flamegraph.pl, speedscope, the Firefox Profiler and Chromium.
set -euo pipefail

tools=${SPROFILE_CI_TOOLS:-$HOME/.cache/sprofile-ci}
export NODE_PATH=$tools/viewers/node_modules GOTOOLCHAIN=local
export PATH=$PATH:$tools/go/bin:$NODE_PATH/.bin

if ! command -v chromium >/dev/null || [ ! -f /usr/share/perl5/Devel/NYTProf/flamegraph.pl ]; then
    apt-get update -qq
    apt-get install -qq -y --no-install-recommends chromium libdevel-nytprof-perl >/dev/null
fi
command -v go >/dev/null || micromamba create -q -y -p "$tools/go" -c conda-forge go-nocgo
go telemetry off
# Go builds pprof on first use.
go tool -n pprof >/dev/null &
pprof=$!
[ -d "$NODE_PATH/typescript" ] || npm install --silent --prefix "$tools/viewers" \
    @firefox-devtools/profiler-cli@0.10 speedscope@1.25 playwright-core \
    eslint @eslint/js globals typescript

script=sprofile-merge/src/export/svg/flame.js
helpers=sprofile-merge/tests/consumers
eslint --config $helpers/eslint.config.cjs $script $helpers
tsc --noEmit --strict --allowJs --checkJs --target es2022 $script
wait $pprof
cargo test --workspace --all-features --test merge -- --ignored consumers::
