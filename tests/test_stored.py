"""Files that earlier releases wrote must open, and mean the same. Add files for a new format; never replace these."""

from pathlib import Path

import numpy as np
import pytest

import hnwm

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version, solver, horizon", [(1, hnwm.Balls(), 32), (2, hnwm.Euler(16), 8)])
def test_data_model_and_gate(version, solver, horizon):
    data, gate = (
        hnwm.read(STORED / f"data-{version}.h5"),
        hnwm.load_gate(STORED / f"gate-{version}.safetensors", solver),
    )
    result = gate.run(data.states[:, 0], horizon, data.params)
    for name, expected in np.load(STORED / f"answers-{version}.npz").items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=1e-3, atol=1e-4)
