"The package imports each public name on first use."

import subprocess
import sys

import hnwm


def test_every_public_name_imports():
    assert {"Cases", "Gate", "Rule"} <= set(hnwm.__all__)
    assert [getattr(hnwm, name).__name__ for name in hnwm.__all__] == hnwm.__all__


def test_a_solver_does_not_import_torch():
    script = "import sys, hnwm; hnwm.simulate(hnwm.Lorenz(), 1, frames=2); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
