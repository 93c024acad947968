#!/bin/bash
# Runs examples/fleet/spark_job.py on a local cluster of two executors, and compares it with `top`.
# It needs Java 17 or later, and installs PySpark. Run it from the repository's root.
set -euo pipefail

venv=${SPROFILE_CI_TOOLS:-$HOME/.cache/sprofile-ci}/python
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH=$venv/bin:$PATH SPARK_LOCAL_IP=127.0.0.1 SPARK_SCALA_VERSION=2.13
pip install --quiet --disable-pip-version-check 'pyspark>=4,<5'
cargo test --package sprofile-merge --test merge -- --ignored engines::spark
