"""A case goes to the cheapest tier that can keep the promise, and the promise is for the whole."""

import numpy as np
import pytest
from steppers import Drift

import hnwm
from hnwm.metrics import rmse


class Rough:
    """A model of `Drift` whose error, and whose probe, grow with the label. It counts the cases that it is asked."""

    def __init__(self, size):
        self.size, self.asked = size, 0

    def advance(self, state, horizon, params=None):
        self.asked += len(state)
        later = Drift().advance(state, horizon, params)
        later[:, 0] += self.size * later[:, 1] * (horizon / 4) ** 2
        return later


@pytest.mark.parametrize("solver", [Drift(), None])
def test_each_case_goes_to_the_cheapest_tier_that_can_keep_the_promise(solver):
    models, tolerance = [Rough(1 / 0.4), Rough(1 / 0.8)], 0.5**0.5  # good for labels up to 0.4 and 0.8
    gate = hnwm.Gate(models, solver).calibrate(hnwm.simulate(Drift(), 600, "val"), tolerance=tolerance, horizons=[4])
    cases = hnwm.simulate(Drift(), 3000, "test").cases(4)
    models[1].asked = 0
    result, label = gate.run(cases.state, 4, cases.params), cases.state[:, 1]
    assert models[1].asked <= 3 * (result.tier != 0).sum()  # a probe is three calls
    assert set(result.tier[label < 0.3]) <= {0, -1} and set(result.tier[(label > 0.45) & (label < 0.7)]) <= {1, -1}
    assert np.array_equal(result.tier == -1, result.deferred) and result.deferred[label > 0.87].all()
    assert all((result.tier == tier).mean() > 0.25 for tier in (0, 1))
    for tier, stepper in {0: models[0], 1: models[1], -1: solver or models[1]}.items():
        assert np.array_equal(result.state[result.tier == tier], stepper.advance(cases.state, 4)[result.tier == tier])
    error = rmse(result.state, cases.truth)[~result.deferred]
    assert (error > tolerance).mean() <= 0.05 and (error <= result.bound[~result.deferred]).mean() >= 0.85


def test_a_tier_that_can_accept_nothing_is_not_asked():
    models = [Rough(5), Rough(0.05)]
    gate = hnwm.Gate(models, Drift()).calibrate(hnwm.simulate(Drift(), 300, "val"), tolerance=0.05, horizons=[4])
    models[0].asked = 0
    assert 1 in gate.run(hnwm.simulate(Drift(), 50, "test").states[:, 0], 4).tier and not models[0].asked
    with pytest.raises(ValueError, match="needs tolerance"):
        gate.calibrate(hnwm.simulate(Drift(), 50, "val"), keep=0.5)


def test_a_gate_with_tiers_round_trips_through_a_file(tmp_path):
    balls = hnwm.Balls()
    quick = hnwm.fit(hnwm.simulate(balls, 500), steps=200, horizons=range(1, 9), progress=False)
    val, cases = hnwm.simulate(balls, 800, "val"), hnwm.simulate(balls, 600, "test").cases(8)
    tolerance = float(np.quantile(rmse(quick.advance(cases.state, 8, cases.params), cases.truth), 0.93))
    gate = hnwm.Gate([quick, hnwm.load("balls")], balls).calibrate(val, tolerance=tolerance, horizons=[8])
    gate.run(cases.state, 8, cases.params)
    gate.save(tmp_path / "gate")
    again = hnwm.load_gate(tmp_path / "gate", balls)
    first, second = (one.run(cases.state, 8, cases.params) for one in (gate, again))
    assert set(first.tier) == {-1, 0, 1} and np.array_equal(first.tier, second.tier)
    assert np.array_equal(first.state, second.state) and repr(again) == repr(gate)


def test_tiers_share_one_balance_so_they_are_checked_no_more_than_one_model():
    val, state = hnwm.simulate(Drift(), 600, "val"), np.random.default_rng(0).random((10_000, 2)) * [1000, 0.38]
    state[::2, 1] = 0.5 + state[::2, 1] / 2
    checks = []
    for models in ([Rough(1 / 0.4), Rough(1 / 0.8)], Rough(1 / 0.8)):
        result = hnwm.Gate(models, Drift()).calibrate(val, tolerance=0.5**0.5, horizons=[4]).run(state, 4)
        assert set(result.reason) == {"", "audit"}
        checks.append((result.reason == "audit").sum())
    assert checks[0] < 1.25 * checks[1]


def test_a_later_tier_opens_on_the_few_cases_that_the_first_leaves():
    models, val = [Rough(1 / 0.85), Rough(0.01)], hnwm.simulate(Drift(), 200, "val")
    gate = hnwm.Gate(models, Drift(), audit=False).calibrate(val, tolerance=0.5**0.5, horizons=[4])
    cases = hnwm.simulate(Drift(), 1000, "test").cases(4)
    result = gate.run(cases.state, 4)
    assert 0.05 < (result.tier == 1).mean() < 0.23 and (rmse(result.state, cases.truth) > 0.5**0.5).mean() <= 0.05
