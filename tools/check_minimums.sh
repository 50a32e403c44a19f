#!/usr/bin/env bash
# In a new environment, install the lowest version that settings.ini allows of each dependency, and run pytest there.
# The arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

grep -E '^((notebooks|formats|cluster|rl|onnx)_)?requirements' settings.ini | cut -d= -f2- | xargs -n 1 |
  sed 's/>=/==/' >"$work/minimums.txt"
python -m venv "$work/env"
export PATH="$work/env/bin:$PATH"
pip install --quiet --requirement "$work/minimums.txt" --editable . pytest pytest-xdist hypothesis playwright
OMP_NUM_THREADS=1 pytest -q -n 2 "$@"
