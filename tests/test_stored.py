"""Files that earlier releases wrote must open, and mean the same. Add files for a new format; never replace these."""

from pathlib import Path

import numpy as np

import hnwm

STORED = Path(__file__).parent / "stored"


def test_format_1_data_model_and_gate():
    data, gate = hnwm.read(STORED / "data-1.h5"), hnwm.load_gate(STORED / "gate-1.safetensors", hnwm.Balls())
    result = gate.run(data.states[:, 0], 32, data.params)
    for name, expected in np.load(STORED / "answers-1.npz").items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=1e-3, atol=1e-4)
