"""A user's own backbone gets everything that the built-in one gets."""

import numpy as np
import pytest
import torch
from test_module import assert_close, run_onnx
from test_training import diffusing, skill
from torch import nn

import hnwm
from hnwm.training.batches import Batches


class Plain(nn.Module):
    def __init__(self, inputs, outputs, conditions):
        super().__init__()
        self.conv, self.gain = nn.Conv1d(inputs, outputs, 5, padding=2), nn.Linear(conditions, outputs)

    def forward(self, x, condition):
        return self.conv(x) * (1 + self.gain(condition)[..., None])


class Awkward(Plain):
    """It has complex weights, running statistics, dropout, and a matrix that is never used."""

    def __init__(self, inputs, outputs, conditions):
        super().__init__(inputs, outputs, conditions)
        self.modes = nn.Parameter(torch.randn(outputs, 9, dtype=torch.complex64))
        self.norm, self.drop, self.unused = nn.BatchNorm1d(outputs), nn.Dropout(0.05), nn.Linear(16, 16)

    def forward(self, x, condition):
        x = super().forward(x, condition)
        return self.drop(self.norm(x + torch.fft.irfft(torch.fft.rfft(x) * self.modes) / 10))


@pytest.mark.parametrize("network", [Plain, Awkward])
def test_it_learns_and_is_saved_and_gated(network, tmp_path):
    train, val = diffusing((16,), 120).split(0.5)
    model, cases = hnwm.fit(train, network=network, steps=100, batch=16), val.cases(8)
    assert isinstance(model.network.backbone, network) and skill(model) < 0.5
    model.save(tmp_path / "model")
    again = hnwm.load(tmp_path / "model", network=network)
    assert np.array_equal(again.advance(cases.state, 8, cases.params), model.advance(cases.state, 8, cases.params))
    gate = hnwm.Gate(again).calibrate(val, keep=0.75, horizons=[8])
    assert 0.1 < gate.run(cases.state, 8, cases.params).deferred.mean() < 0.5
    assert gate.run(cases.state, 8, {"nu": 5.0}).deferred.all()


@pytest.mark.parametrize("network", [None, Awkward])
def test_an_interrupted_run_ends_with_the_same_weights(network, tmp_path, monkeypatch):
    data, draw, before = diffusing((16,)), Batches.__call__, torch.get_rng_state()
    settings = {"network": network, "steps": 20, "validations": 4, "batch": 16, "keep_best": False}
    whole = hnwm.fit(data, **settings)

    def interrupted(batches, step):
        if step == 12:
            raise KeyboardInterrupt
        return draw(batches, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Batches, "__call__", interrupted)
        hnwm.fit(data, checkpoint=tmp_path / "run", **settings)
    with pytest.raises(ValueError, match="other data or settings"):
        hnwm.fit(data, checkpoint=tmp_path / "run", **settings | {"network": Plain})
    resumed = hnwm.fit(data, checkpoint=tmp_path / "run", **settings)
    assert all(map(torch.equal, whole.network.tensors().values(), resumed.network.tensors().values()))
    assert torch.equal(before, torch.get_rng_state())


def test_it_exports_to_onnx(tmp_path):
    data = diffusing((16,))
    model, question = hnwm.fit(data, network=Plain, steps=10), (data.states[:, 0], 20, data.params)
    assert_close(run_onnx(model, tmp_path, np.float64)(*question), model.advance(*question))


def test_mistakes_are_named(tmp_path):
    class Narrow(Plain):
        def forward(self, x, condition):
            return x

    data = diffusing((16,))
    hnwm.fit(data, network=Plain, steps=1).save(tmp_path / "model")
    for call, message in [
        (lambda: hnwm.fit(data, network=Narrow, steps=1), r"must return \(batch, outputs"),
        (lambda: hnwm.fit(data, network=Plain(1, 1, 1), steps=1), "must be a class"),
        (lambda: hnwm.load(tmp_path / "model"), "network=Plain"),
        (lambda: hnwm.load(tmp_path / "model", network=Awkward), "pass the one that was trained"),
        (lambda: hnwm.load("balls", network=Plain), "leave out"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
