"""`fit` takes short leaps where a chain of them is far better, and such a model works wherever another does."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import hnwm
from hnwm.evaluation import evaluate
from hnwm.training import leaps, loop


@pytest.fixture(scope="module", autouse=True)
def brief_trials():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leaps, "_LEAST_STEPS", 1)
        patch.setattr(leaps, "TRIAL_SHARE", 0.6)
        yield


def as_from_a_file(data):
    return hnwm.Trajectories(np.asarray(data.states), spec=replace(data.spec, step_seconds=None))


LORENZ = hnwm.Lorenz(dt=0.01)
SETTINGS = {"steps": 60, "batch": 64, "validations": 2}


@pytest.fixture(scope="module")
def train():
    return as_from_a_file(hnwm.simulate(LORENZ, 20, frames=100))


@pytest.fixture(scope="module")
def chained(train):
    return hnwm.fit(train, **SETTINGS)


def test_chaos_gets_short_leaps_that_beat_the_long_one(train, chained):
    single = hnwm.fit(train, horizons=range(1, 65), **SETTINGS | {"steps": 170})  # as many steps, trials included
    assert chained.horizon < chained.span == 64 == single.horizon == single.span
    cases = hnwm.simulate(LORENZ, 100, "test", frames=100).cases(32)
    ours, theirs = (np.abs(model.advance(cases.state, 32) - cases.truth).mean() for model in (chained, single))
    assert ours < 0.5 * theirs


def test_noise_that_short_leaps_cannot_help_keeps_the_long_one():
    rng = np.random.default_rng(0)
    data = hnwm.Trajectories(rng.normal(size=(200, 1, 2)) + 0.5 * rng.normal(size=(200, 40, 2)))
    assert hnwm.fit(data, **SETTINGS | {"steps": 20}).horizon == 39


def test_its_span_is_saved_and_is_what_is_covered_by_default(chained, tmp_path):
    chained.save(tmp_path / "model")
    model, val = hnwm.load(tmp_path / "model"), hnwm.simulate(LORENZ, 12, "val", frames=70)
    assert (model.horizon, model.span) == (chained.horizon, 64) and "chains leaps" in repr(model)
    assert evaluate(model, val)["horizon"].max() == 64
    assert set(hnwm.Gate(model, LORENZ).calibrate(val.states[:, 0], keep=0.75).thresholds) == {64}


def test_a_gate_learns_from_questions_longer_than_a_leap(train, chained):
    val = hnwm.simulate(LORENZ, 400, "val", frames=2).states[:, 0]
    gate = hnwm.Gate(chained, LORENZ).calibrate(val[:200], keep=0.5, horizons=[32])
    better = hnwm.learn(gate, gate.run(val[200:], 32), train, steps=3)
    assert better.model.span == 64 and better.model.history[-1]["step"] == 3 and set(better.thresholds) == {32}


def test_an_interrupted_run_resumes_with_its_leap(train, chained, tmp_path, monkeypatch):
    save = loop._Run.save

    def save_and_stop(run, path):
        save(run, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Run, "save", save_and_stop)
        hnwm.fit(train, checkpoint=tmp_path / "run", **SETTINGS)
    resumed = hnwm.fit(train, checkpoint=tmp_path / "run", **SETTINGS)
    assert resumed.span == 64 and all(map(torch.equal, resumed.network.parameters(), chained.network.parameters()))
