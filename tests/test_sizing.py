"""`fit` sizes the network to the solver. The solver's time is set by hand, so that nothing here depends on a clock."""

from dataclasses import replace

import numpy as np
import pytest

import hnwm
from hnwm.models.network import choose_architecture
from hnwm.training import sizing


@pytest.fixture(scope="module")
def system():
    return hnwm.Oregonator(size=32, length=12.5)


@pytest.fixture(autouse=True)
def known_passes(monkeypatch):
    "A pass takes a second for each feature of each position."
    monkeypatch.setattr(sizing, "pass_seconds", lambda rung, spec, guided: rung.widths[0] * 1024 / rung.patch**2)


def timed(system, seconds):
    data = hnwm.simulate(system, 6, frames=5, progress=False)
    return hnwm.Trajectories(data.states, params=data.params, spec=replace(data.spec, step_seconds=seconds))


def size(model):
    return model.network.architecture.patch, model.network.architecture.widths[0]


def test_the_time_of_a_step_travels_with_training_data(system, tmp_path):
    hnwm.simulate(system, 3, frames=5, path=tmp_path / "train.h5", progress=False)
    assert hnwm.read(tmp_path / "train.h5")[1:].spec.step_seconds > 0
    assert hnwm.simulate(system, 3, frames=5, progress=False).split(0.3)[0].spec.step_seconds > 0


@pytest.mark.parametrize(("seconds", "wanted"), [(1e9, (1, 48)), (48 * 64 * 10, (4, 48)), (1e3, (8, 32)), (1, (1, 48))])
def test_the_largest_network_that_is_quick_enough(system, seconds, wanted):
    assert size(hnwm.fit(timed(system, seconds), minutes=1e-4, progress=False)) == wanted


def test_a_budget_in_steps_repeats_whatever_the_clock_said(system):
    first, second = (hnwm.fit(timed(system, seconds), steps=2, batch=2, progress=False) for seconds in (1e3, 1e9))
    assert first.network.architecture.widths == choose_architecture(system.spec).widths
    state = hnwm.simulate(system, 2, "val", frames=2, progress=False).states[:, 0]
    assert np.array_equal(first.advance(state, 3), second.advance(state, 3))
    with pytest.raises(ValueError, match="speed_up needs"):
        hnwm.fit(timed(system, 1e3), steps=2, speed_up=10)


def test_a_resumed_run_keeps_its_network(system, tmp_path):
    settings = {"minutes": 1e-4, "checkpoint": tmp_path / "run", "progress": False}
    assert [size(hnwm.fit(timed(system, seconds), **settings)) for seconds in (1e3, 1e9)] == [(8, 32)] * 2


def test_crops_are_true_cases_in_the_units_of_the_whole():
    from hnwm.models.guide import Guide
    from hnwm.training.batches import Batches, CroppedBatches

    gas = hnwm.Euler(16)
    data = hnwm.simulate(gas, 4, frames=6, progress=False)
    batch = CroppedBatches(Batches(data, [5], 8), Guide(gas, data.spec), side=8)(3)
    assert batch.state.shape == (8, 4, 8, 8)
    assert np.allclose(batch.guess, batch.truth, rtol=1e-5, atol=1e-6)  # this guide is the solver itself
    assert np.isclose(batch.means[:, None, 0], data.states[:, 0, 0].mean(axis=(1, 2))).any(axis=1).all()
