import numpy as np
import pytest

import hnwm
from hnwm.core import take
from hnwm.metrics import rmse

BALLS = hnwm.Balls()


class Wrapped:
    """Anything with `advance`: here, another stepper with its answers tampered with."""

    def __init__(self, inner, tamper):
        self.inner, self.tamper = inner, tamper

    def advance(self, state, horizon, params=None):
        return self.tamper(np.array(state), self.inner.advance(state, horizon, params))


@pytest.fixture(scope="module")
def val():
    return hnwm.simulate(BALLS, 600, "val")


@pytest.fixture(scope="module")
def cases():
    return hnwm.simulate(BALLS, 3000, "test").cases(64)


@pytest.fixture(scope="module")
def gate(val):
    return hnwm.Gate(hnwm.load("balls"), BALLS).calibrate(val, keep=0.75)


def test_mode_2_is_the_model_or_the_solver_and_beats_random_deferral(shipped):
    _, system, model, cases = shipped
    gate = hnwm.Gate(model, system).calibrate(hnwm.simulate(system, 2 * len(cases), "val"), keep=0.75, horizons=[64])
    result, leapt = gate.run(cases.state, 64, cases.params), model.advance(cases.state, 64, cases.params)
    deferred = result.deferred
    assert np.array_equal(result.state[~deferred], leapt[~deferred])
    assert np.array_equal(
        result.state[deferred], system.advance(cases.state[deferred], 64, take(cases.params, deferred))
    )
    assert 0.05 < deferred.mean() < 0.5
    assert 1 - rmse(result.state, cases.truth).mean() / rmse(leapt, cases.truth).mean() > 1.2 * deferred.mean()
    assert [gate.run(cases.state[[i]], 64, take(cases.params, [i])).deferred[0] for i in range(8)] == list(deferred[:8])


def test_the_promise_and_the_bounds_hold_on_fresh_cases(val, cases):
    model = hnwm.load("balls")
    tolerance = np.quantile(rmse(model.advance(cases.state, 64, cases.params), cases.truth), 0.8)
    result = (
        hnwm.Gate(model, BALLS).calibrate(val, tolerance=tolerance, horizons=[64]).run(cases.state, 64, cases.params)
    )
    error = rmse(result.state, cases.truth)[~result.deferred]
    assert len(error) > len(cases) / 2 and (error > tolerance).mean() <= 0.05
    assert 0.85 < (error <= result.bound[~result.deferred]).mean() < 0.95


def test_calibration_says_what_it_cannot_do(val, cases):
    gate = hnwm.Gate(hnwm.load("balls"), BALLS)
    with pytest.raises(ValueError, match="not calibrated"):
        gate.run(cases.state, 64)
    with pytest.raises(ValueError, match="at least 46 independent trajectories, got 20"):
        gate.calibrate(val[:20], tolerance=0.1)
    with pytest.warns(UserWarning, match="no threshold"):
        gate.calibrate(val, tolerance=1e-9, horizons=[64])
    assert gate.run(cases.state, 64, cases.params).deferred.all()


@pytest.mark.parametrize("tamper", [lambda state, _: state, lambda state, later: state + 1e-4 * (later - state)])
def test_a_collapsed_model_is_refused(val, tamper):
    with pytest.raises(ValueError, match="no change"):
        hnwm.Gate(Wrapped(BALLS, tamper), BALLS).calibrate(val, keep=0.75, horizons=[16])


def test_mismatched_parts_are_refused(val):
    with pytest.raises(ValueError, match="cell size"):
        hnwm.Gate(hnwm.load("oregonator"), hnwm.Oregonator(length=50))
    with pytest.raises(ValueError, match="dt"):
        hnwm.Gate(hnwm.load("balls"), BALLS).calibrate(hnwm.Trajectories(val.states, 0.02, val.params), keep=0.5)


def test_reasons(gate, cases):
    state = cases.state[:3].copy()
    state[1, 3] = 40
    result = gate.run(state, 64, {"restitution": [0.4, 0.8, 0.8]})
    assert list(result.reason[:2]) == ["params", "state"] and not result.bound[:2].any()
    single = gate.run(state, 1)
    assert set(single.reason) == {"horizon"} and np.array_equal(single.state, BALLS.advance(state, 1))


@pytest.mark.parametrize("value", [np.nan, np.inf, 7.0])
def test_impossible_predictions_go_to_the_solver(val, cases, value):
    def spoil(state, later):
        later[state[:, 6] > 4.5, 0] = value
        return later

    class Lenient(Wrapped):
        def advance(self, state, horizon, params=None):
            return super().advance(np.where(state == 7.0, 0, state).astype(state.dtype), horizon, params)

    gate = hnwm.Gate(Lenient(BALLS, spoil), BALLS).calibrate(val, keep=1, horizons=[64])
    result = gate.run(cases.state, 64, cases.params)
    assert np.array_equal(result.reason == "impossible", cases.state[:, 6] > 4.5) and BALLS.possible(result.state).all()


@pytest.mark.parametrize("horizon", [64, 200])
def test_a_failing_solver_loses_only_its_case(val, cases, horizon):
    state = cases.state[:12]

    def fail(start, later):
        if (start[:, 6] == state[2, 6]).any():
            raise RuntimeError("tangled")
        later[start[:, 6] == state[5, 6]] = np.nan
        return later

    gate = hnwm.Gate(hnwm.load("balls"), Wrapped(BALLS, fail)).calibrate(val, keep=0.75, horizons=[64])
    with pytest.warns(UserWarning, match="solver failed"):
        result = gate.run(state, horizon, {"restitution": 0.5})
    assert list(np.flatnonzero(result.failed)) == [2, 5] and "tangled" in result.errors[2] and "FAILED" in repr(result)
    assert np.isnan(result.state[result.failed]).all() and np.isinf(result.bound[result.failed]).all()
    truth = BALLS.advance(state, horizon, {"restitution": 0.5})
    np.testing.assert_allclose(result.state[~result.failed], truth[~result.failed], atol=1e-3)
    with pytest.raises(hnwm.SolverError) as caught:
        gate.advance(state, horizon, {"restitution": 0.5})
    assert caught.value.result.errors == result.errors


def test_a_long_run_is_gated_leap_by_leap(gate, cases):
    result, state = gate.run(cases.state, 150, cases.params), cases.state
    for leap, horizon in zip(result.leaps, (64, 64, 22), strict=True):
        step = gate.run(state, horizon, cases.params)
        assert np.array_equal(leap.deferred, step.deferred)
        state = step.state
    assert np.array_equal(result.state, state) and (result.leaps[0].deferred & ~result.leaps[1].deferred).any()


def test_without_a_solver_cases_are_marked_and_the_file_round_trips(gate, cases, tmp_path):
    gate.save(tmp_path / "gate.safetensors")
    alone = hnwm.load_gate(tmp_path / "gate.safetensors")
    result = alone.run(cases.state, 64, cases.params)
    assert np.array_equal(result.deferred, gate.run(cases.state, 64, cases.params).deferred)
    assert np.array_equal(result.state, gate.model.advance(cases.state, 64, cases.params))
    assert np.isinf(result.bound[result.deferred]).all() and repr(alone) == repr(gate)
    with pytest.raises(ValueError, match="no solver"):
        alone.advance(cases.state, 64, cases.params)


def test_a_promise_on_a_grid_goes_by_the_estimated_rmse_and_not_by_the_mean_over_cells():
    system, model = hnwm.Euler(), hnwm.load("euler")
    gate = hnwm.Gate(model, system, check_ranges=False)
    gate.calibrate(hnwm.simulate(system, 100, "val"), tolerance=0.09, risk=0.2, horizons=[64])
    cases = (data := hnwm.simulate(system, 40, "test")).cases(64)
    result, trust = gate.run(cases.state, 64), hnwm.probe(model, cases.state, 64)
    kept = ~result.deferred
    assert np.array_equal(result.score, trust.score) and trust.estimate[kept].max() < trust.estimate[~kept].min()
    np.testing.assert_allclose(result.bound[kept], trust.estimate[kept] * gate.factors[64])
    ratio, family = trust.estimate / rmse(trust.prediction, cases.truth), system.family(data.states[:, 0])
    assert all(0.7 < np.median(ratio[family == name]) < 2 for name in ("blast", "quadrants"))
