"""Files that earlier releases wrote must open, and mean the same. Add files for a new format; never replace these."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hnwm
from hnwm.models.network import Architecture

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version, solver, horizon", [(1, hnwm.Balls(), 32), (2, hnwm.Euler(16), 8)])
def test_data_model_and_gate(version, solver, horizon):
    data, gate = (
        hnwm.read(STORED / f"data-{version}.h5"),
        hnwm.load_gate(STORED / f"gate-{version}.safetensors", solver),
    )
    assert gate.audit
    gate.audit = False  # the stored answers are the model's
    result = gate.run(data.states[:, 0], horizon, data.params)
    for name, expected in np.load(STORED / f"answers-{version}.npz").items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("version, model, data", [(1, "gate-1", 1), (2, "gate-2", 2), (3, "model-3", 2)])
def test_a_model_gives_the_predictions_and_scores_that_it_gave(version, model, data):
    data, model = hnwm.read(STORED / f"data-{data}.h5")[:2], hnwm.load(STORED / f"{model}.safetensors")
    trust = hnwm.probe(model, data.states[:, 0], 70, data.params)
    for name, expected in np.load(STORED / f"trust-{version}.npz").items():
        np.testing.assert_allclose(getattr(trust, name), expected, rtol=1e-3, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_interrupted_run_resumes(version, tmp_path):
    path = shutil.copy(STORED / f"checkpoint-{version}.safetensors", tmp_path)
    data, earlier = hnwm.read(STORED / "data-1.h5"), hnwm.load(path).history
    settings = {"architecture": Architecture((16,), (1,), head=16), "checkpoint": path, "progress": False}
    for other in [{"steps": 41}, {"steps": 40, "horizons": [1, 2]}, {"steps": 40, "learning_rate": 0.1}]:
        with pytest.raises(ValueError, match="other data or settings"):
            hnwm.fit(data, **other, **settings)
    for _ in range(2):  # the second time from the file that the first rewrote
        history = hnwm.fit(data, steps=40, **settings).history
        assert [row["seconds"] for row in history[:15]] == [row["seconds"] for row in earlier]
        assert history[-1]["step"] == 40 and history[-1]["loss"] < earlier[0]["loss"]


def test_a_gate_carries_on_with_its_spot_checks():
    gate = hnwm.load_gate(STORED / "gate-3.safetensors", hnwm.Euler(16))
    assert gate.spot_checks.seen > 0
    result = gate.run(hnwm.read(STORED / "data-2.h5").states[:, 0], 8)
    for name, expected in np.load(STORED / "answers-3.npz").items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=1e-3, atol=1e-4)
