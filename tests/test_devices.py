"""Work stays on the device that it was given. Torch's "meta" device has no values, so any read of one from it fails."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import hnwm
from hnwm.models.surrogate import Surrogate
from hnwm.training import loop
from hnwm.training.batches import Batches
from hnwm.training.feeding import Ahead, DeviceBatches
from hnwm.training.loss import Loss

SYSTEMS = {"euler": lambda: hnwm.Euler(16), "oregonator": lambda: hnwm.Oregonator(16, 6.25), "balls": hnwm.Balls}


@pytest.fixture(scope="module", params=list(SYSTEMS))
def trained(request):
    data = hnwm.simulate(SYSTEMS[request.param](), 8, frames=12)
    return data, hnwm.fit(data, steps=3, validations=1)


def test_batches_made_on_a_device_are_the_same_as_the_pool_turns_over(trained):
    data, _ = trained
    lazy = data.part(np.arange(8), np.zeros(8, int), data.lengths)
    reference, other = (Batches(lazy, [1, 4], 8, memory=40 * data.frame_bytes, reuse=4) for _ in range(2))
    assert len(reference.pool.held) < len(reference.pool.windows)
    on_device = DeviceBatches(other, "cpu")
    for step in range(6):
        ours, theirs = on_device(step), reference(step)
        assert np.array_equal(ours.state, theirs.state) and np.array_equal(ours.truth, theirs.truth)
        assert np.array_equal(ours.horizon, theirs.horizon) and ours.ranges.params == theirs.ranges.params
        assert np.allclose(ours.ranges.states, theirs.ranges.states, atol=1e-5)
        assert ours.ranges.time_scale == pytest.approx(theirs.ranges.time_scale, rel=1e-5)


def test_a_training_step_never_reads_a_value_from_the_device(trained):
    data, model = trained
    network = copy.deepcopy(model.network).to("meta")
    batch = DeviceBatches(Batches(data, [1, 4], 4), "meta")(0)
    total, _ = Loss(replace(model, network=network), False, 0).forward(batch)
    total.backward()
    assert batch.state.is_meta and all(weight.grad.is_meta for weight in network.heads.change.parameters())


@pytest.mark.parametrize("feed", [lambda draw, _: DeviceBatches(draw, "cpu"), lambda draw, _: Ahead(draw)])
def test_each_way_to_feed_a_gpu_gives_the_same_weights(trained, feed, monkeypatch):
    data, model = trained
    monkeypatch.setattr(loop, "quickest", feed)
    again = hnwm.fit(data, steps=3, validations=1)
    assert all(map(torch.equal, again.network.parameters(), model.network.parameters()))


def test_a_tensor_comes_back_on_its_device(trained, monkeypatch):
    data, model = trained
    cases = data.cases(8)
    question = torch.from_numpy(cases.state), 8, cases.params
    expected = hnwm.probe(model, *question)
    assert isinstance(expected.prediction, np.ndarray)

    monkeypatch.setattr(Surrogate, "leap", None)  # it hands each answer to NumPy
    moved = model.to("cpu")
    trust, later = hnwm.probe(moved, *question), moved.advance(*question)
    assert torch.equal(later, trust.prediction)
    for name in ("prediction", "error_map", "score", "estimate"):
        assert isinstance(getattr(trust, name), torch.Tensor)
        assert np.allclose(getattr(trust, name), getattr(expected, name), rtol=1e-3, atol=1e-4)


def test_a_gate_answers_a_tensor_with_a_tensor():
    balls = hnwm.Balls()
    val = hnwm.simulate(balls, 100, "val")
    gate = hnwm.Gate(hnwm.load("balls").to("cpu"), balls).calibrate(val, keep=0.75, horizons=[64])
    state = val.states[:20, 5]
    result, expected = gate.run(torch.from_numpy(state), 64), gate.run(state, 64)
    assert 0 < result.deferred.sum() < 20 and torch.equal(result.state, torch.from_numpy(expected.state))
    assert torch.equal(gate.advance(torch.from_numpy(state), 64), result.state)


def test_each_process_of_torchrun_takes_its_own_gpu(monkeypatch):
    chosen = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    for name, value in {"is_torchelastic_launched": 1, "is_initialized": 1, "get_world_size": 4, "get_rank": 3}.items():
        monkeypatch.setattr(loop.dist, name, lambda value=value: value)
    assert loop.place(None, 8) == (3, 4, "cuda:3") and chosen == ["cuda:3"]
