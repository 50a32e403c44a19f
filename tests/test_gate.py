import numpy as np
import pytest
from steppers import Drift, Wrapped

import hnwm
from hnwm.core import take
from hnwm.metrics import rmse

BALLS = hnwm.Balls()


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
    assert np.isin(result.reason, ["", "audit"]).mean() > 0.5 and (error > tolerance).mean() <= 0.05
    assert 0.85 < (error <= result.bound[~result.deferred]).mean() < 0.95


def test_calibration_says_what_it_cannot_do(val, cases):
    gate = hnwm.Gate(hnwm.load("balls"), BALLS)
    with pytest.raises(ValueError, match="not calibrated"):
        gate.run(cases.state, 64)
    with pytest.raises(ValueError, match="at least 46 independent trajectories, got 20"):
        gate.calibrate(val[:20], tolerance=0.1)
    with pytest.warns(UserWarning, match="no threshold.*tightest tolerance"):
        gate.calibrate(val, tolerance=1e-4, horizons=[64])
    assert gate.run(cases.state, 64, cases.params).deferred.all()
    tightest = gate.calibration.tightest
    assert gate.calibrate(val, tolerance=tightest, horizons=[64]).calibration.open_horizons == [64]
    with pytest.warns(UserWarning, match="no threshold"):
        gate.calibrate(val, tolerance=tightest / 2, horizons=[64])


def test_calibration_foretells_the_share_kept_and_measures_the_speed(val, cases):
    gate = hnwm.Gate(hnwm.load("balls"), BALLS, audit=False).calibrate(val, tolerance=0.01, horizons=[64])
    kept = 1 - gate.run(cases.state, 64, cases.params).deferred.mean()
    assert abs(gate.calibration.kept(64) - kept) < 0.05 and "expects to keep" in repr(gate)
    assert gate.calibration.speed_up > 0 and "speed-up" in repr(gate)


def test_the_default_horizons_share_one_confidence_and_still_keep_most(val, cases):
    gate = hnwm.Gate(hnwm.load("balls"), BALLS, audit=False).calibrate(val[:300], tolerance=0.02)
    assert gate.calibration.open_horizons == list(range(2, 65))
    for horizon in (7, 32, 64):
        result = gate.run(cases.state, horizon, cases.params)
        error = rmse(result.state, BALLS.advance(cases.state, horizon, cases.params))[~result.deferred]
        assert len(error) > 0.8 * len(cases) and (error > 0.02).mean() <= 0.05


def test_tied_scores_still_keep_the_share_asked(val, cases):
    gate = hnwm.Gate(Drift(), Drift()).calibrate(hnwm.simulate(Drift(), 400, "val"), keep=0.6, horizons=[4])
    state = hnwm.simulate(Drift(), 2000, "test").cases(4).state
    result = gate.run(state, 4)
    assert not result.score.any() and abs(1 - result.deferred.mean() - 0.6) < 0.04
    assert np.array_equal(gate.run(state[::-1], 4).deferred, result.deferred[::-1])


@pytest.mark.parametrize("count", [1, 2, 12, 100])
def test_bounds_from_few_runs_cover_nine_in_ten_or_are_infinite(val, cases, count):
    covered = []
    for first in range(0, 600, 100):
        gate = hnwm.Gate(hnwm.load("balls")).calibrate(val[first : first + count], keep=0.8, horizons=[64])
        result = gate.run(cases.state, 64, cases.params)
        covered.append((rmse(result.state, cases.truth) <= result.bound)[~result.deferred].mean())
        assert np.isinf(result.bound).all() == (count < 9)
    assert np.mean(covered) >= 0.89


@pytest.mark.parametrize("rule", [{"keep": 0.8}, {"tolerance": 0.02}])
@pytest.mark.parametrize("solver", [BALLS, None])
def test_one_nan_from_the_model_loses_only_its_case(val, cases, rule, solver):
    def spoil(state, later):
        later[np.abs(state[:, 6]) > 4.9] = np.nan
        return later

    gate = hnwm.Gate(Wrapped(hnwm.load("balls"), spoil), solver).calibrate(val, horizons=[64], **rule)
    result, spoilt = gate.run(cases.state, 64, cases.params), np.abs(cases.state[:, 6]) > 4.9
    assert spoilt.any() and result.deferred[spoilt].all() and result.deferred.mean() < 0.5
    assert np.isfinite(result.state[~spoilt if solver is None else slice(None)]).all()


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


@pytest.mark.parametrize("horizon", [33, 65, 128, 200])
def test_a_horizon_never_calibrated_goes_to_the_solver_whole(val, cases, horizon):
    gate = hnwm.Gate(hnwm.load("balls"), BALLS).calibrate(val, tolerance=0.05, horizons=[32, 64])
    result = gate.run(cases.state, horizon, cases.params)
    assert set(result.reason) == {"horizon"} and not result.bound.any()
    assert np.array_equal(result.state, BALLS.advance(cases.state, horizon, cases.params))


def test_a_long_run_is_calibrated_and_judged_as_a_whole(val, cases):
    model = hnwm.load("balls")
    gate = hnwm.Gate(model, BALLS).calibrate(val, tolerance=0.05, horizons=[64, 128])  # the data has 101 frames
    result = gate.run(cases.state, 128, cases.params)
    kept, truth = ~result.deferred, BALLS.advance(cases.state, 128, cases.params)
    assert np.array_equal(result.state[kept], model.advance(cases.state, 128, cases.params)[kept])
    assert np.array_equal(result.state[~kept], truth[~kept])
    error = rmse(result.state, truth)[kept]
    assert kept.mean() > 0.5 and (error > 0.05).mean() <= 0.05 and (error <= result.bound[kept]).mean() >= 0.85
    with pytest.raises(ValueError, match="needs 129 frames"):
        hnwm.Gate(model).calibrate(val, tolerance=0.05, horizons=[128])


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
    gate = hnwm.Gate(model, system, check_ranges=False, audit=False)
    gate.calibrate(hnwm.simulate(system, 100, "val"), tolerance=0.09, risk=0.2, horizons=[64])
    cases = (data := hnwm.simulate(system, 40, "test")).cases(64)
    result, trust = gate.run(cases.state, 64), hnwm.probe(model, cases.state, 64)
    kept = ~result.deferred
    assert np.array_equal(result.score, trust.score) and 0.2 < kept.mean() < 0.9
    assert 0.5 < np.median(rmse(trust.prediction, cases.truth)[kept] / result.bound[kept]) < 1
    ratio, family = trust.estimate / rmse(trust.prediction, cases.truth), system.family(data.states[:, 0])
    assert all(0.7 < np.median(ratio[family == name]) < 2 for name in ("blast", "quadrants"))
