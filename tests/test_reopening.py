"""A gate opens to unfamiliar cases where solved ones show it to be safe, and nowhere else."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from steppers import Blind, Drift, Wrapped

import hnwm
from hnwm.trust.audit import Audit

RULE = hnwm.Rule(tolerance=0.1)


class Patchy(Blind):
    """Right at the calibrated speed. At others it is wrong on the share of labels that `wrong(speed)` gives."""

    def __init__(self, wrong):
        self.wrong, self.asked = wrong, 0

    def advance(self, state, horizon, params=None):
        self.asked += len(state) * (horizon == 4)
        self.rate = np.where(params["speed"] == 1, 0, self.wrong(params["speed"]))
        return super().advance(state, horizon, params)


@pytest.fixture(scope="module")
def calibration():
    val = hnwm.simulate(Drift(), 300, "val")
    return hnwm.Gate(Patchy(lambda speed: 0), Drift()).calibrate(val, tolerance=0.1, horizons=[4]).calibration


def ask(gate, count, speeds, seed=0):
    rng = np.random.default_rng(seed)
    state, params = rng.random((count, 2)) * [1000, 1], {"speed": rng.uniform(*speeds, count)}
    result = gate.run(state, 4, params)
    truth = Drift().advance(state, 4, params)
    assert np.array_equal(result.state[result.deferred], truth[result.deferred])
    return result, gate.error(result.state, truth)[~result.deferred]


@pytest.mark.parametrize("batch", [1, 50, 600])
def test_it_opens_where_the_model_is_right_and_only_near_there(calibration, batch):
    gate = hnwm.Gate(Patchy(lambda speed: speed > 3.2), Drift(), calibration=calibration)
    reasons = np.concatenate([ask(gate, batch, (2, 3), seed)[0].reason for seed in range(600 // batch)])
    assert 160 <= (reasons == "params").sum() <= 240 and "audit" in reasons and "trials have opened" in repr(gate)
    result, error = ask(gate, 1000, (2, 3), 999)
    assert len(error) > 800 and (error <= result.bound[~result.deferred]).mean() >= 0.85
    assert set(ask(gate, 2000, (3.2, 5))[0].reason) == {"params"}


def test_it_stays_shut_between_two_safe_ranges(calibration):
    gate = hnwm.Gate(Patchy(lambda speed: abs(speed - 3) < 0.5), Drift(), calibration=calibration)
    for seed in range(20):
        result, _ = ask(gate, 30, (2, 2.2) if seed % 2 else (3.8, 4), seed)
    assert result.deferred.mean() < 0.5 and set(ask(gate, 500, (2.5, 3.5))[0].reason) == {"params"}


def test_another_kind_of_state_at_the_same_distance_stays_deferred(calibration):
    gate, rng = hnwm.Gate(Blind(0), Drift(), calibration=calibration), np.random.default_rng(0)
    above = rng.random((600, 2)) * [1000, 1] + [0, 9]
    assert gate.run(above, 4).deferred.mean() < 0.7
    assert set(gate.run(above[:100] * [1, -1] + [0, 1], 4).reason) == {"state"}


@pytest.mark.parametrize("jitter", [0, 1e-3])
def test_repeated_questions_open_it_only_to_themselves(calibration, jitter):
    class Holed(Blind):
        def advance(self, state, horizon, params=None):
            in_the_hole = (abs(state[:, :1] - 500) < 200) & (abs(state[:, 1:] - 0.5) < 0.2)
            return super().advance(state, horizon, params) + (params["speed"][:, None] > 1) * in_the_hole

    gate, rng = hnwm.Gate(Holed(0), Drift(), calibration=calibration), np.random.default_rng(0)
    state = np.tile([[100, 0.05], [900, 0.95]], (200, 1))  # either side of the hole
    state = state * rng.normal(1, jitter, state.shape)
    gate.run(state, 4, {"speed": 2})
    assert gate.run(state, 4, {"speed": 2}).deferred.mean() < 0.5
    assert set(gate.run(rng.uniform(0.4, 0.6, (50, 2)) * [1000, 1], 4, {"speed": 2}).reason) == {"params"}


@pytest.mark.parametrize("rate", [0.08, 1])
def test_it_stays_shut_where_the_model_is_wrong_and_stops_asking_it(calibration, rate):
    gate = hnwm.Gate(model := Patchy(lambda speed: rate), Drift(), calibration=calibration)
    assert ask(gate, 20_000, (2, 3))[0].deferred.all()
    model.asked = 0
    assert all(ask(gate, 500, (2, 3), seed)[0].deferred.all() for seed in range(1, 41))
    assert 0 < model.asked < 0.05 * 20_000


def test_the_trials_together_keep_their_confidence_at_the_risk_itself():
    def opens(seed):
        audit, rng = Audit(), np.random.default_rng(seed)
        for _ in range(120):  # trial after trial, with no rests
            labels = rng.random((50, 3))
            labels[:, 1] = labels[:, 1] < RULE.risk
            if audit.try_on(4, labels, 1, RULE, 0.5, 1):
                return True
        return False

    assert np.mean([opens(seed) for seed in range(100)]) <= 0.1


def test_spot_checks_close_it_again_and_leave_the_familiar_cases_open(calibration):
    gate = hnwm.Gate(model := Patchy(lambda speed: 0), Drift(), calibration=calibration)
    assert len(ask(gate, 1000, (2, 3))[1]) > 600
    model.wrong = lambda speed: 0.5
    with pytest.warns(UserWarning, match="promise failing"):
        wrong = sum((ask(gate, 10, (2, 3), seed)[1] > 0.1).sum() for seed in range(100))
    assert wrong <= 40 and set(ask(gate, 1000, (2, 3))[0].reason) == {"params"} and "opened" not in repr(gate)
    assert len(ask(gate, 1000, (1, 1))[1]) > 500


@pytest.mark.parametrize("settings", [{"reopen": False}, {"audit": False}, {"solver": None}])
def test_it_needs_spot_checks_and_can_be_turned_off(calibration, settings):
    gate = hnwm.Gate(Blind(0), **{"solver": Drift()} | settings, calibration=calibration)
    state = np.random.default_rng(0).random((1000, 2)) * [1000, 1]
    assert set(gate.run(state, 4, {"speed": 2}).reason) == {"params"}


def test_a_later_tier_opens_where_the_first_cannot():
    def only_half(state, later):
        return np.where(state[:, 1:] < 0.5, later, np.nan)

    models = [Wrapped(Patchy(lambda speed: 1), only_half), Patchy(lambda speed: 0)]
    gate = hnwm.Gate(models, Drift()).calibrate(hnwm.simulate(Drift(), 300, "val"), tolerance=0.1, horizons=[4])
    result, error = ask(gate, 3000, (2, 3))
    assert set(result.tier) == {-1, 1} and len(error) > 1500 and error.max() <= 0.1


def test_threads_share_one_trial(calibration):
    gate = hnwm.Gate(Blind(0), Drift(), calibration=calibration)
    with ThreadPoolExecutor(4) as pool:
        accepted = sum(pool.map(lambda seed: len(ask(gate, 10, (2, 3), seed)[1]), range(150)))
    assert accepted > 900 and len(gate.spot_checks.at(4).reopening.regions) == 1


def test_trials_and_regions_survive_a_file_and_pickling(tmp_path):
    balls = hnwm.Balls()
    gate = hnwm.Gate(hnwm.load("balls"), balls)
    gate.calibrate(hnwm.simulate(balls, 300, "val"), tolerance=0.1, horizons=[16])
    state, params = hnwm.simulate(balls, 1500, "test").cases(16).state, {"gravity": 11.0}
    for some in np.split(state, [100, 1000]):  # in a trial, as it ends, and after it
        gate.save(tmp_path / "gate")
        copies = hnwm.load_gate(tmp_path / "gate", balls), pickle.loads(pickle.dumps(gate))
        result = gate.run(some, 16, params)
        assert all(np.array_equal(one.run(some, 16, params).reason, result.reason) for one in copies)
    assert result.deferred.mean() < 0.3 and hnwm.load_gate(tmp_path / "gate").run(state, 16, params).deferred.all()


@pytest.mark.parametrize("batch", [5, 250])
def test_after_an_alarm_it_opens_to_the_cases_that_read_lowest(batch):
    class Curved:
        """Its error grows with the label, which the probe sees, plus a `bias`, which it does not."""

        bias = 0

        def advance(self, state, horizon, params=None):
            later = Drift().advance(state, horizon, params)
            later[:, 0] += 0.005 * horizon**2 * later[:, 1] + self.bias * horizon
            return later

    model = Curved()
    gate = hnwm.Gate(model, Drift()).calibrate(hnwm.simulate(Drift(), 300, "val"), tolerance=0.1, horizons=[4])
    model.bias = 0.025  # now half of the answers are wrong
    with pytest.warns(UserWarning, match="promise failing"):
        errors = [ask(gate, batch, (1, 1), seed)[1] for seed in range(2000 // batch)]
    assert (np.concatenate(errors) > 0.1).sum() <= 0.05 * sum(map(len, errors)) + 10
    result, error = ask(gate, 1000, (1, 1), 9999)
    assert len(error) > 250 and (error > 0.1).mean() <= 0.05 and "alarm" in result.reason
