"""The torch module, the fast path that is derived from it, and the ONNX file that is exported from it."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import hnwm
from hnwm.core import take
from hnwm.core.constraints import Constraint


def assert_close(got, expected, share=1e-4):
    """Within this share of the largest expected value."""
    got = got.detach().numpy() if isinstance(got, torch.Tensor) else got
    assert got.shape == expected.shape and np.abs(got - expected).max() <= share * np.abs(expected).max()


def run_onnx(model, folder, dtype):
    session = pytest.importorskip("onnxruntime").InferenceSession
    model.export(folder / "model.onnx", dtype)
    session = session(folder / "model.onnx")
    return lambda state, horizon, params: session.run(None, {"state": state, "horizon": np.array(horizon), **params})[0]


@pytest.fixture(scope="module")
def driven():
    """A briefly trained model that takes actions."""
    return hnwm.fit(hnwm.simulate(hnwm.Pendulum(), 20, frames=20), steps=30)


def test_the_module_gives_what_advance_and_the_probe_give(shipped):
    _, _, model, cases = shipped
    question = 100, take(cases.params, slice(3))
    trust, ours = hnwm.probe(model, cases.state[:3], *question), model.module().probe(cases.state[:3], *question)
    assert_close(model.module()(torch.tensor(cases.state[:3]), *question), trust.prediction)
    for name, value in ours._asdict().items():
        assert_close(value, getattr(trust, name), 1e-2)


def test_gradients_match_finite_differences_through_chained_leaps(shipped):
    _, system, model, cases = shipped
    module, names = model.to("cpu").module().double(), list(system.defaults)
    state = torch.tensor(system.advance(cases.state[:1], 8), dtype=torch.float64)

    def total(size, *values):
        return module(state * size, 70, dict(zip(names, values, strict=True))).square().mean()

    inputs = [0.99, *(cases.params[name][0] for name in names)]
    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in inputs]
    assert all(gradient != 0 for gradient in torch.autograd.grad(total(*inputs), inputs))
    assert torch.autograd.gradcheck(total, inputs, eps=1e-7, atol=1e-6, rtol=1e-2)


def test_the_module_takes_actions_and_scenes(driven):
    state = hnwm.simulate(hnwm.Pendulum(), 4, frames=2).states[:, 0]
    actions = torch.linspace(-3, 3, 4 * 19).view(4, 19, 1).requires_grad_()
    later = driven.module()(torch.tensor(state), 19, actions=actions)
    assert_close(later, driven.advance(state, 19, actions=actions))
    assert torch.autograd.grad(later.sum(), actions)[0][1:3].abs().min() > 0

    balls, scene = hnwm.load("balls"), hnwm.simulate(hnwm.Balls(), 6, frames=2).states[:, 0].T[None]
    assert_close(balls.module().probe(torch.tensor(scene), 20).score, hnwm.probe(balls, scene, 20).score, 1e-2)


@pytest.mark.parametrize(
    ("shape", "params", "message"),
    [
        ((9,), None, r"state\[None\]"),
        ((2, 9), {"g": torch.ones(2)}, "unknown"),
        ((2, 9), {"gravity": torch.ones(3)}, "shape"),
    ],
)
def test_the_module_refuses_bad_input(shape, params, message):
    with pytest.raises(ValueError, match=message):
        hnwm.load("balls").module()(torch.zeros(shape), 4, params)


def fused_step(network):
    for weight in network.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.AdamW(network.parameters(), fused=True).step()


def halved(network):
    return {name: value / 2 for name, value in network.state_dict().items()}


EDITS = {
    "optimiser": fused_step,
    "load": lambda network: network.load_state_dict(halved(network)),
    "assign": lambda network: network.load_state_dict(halved(network), assign=True),
    "one number through data": lambda network: network.heads.change.bias.data[3].add_(0.1),
    "numpy": lambda network: network.heads.change.weight.detach().numpy().fill(0),
    "signs": lambda network: network.heads.change.weight.data.neg_(),
    "new data": lambda network: setattr(network.heads.change.bias, "data", torch.ones(9)),
    "statistics": lambda network: network.scaling.change_scale.mul_(2),
    "another kind of layer": lambda network: setattr(network.heads, "change", torch.nn.Linear(128, 9)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_fast_path_is_never_stale(edit):
    model, state = hnwm.load("balls"), hnwm.simulate(hnwm.Balls(), 8, frames=2).states[:, 0]
    before = model.advance(state, 32)
    EDITS[edit](model.network)
    after = model.advance(state, 32)
    assert np.abs(after - before).max() > 0.01
    assert_close(model.module()(torch.tensor(state), 32), after)


def test_onnx_matches_advance(shipped, tmp_path):
    name, _, model, cases = shipped
    state = cases.state[:3].copy()
    if name == "euler":
        state[1, 3] *= 9  # a hot gas is fast, so that its leap takes several passes
        assert model.module().plan(torch.tensor(state), torch.tensor(50.0), {})[2].tolist()[1] > 1
    exported = run_onnx(model, tmp_path, state.dtype.type)
    for rows, horizon in [([0], 1), ([0, 1, 2], 64), ([0, 1, 2], 101)]:
        question = state[rows], horizon, take(cases.params, rows)
        assert_close(exported(*question), model.advance(*question))


def test_onnx_takes_actions(driven, tmp_path):
    exported, data = run_onnx(driven, tmp_path, np.float64), hnwm.simulate(hnwm.Pendulum(), 4, frames=2)
    for horizon in (1, 8, 19, 24):
        actions = np.random.default_rng(0).uniform(-3, 3, (4, horizon, 1))
        question = data.states[:, 0].astype(float), horizon, data.params | {"actions": actions}
        assert_close(exported(*question), driven.advance(*question))


@dataclass(frozen=True)
class Inside(Constraint):
    radius: float

    def margin(self, state):
        return 1 - np.linalg.norm(state / self.radius, axis=1)

    def repair(self, state):
        return state / ((state / self.radius).norm(dim=1, keepdim=True) / 0.999).clamp(min=1)


@pytest.mark.parametrize("size", [1.0, 1e-30])
def test_a_systems_own_constraint_holds_in_every_back_end(size, tmp_path):
    def start(rng):
        return size * np.array([np.cos(angle := rng.uniform(0, 7)), np.sin(angle)]), {"turn": rng.uniform(0.1, 0.3)}

    def step(state, turn):
        return np.cos(turn) * state + np.sin(turn) * state[::-1] * [-1, 1]

    system = hnwm.from_step(step, start, constraint=Inside(1.001 * size), dtype=np.float32)
    data = hnwm.simulate(system, 40, frames=9)
    hnwm.fit(data, steps=20).save(tmp_path / "model")
    model, question = hnwm.load(tmp_path / "model"), (data.states[:, 0], 20, data.params)
    later = model.advance(*question)
    assert system.possible(later).all() and model.spec.constraint.margin(later).min() < 0.0011  # it was repaired
    assert_close(model.module()(*question), later)
    assert_close(run_onnx(model, tmp_path, np.float32)(*question), later)
    with pytest.raises(ValueError, match="breaks the rule Inside"):
        model.advance(2 * question[0], *question[1:])


def test_the_retired_gas_flag_is_not_ignored():
    class Old(hnwm.System):
        channels, gas = ("density", "momentum", "energy"), True

    with pytest.raises(ValueError, match="PositivePressure"):
        Old().advance(np.ones((1, 3)), 1)
