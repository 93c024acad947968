#!/bin/bash
# Kills the agent and a real S3 server in the middle of thousands of uploads, and checks the totals.
set -euo pipefail
cd "$(dirname "$0")/.."
.ci/tools.sh
source .ci/env.sh

cargo test --workspace --test merge -- --ignored fleet::s3::slow_
