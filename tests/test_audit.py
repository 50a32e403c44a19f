"""Spot checks hold the promise under any shift, at little cost."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from steppers import Blind, Drift

import hnwm
from hnwm.metrics import rmse
from hnwm.trust.audit import ANSWER, CHECK, CLOSED, Audit, audit_stream


def streams(rates, lengths):
    for seed in range(200):
        is_wrong = np.random.default_rng(seed).random(sum(lengths)) < np.repeat(rates, lengths)
        yield is_wrong, audit_stream(is_wrong, seed=seed)


@pytest.mark.parametrize(
    "rates, lengths",
    [
        ([0.5], [3000]),
        ([0.14], [5000]),
        ([0.07], [10_000]),
        ([0.02, 0.55], [2000, 2000]),
        ([0.02, 1], [20_000, 2000]),
    ],
)
def test_nine_streams_in_ten_never_pass_five_percent_plus_twenty(rates, lengths):
    excess = [np.cumsum((wrong - 0.05) * (actions == ANSWER)).max() for wrong, actions in streams(rates, lengths)]
    assert np.mean(np.array(excess) <= 20) >= 0.9


def test_calm_streams_are_cheap_and_seldom_alarm():
    actions = np.array([actions for _, actions in streams([0.015], [100_000])])
    assert 0.02 < (actions[:, :10_000] != ANSWER).mean() <= 0.06 and 0.01 <= (actions != ANSWER).mean() <= 0.02
    assert (actions == CLOSED).any(axis=1).mean() <= 0.05


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([0, 0.03, 0.06, 0.3, 1]), st.integers(1, 1500)), min_size=1, max_size=6))
def test_the_guarantee_holds_on_average_for_any_pattern_of_mistakes(pieces):
    rates, lengths = zip(*pieces, strict=True)
    is_wrong = np.random.default_rng(0).random(sum(lengths)) < np.repeat(rates, lengths)
    answered = np.array([audit_stream(is_wrong, seed=seed) == ANSWER for seed in range(200)])
    assert (answered & is_wrong).sum(axis=1).mean() <= (11 + 0.05 * answered.sum(axis=1).mean()) / 1.16


@pytest.mark.parametrize("batch", [1, 7, 600])
def test_batches_are_treated_as_single_questions_are(batch):
    is_wrong, audit, actions = np.random.default_rng(0).random(4200) < 0.02, Audit(), []
    for some in is_wrong.reshape(-1, batch):
        question = np.zeros(batch, np.uint64), np.zeros(batch, int)
        actions.append(audit.review(4, *question, lambda rows, some=some: (some[rows], 0.0 * rows), 0.05)[0])
    assert np.array_equal(np.concatenate(actions), audit_stream(is_wrong))
    assert audit.checked == (audit_stream(is_wrong) == CHECK).sum()


def blind_gate(**settings):
    val = hnwm.simulate(Drift(), 400, "val")
    return hnwm.Gate(Blind(0.005), Drift(), **settings).calibrate(val, tolerance=0.1, horizons=[2, 4])


def questions(count, seed, wrong=0.0):
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(count) < wrong, rng.uniform(0, 0.005, count), rng.random(count))
    return np.stack([rng.integers(1000, size=count), labels], axis=1)


def test_a_gate_stops_where_it_is_wrong_says_so_and_reopens_on_new_evidence():
    gate = blind_gate()
    calm = gate.run(state := questions(2000, 0), 4)
    assert 0.03 < (calm.reason == "audit").mean() < 0.2 and "alarm" not in calm.reason
    assert np.array_equal(calm.state[calm.deferred], Drift().advance(state, 4)[calm.deferred])

    with pytest.warns(UserWarning, match="promise failing at horizon 4"):
        shifted = gate.run(state := questions(500, 1, wrong=0.5), 4)
    assert np.array_equal(shifted.state, Drift().advance(state, 4)) and "ALARM at 4 steps" in repr(gate)
    assert gate.run(questions(2000, 2, wrong=0.1), 4).deferred.all()
    assert gate.run(questions(100, 3), 4).deferred.all() and not gate.run(questions(100, 3), 2).deferred.all()
    assert gate.run(questions(2000, 4), 4).deferred.mean() < 0.4 and "ALARM" not in repr(gate)


def test_audit_false_turns_the_checks_off():
    assert "audit" not in blind_gate(audit=False).run(questions(500, 0), 4).reason


def test_checks_repeat_for_a_seed_and_survive_pickling():
    gate, state = blind_gate(), questions(500, 0)
    first = gate.run(state, 4).reason
    assert np.array_equal(first, blind_gate().run(state, 4).reason)
    assert not np.array_equal(first, blind_gate(seed=1).run(state, 4).reason)
    copied = pickle.loads(pickle.dumps(gate))
    assert np.array_equal(copied.run(state, 4).reason, second := gate.run(state, 4).reason)
    assert not np.array_equal(first, second)


def test_a_gate_made_afresh_for_each_question_still_checks_some():
    calibration = blind_gate().calibration
    fresh = (hnwm.Gate(Blind(0.005), Drift(), calibration=calibration) for _ in range(100))
    reasons = [gate.run(one[None], 4).reason[0] for gate, one in zip(fresh, questions(100, 0), strict=True)]
    assert 10 < reasons.count("audit") < 40


def test_threads_share_one_account():
    gate, batches = blind_gate(), [questions(10, seed, wrong=0.6 * (seed >= 200)) for seed in range(400)]
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda state: gate.run(state, 4), batches))
    reasons, audit = np.concatenate([result.reason for result in results]), gate.spot_checks
    assert audit.seen == np.isin(reasons, ["", "audit", "alarm"]).sum() and audit.checked == (reasons == "audit").sum()
    error = rmse(np.concatenate([result.state for result in results]), Drift().advance(np.concatenate(batches), 4))
    assert audit.alarms == 1 and (error > 0.1).sum() <= 0.05 * (reasons == "").sum() + 20


def test_an_alarm_survives_saving_even_without_a_solver(tmp_path):
    balls = hnwm.Balls()
    gate = hnwm.Gate(hnwm.load("balls"), balls, check_ranges=False)
    gate.calibrate(hnwm.simulate(balls, 400, "val"), tolerance=0.01, horizons=[64])
    cases = hnwm.simulate(balls, 100, "test").cases(64)
    with pytest.warns(UserWarning, match="promise failing"):
        gate.run(cases.state, 64, {"restitution": 0.6})
    gate.save(tmp_path / "gate")
    for solver in (balls, None):
        result = hnwm.load_gate(tmp_path / "gate", solver).run(cases.state, 64, cases.params)
        assert result.deferred.all() and "alarm" in result.reason


def test_bounds_that_the_checks_find_too_tight_are_widened():
    balls = hnwm.Balls()
    gate = hnwm.Gate(hnwm.load("balls"), balls, check_ranges=False)
    gate.calibrate(hnwm.simulate(balls, 400, "val"), tolerance=1.0, horizons=[64])
    state, params = hnwm.simulate(balls, 2000, "test").cases(64).state, {"restitution": 0.6}
    result = gate.run(state, 64, params)
    covered = (rmse(result.state, balls.advance(state, 64, params)) <= result.bound)[~result.deferred]
    assert gate.spot_checks.watches[64].widening > 1.5 and len(covered) > 1000 and covered.mean() >= 0.85


def test_horizons_share_one_account():
    val = hnwm.simulate(Drift(), 300, "val", frames=25)
    calm, wrong = (hnwm.Gate(Blind(0.005), Drift()).calibrate(val, tolerance=0.1) for _ in range(2))
    reasons = np.concatenate([calm.run(questions(100, seed), 2 + seed % 23).reason for seed in range(100)])
    assert 0.02 < (reasons == "audit").mean() <= 0.06
    with warnings.catch_warnings(action="ignore"):
        answers = sum((~wrong.run(questions(4, seed, wrong=1), 2 + seed % 23).deferred).sum() for seed in range(200))
    assert answers <= 20


def test_a_batch_in_order_of_trajectory_raises_no_false_alarm():
    for seed in range(5):
        gate, state = blind_gate(seed=seed), questions(500, seed, wrong=0.01).repeat(20, axis=0)
        state[:, 0] = (state[:, 0] + np.tile(np.arange(20), 500)) % 1000
        assert "alarm" not in gate.run(state, 4).reason


def test_a_solver_that_is_down_is_no_evidence_against_the_model():
    gate = blind_gate()
    gate.solver.solve = lambda *question: 1 / 0
    with pytest.warns(UserWarning, match="solver failed"):
        result = gate.run(questions(200, 0), 4)
    assert np.array_equal(result.failed, result.deferred) and result.deferred.mean() < 0.35
    assert not gate.spot_checks.failed and not gate.spot_checks.alarms
