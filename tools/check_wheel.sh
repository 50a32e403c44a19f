#!/usr/bin/env bash
# In a new environment outside the checkout, install a built wheel and then the committed code from a git URL, with no
# extras. Each time, run the demo and the README's example.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

mkdir source
(cd "$root" && git ls-files -z --cached --others --exclude-standard hnwm setup.py settings.ini pyproject.toml README.md \
  MANIFEST.in LICENSE | xargs -0 cp --parents --target-directory "$work/source")
awk '/^```python/ {inside = 1; next} /^```/ && inside {exit} inside' "$root/README.md" >example.py
python -m venv env
export PATH="$work/env/bin:$PATH"
unset PYTHONPATH

pip wheel --quiet --no-deps ./source
pip install --quiet --no-compile --constraint "$root/constraints.txt" hnwm-*.whl
hnwm demo
python example.py | grep accepted
python - <<'PY'
from importlib.resources import files
from importlib.util import find_spec

import hnwm
from hnwm.core import refused

assert all((files("hnwm") / name).is_file() for name in ("py.typed", "__init__.pyi"))
assert "site-packages" in hnwm.__file__
assert not any(map(find_spec, ["nbdev", "IPython", "ipywidgets", "gymnasium", "netCDF4"]))
with refused('pip install ".[rl]"', ModuleNotFoundError):
    hnwm.record("Pendulum-v1", 1)
with refused('pip install ".[notebooks]"', ModuleNotFoundError):
    hnwm.explorer()
PY

pip install --quiet --no-deps --force-reinstall "git+file://$root"
hnwm demo balls
python example.py | grep accepted
