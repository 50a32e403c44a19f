"""A promise by channel holds through bounds, spot checks, tiers, learning, files and the command line."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.cli import main
from hnwm.core.spec import Spec
from hnwm.trust.yardstick import Yardstick

BALLS = hnwm.Balls()


class Decay(hnwm.System):
    """Fuel, a radical of 1e-12 to 1e-6 that is sometimes absent, and a channel that is always zero."""

    channels, frames, log = ("fuel", "radical", "ash"), 10, ("radical",)

    def start(self, rng, split):
        radical = 10 ** rng.uniform(-12, -6) * (rng.random() > 0.1)
        return np.array([rng.uniform(0.5, 1), radical, 0]), {"rate": rng.uniform(0, 0.12)}

    def solve(self, state, horizon, params):
        state[:, 0] *= np.exp(-0.01 * horizon)
        state[:, 1] *= np.exp(-params["rate"] * horizon)
        return state


class Steps:
    """So many Euler steps of `Decay`. From `drift` on, the radical is wrong in a way that no probe sees."""

    def __init__(self, count):
        self.count, self.drift = count, 0

    def advance(self, state, horizon, params=None):
        rates = np.stack([0.01 + 0 * params["rate"], params["rate"], params["rate"]], axis=1)
        return state * (1 - rates * horizon / self.count) ** self.count * np.exp([0, self.drift * horizon, 0])


@pytest.fixture(scope="module")
def val():
    return hnwm.simulate(Decay(), 500, "val")


@pytest.fixture(scope="module")
def cases():
    return hnwm.simulate(Decay(), 1500, "test").cases(8)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([(), (5,), (3, 4)]), st.sampled_from([None, 0.1]), st.booleans())
def test_a_case_fails_exactly_when_a_channel_is_over(seed, shape, rtol, named):
    rng, space = np.random.default_rng(seed), tuple(range(2, 2 + len(shape)))
    sizes = 10.0 ** rng.integers(-20, 20, 3)
    truth = rng.normal(size=(40, 3, *shape)) * sizes.reshape(3, *[1] * len(shape))
    prediction = truth * (1 + rng.normal(size=truth.shape) * 0.1)
    tolerance = {"a": 0.1 * sizes[0], "c": 0.1 * sizes[2]} if named or not rtol else None
    rule = hnwm.Rule(tolerance=tolerance, rtol=rtol)
    allowed = (rtol or 0) * np.sqrt((truth**2).mean(space))
    allowed += [tolerance["a"], 0 if rtol else np.inf, tolerance["c"]] if tolerance else 0
    over = (np.sqrt(((prediction - truth) ** 2).mean(space)) > allowed).any(axis=1)
    assert np.array_equal(Yardstick.of(rule, Spec(("a", "b", "c"), shape))(prediction, truth) > rule.limit, over)


@pytest.mark.parametrize("models", [[Steps(4)], [Steps(1), Steps(8)]])
@pytest.mark.parametrize("rule", [{"rtol": 0.03}, {"rtol": 0.03, "tolerance": {"radical": 1e-14}}])
def test_a_small_channel_is_held_to_the_promise_and_the_bounds(val, cases, models, rule):
    gate = hnwm.Gate(models, Decay()).calibrate(val, horizons=[8], **rule)
    result = gate.run(cases.state, 8, cases.params)
    kept = ~result.deferred
    close = np.isclose(result.state, cases.truth, rtol=0.03, atol=1e-14 * ("tolerance" in rule)).all(axis=1)
    assert kept.mean() > 0.4 and close[kept].mean() >= 0.95 and set(result.tier) == {-1, *range(len(models))}
    assert (gate.error(result.state, cases.truth) <= result.bound)[kept].mean() >= 0.85
    assert kept[cases.state[:, 1] == 0].mean() > 0.5


def test_spot_checks_and_reference_cases_see_a_small_channel(val, cases):
    gate = hnwm.Gate(model := Steps(16), Decay()).calibrate(val, rtol=0.03, horizons=[8])
    model.drift = 0.02
    with pytest.warns(UserWarning, match="promise failing"):
        assert gate.run(cases.state, 8, cases.params).deferred.mean() > 0.9
    with pytest.raises(ValueError, match="not the model"):
        hnwm.Gate(model, Decay(), calibration=gate.calibration)

    class Edited(Decay):
        def solve(self, state, horizon, params):
            return super().solve(state, horizon, {"rate": params["rate"] + 0.01})

    with pytest.raises(ValueError, match="no longer reproduces"):
        hnwm.Gate(Steps(16), Edited(), calibration=gate.calibration)


def test_novelty_works_in_logs(val, cases):
    gate = hnwm.Gate(Steps(16), Decay()).calibrate(val.states[val.states[:, 0, 1] > 1e-9, 0], rtol=0.03, horizons=[8],
                                                   params={"rate": 0.05})  # fmt: skip
    state = np.array([[0.7, radical, 0] for radical in (1e-8, 1e-14, 0)])
    assert [reason == "state" for reason in gate.run(state, 8, {"rate": 0.05}).reason] == [False, True, True]


def test_static_channels_and_missing_cells_count_in_no_error():
    land = np.arange(16) < 4

    def start(rng):
        return np.where(land, np.nan, [rng.uniform(1, 2) + np.sin(np.arange(16)), rng.uniform(90, 110, 16)])

    class Rough:
        spec = property(lambda self: system.spec)

        def advance(self, state, horizon, params=None):
            return state * np.array([[1 - 0.02 * horizon], [1]])

    system = hnwm.from_step(lambda s: s * [[0.98], [1]], start, channels=("level", "depth"), static="depth", frames=9)
    val, cases = hnwm.simulate(system, 300, "val"), hnwm.simulate(system, 300, "test").cases(4)
    gate = hnwm.Gate(Rough(), system).calibrate(val, tolerance=0.0042, horizons=[4])
    result = gate.run(cases.state, 4)
    error, kept = np.sqrt(np.square(result.state - cases.truth)[:, 0, ~land].mean(axis=1)), ~result.deferred
    assert 0.3 < kept.mean() < 0.8 and (error[kept] > 0.0042).mean() <= 0.05 and not result.errors
    assert np.allclose(gate.error(result.state, cases.truth), error) and np.isnan(result.state[:, :, land]).all()
    with pytest.raises(ValueError, match="static"):
        gate.calibrate(val, tolerance={"depth": 1})


@pytest.mark.parametrize(
    "rule, message",
    [
        ({"tolerance": {"Fuel": 1}}, "the channels are"),
        ({"tolerance": {"fuel": 0}}, "positive"),
        ({"tolerance": {}}, "positive"),
        ({"rtol": -1}, "positive"),
        ({"rtol": 0.1, "keep": 0.5}, "either"),
    ],
)
def test_bad_rules_are_refused(val, rule, message):
    with pytest.raises(ValueError, match=message):
        hnwm.Gate(Steps(4)).calibrate(val, **rule)


def test_advice_is_in_the_rules_own_terms(val):
    gate = hnwm.Gate(Steps(1), Decay())
    with pytest.warns(UserWarning, match="tightest rtol"):
        gate.calibrate(val, rtol=1e-4, horizons=[8])
    assert gate.calibrate(val, rtol=gate.calibration.tightest, horizons=[8]).calibration.open_horizons == [8]
    with pytest.warns(UserWarning, match="times this one"):
        hnwm.Gate(Steps(1)).calibrate(val, tolerance={"fuel": 1e-6}, horizons=[8])  # the data names the channels


def test_the_command_line_files_and_learning_keep_the_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hnwm.simulate(BALLS, 300, "val", path="val.h5", frames=17)
    line = "calibrate balls val.h5 --tolerance x=0.01,z=0.02 --rtol 0.5 --horizons 16 --out gate.safetensors"
    assert main(line.split()) == 0
    gate, rule = hnwm.load_gate("gate.safetensors", BALLS), hnwm.Rule(tolerance={"x": 0.01, "z": 0.02}, rtol=0.5)
    cases = hnwm.simulate(BALLS, 900, "test", frames=17).cases(16)
    result = gate.run(cases.state, 16, cases.params)
    assert gate.rule == rule and result.deferred.mean() < 0.5
    learned = hnwm.learn(gate, result, hnwm.simulate(BALLS, 50), steps=2, progress=False)
    result = learned.run(cases.state, 16, cases.params)
    close = np.isclose(result.state, cases.truth, rtol=0.5, atol=[0.01, 0, 0.02, *[0] * 6]).all(axis=1)
    assert learned.rule == rule and result.deferred.mean() < 0.6 and close[~result.deferred].mean() >= 0.95


def test_a_parameter_that_spans_decades_is_not_covered_decades_below_its_range():
    rng = np.random.default_rng(0)
    state, rate = rng.uniform(0.5, 1, (300, 3)), 10 ** rng.uniform(-4, -1, 300)
    gate = hnwm.Gate(Steps(16), Decay()).calibrate(state, rtol=0.1, horizons=[8], params={"rate": rate})
    reasons = gate.run(state[:3], 8, {"rate": [2e-4, 1e-5, 0]}).reason
    assert [reason == "params" for reason in reasons] == [False, True, True]
