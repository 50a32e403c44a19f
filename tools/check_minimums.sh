#!/usr/bin/env bash
# In a new environment, install the lowest version that settings.ini allows of each dependency, and run pytest there.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

lowest() { # exact pins for the lines of settings.ini that begin so
  grep -E "^($1)requirements" settings.ini | cut -d= -f2- | xargs -n 1 | sed 's/>=/==/'
}

python -m venv "$work/env"
export PATH="$work/env/bin:$PATH" OMP_NUM_THREADS=1
lowest '|notebooks_|formats_|cluster_|rl_' >"$work/first.txt"
pip install --quiet --requirement "$work/first.txt" --editable . pytest pytest-xdist hypothesis playwright
pytest -q -n 2

# The onnx extra needs a later torch, so the tests that use it run again.
lowest onnx_ >"$work/onnx.txt"
pip install --quiet --requirement "$work/onnx.txt"
grep -l onnx tests/test_*.py | xargs pytest -q -n 2
