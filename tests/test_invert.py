"""`invert` against a closed-form wave, and against SciPy."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import hnwm

X = np.linspace(0, 1, 200)
STATE, RANGES = np.zeros((1, 1, 200)), {"speed": (2, 12), "decay": (0, 3)}


class Wave:
    """A damped sine, perhaps spoiled."""

    def __init__(self, spoil=lambda wave: wave, drift=0.0):
        self.spoil, self.drift, self.asked = spoil, drift, []

    def advance(self, state, horizon, params=None):
        speed, decay = (np.ravel(params[name])[0] for name in RANGES)
        self.asked.append((speed, decay))
        return state + self.spoil(np.sin((speed + self.drift) * X) * np.exp(-decay * X))


MODELS = {
    "biased": Wave(lambda wave: 0.9 * wave + 0.02, drift=0.3),
    "backwards": Wave(np.negative),
    "constant": Wave(np.ones_like),
    "never finite": Wave(lambda wave: wave * np.nan),
    "huge": Wave(lambda wave: wave * 1e300),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_answer_is_the_solvers_whatever_the_model(name):
    for speed, decay in np.random.default_rng(0).uniform([2, 0], [12, 3], (20, 2)):
        observed, solver = Wave().advance(STATE, 1, {"speed": speed, "decay": decay}), Wave()
        answer = hnwm.invert(MODELS[name], solver, STATE, 1, observed, RANGES)
        assert abs(answer.params["speed"] - speed) < 0.2 and abs(answer.params["decay"] - decay) < 0.06
        assert answer.settled and answer.solves == len(solver.asked) <= (6 if name == "biased" else 60)
        assert (np.min(solver.asked, axis=0) >= [2, 0]).all() and (np.max(solver.asked, axis=0) <= [12, 3]).all()
        assert np.isclose(answer.misfit, np.sqrt(np.mean((Wave().advance(STATE, 1, answer.params) - observed) ** 2)))


@pytest.mark.parametrize("decay", [1.0, 4.0])
def test_noisy_partial_observations_give_scipys_fit(decay):
    observed = np.random.default_rng(0).normal(Wave().advance(STATE, 1, {"speed": 7, "decay": decay}), 0.05)
    observed[..., ::2] = np.nan

    def residual(values):
        return (Wave().advance(STATE, 1, dict(zip(RANGES, values, strict=True))) - observed)[0, 0, 1::2]

    best = least_squares(residual, [7, 1], bounds=([2, 0], [12, 3]))
    answer = hnwm.invert(MODELS["biased"], Wave(), STATE, 1, observed, RANGES, tolerance=1e-4)
    assert np.allclose(list(answer.params.values()), best.x, atol=0.005)
    assert np.isclose(answer.misfit, np.sqrt(np.mean(best.fun**2)), rtol=1e-4)


def test_running_out_of_solves_is_said():
    observed = Wave().advance(STATE, 1, {"speed": 7, "decay": 1})
    answer = hnwm.invert(MODELS["biased"], Wave(), STATE, 1, observed, RANGES, solves=1)
    assert not answer.settled and answer.solves <= 3 and answer.misfit > 0 and "NOT settled" in repr(answer)


def test_known_parameters_are_held():
    observed = Wave().advance(STATE, 1, {"speed": 7, "decay": 1})
    answer = hnwm.invert(MODELS["biased"], Wave(), STATE, 1, observed, {"speed": (2, 12)}, {"decay": 1})
    assert answer.params == {"speed": pytest.approx(7, abs=0.1)}


@pytest.mark.parametrize(
    "change, message",
    [
        ({"unknown": {}}, "unknown must"),
        ({"unknown": {"speed": (3, 1)}}, "lowest, highest"),
        ({"params": {"speed": 1}}, "both params and unknown"),
        ({"observed": STATE[0]}, "must both have shape"),
        ({"observed": STATE * np.nan}, "some numbers"),
        ({"guess": {"speed": 3}}, "value for each"),
        ({"tolerance": 2}, "share of each range"),
    ],
)
def test_bad_input_is_refused(change, message):
    question = {"state": STATE, "horizon": 1, "observed": STATE, "unknown": RANGES}
    with pytest.raises(ValueError, match=message):
        hnwm.invert(Wave(), Wave(), **question | change)


def test_a_range_in_which_the_solver_blows_up():
    def diffuse(state, rate):
        return state + rate * (np.roll(state, 1, 1) - 2 * state + np.roll(state, -1, 1))

    heat = hnwm.from_step(diffuse, lambda rng: (rng.random((1, 16)), {"rate": 0.1}))
    state = np.random.default_rng(0).random((1, 1, 16))
    answer = hnwm.invert(heat, heat, state, 100, heat.advance(state, 100, {"rate": 0.1}), {"rate": (0, 3.99)})
    assert abs(answer.params["rate"] - 0.1) < 0.04
