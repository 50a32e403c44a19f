"Training for long runs: the cases that feedback adds, and the ramp on every back end."

from dataclasses import replace

import numpy as np
import pytest
import torch

import hnwm
from hnwm.training.batches import Batches
from hnwm.training.chains import Chains

SMALL = {"steps": 12, "batch": 4, "horizons": [1, 2, 4], "validations": 1, "progress": False}


def spreading(scale=1.0, **settings):
    "A line with a concentration that cannot be negative, and a channel of either sign."

    def step(state):
        return 0.9 * state + 0.04 * (np.roll(state, 1, 1) + np.roll(state, -1, 1))

    def start(rng):
        return scale * np.stack([rng.random(16) * (rng.random(16) < 0.3), rng.normal(size=16)])

    settings = {"limits": {"c": (0, np.inf)}} | settings
    return hnwm.from_step(step, start, channels=("c", "w"), periodic=True, frames=12, dtype=np.float32, **settings)


def test_a_chain_starts_from_the_prediction_and_ends_at_the_truth_with_its_own_actions():
    system = hnwm.Pendulum()
    data = hnwm.simulate(system, 6, frames=20)
    model, batches = hnwm.fit(data, **SMALL), Batches(data, [1, 2, 4], size=4)
    batch = Chains(batches, batches, model, share=0.5)(3)
    first, second, actions = slice(4, 6), slice(6, 8), batch.params["actions"]
    assert np.array_equal(batch.state[:4], batches(3).state) and batch.horizon[4:].tolist() == [4] * 4
    assert np.allclose(batch.state[second], model.advance(batch.state[first], 4, actions=actions[first]))
    both = np.concatenate([actions[first], actions[second]], axis=1)
    assert np.allclose(batch.truth[second], system.advance(batch.state[first], 8, actions=both), atol=1e-4)


@pytest.mark.parametrize(("guided", "scale"), [(False, 1.0), (True, 1.0), (False, 1e-25), (False, 1e25)])
def test_the_ramp_is_the_same_on_every_path_and_leaves_signed_channels_alone(tmp_path, guided, scale):
    system = spreading(scale)
    data = hnwm.simulate(system, 10)
    guide = hnwm.from_step(lambda state: 0.95 * state, system.draw) if guided else None
    if guide:
        guide.channels, guide.shape, guide.defaults = ("c", "w"), (16,), {}
        guide.spec = system.spec
    model = hnwm.fit(data, guide=guide, quiet=0.01, feedback=0.5, **SMALL)
    assert model.network.ramped == [True, False]
    model.save(tmp_path / "model.safetensors")
    state = data.states[:, 0]
    fast = hnwm.load(tmp_path / "model.safetensors", guide=guide).advance(state, 4) / scale
    assert np.allclose(fast, model.to("cpu").advance(state, 4) / scale, atol=1e-5)
    assert fast[:, 0].min() >= 0 and fast[:, 1].min() < -0.5

    plain = model.to(None)
    plain.network.architecture = replace(plain.network.architecture, ramp=False)
    assert not np.allclose(fast[:, 0], plain.advance(state, 4)[:, 0] / scale, atol=1e-3)


def test_quiet_makes_a_background_more_exact():
    def step(state):  # bumps decay onto a faint background
        return 0.002 + (state - 0.002) * 0.8

    def start(rng):
        return 0.002 + rng.random((1, 32)) * (rng.random((1, 32)) < 0.3)

    data = hnwm.simulate(hnwm.from_step(step, start, limits={"c0": (0, 2)}, frames=6), 60)
    cases, settings = data.cases(4), SMALL | {"steps": 120, "batch": 8}
    background = np.isclose(cases.truth, 0.002)
    errors = [
        np.abs(hnwm.fit(data, quiet=quiet, **settings).advance(cases.state, 4) - 0.002)[background].mean()
        for quiet in (0, 0.01)
    ]
    assert errors[1] < errors[0] / 2


def test_a_run_with_feedback_resumes_exactly(tmp_path, monkeypatch):
    data, settings = hnwm.simulate(spreading(), 10), SMALL | {"feedback": 0.5, "quiet": 0.01, "validations": 3}
    whole, draw = hnwm.fit(data, **settings), Chains.__call__

    def interrupted(self, step):
        if step == 6:
            raise KeyboardInterrupt
        return draw(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Chains, "__call__", interrupted)
        hnwm.fit(data, checkpoint=tmp_path / "run", **settings)
    with pytest.raises(ValueError, match="other data or settings"):
        hnwm.fit(data, checkpoint=tmp_path / "run", **settings | {"feedback": 0.25})
    resumed = hnwm.fit(data, checkpoint=tmp_path / "run", **settings)
    assert all(map(torch.equal, whole.network.parameters(), resumed.network.parameters()))


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="limits"):
        hnwm.fit(hnwm.simulate(spreading(limits={}), 10), quiet=0.01, **SMALL)
    with pytest.raises(ValueError, match="three frames"):
        hnwm.fit(hnwm.simulate(spreading(), 10, frames=2), feedback=0.5, **SMALL | {"horizons": [1]})
    with pytest.raises(ValueError, match="from 0 to 1"):
        hnwm.Recipe(feedback=2)
