#!/bin/bash
# The recorder's tests in an optimised build, with those that are slow or need root or perf.
set -euo pipefail

command -v perf >/dev/null || { apt-get update -qq && apt-get install -qq -y linux-perf; }
e2e() { cargo test --release -p sprofile-tests --test e2e -- "$@"; }

e2e accuracy:: contexts:: hostile:: parser:: waits::
e2e --ignored ::slow_ ::as_root_ ::with_perf_
e2e --ignored ::alone_
