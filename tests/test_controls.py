"""Actions, from the solver through training to the gate, and the scalings that a system may declare."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.metrics import rmse

PENDULUM = hnwm.Pendulum()


@pytest.fixture(scope="module")
def model():
    return hnwm.fit(hnwm.simulate(PENDULUM, 60), steps=250, chained=0.1, progress=False)


@pytest.fixture(scope="module")
def test():
    return hnwm.simulate(PENDULUM, 200, "test", frames=40)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), steps=st.integers(1, 25))
def test_the_pendulum_is_gymnasiums(seed, steps):
    env, torques = gymnasium.make("Pendulum-v1"), np.random.default_rng(seed).uniform(-3, 3, (steps, 1))
    start = env.reset(seed=seed)[0]
    end = [env.step(torque)[0] for torque in torques][-1]
    np.testing.assert_allclose(PENDULUM.advance(start[None], steps, actions=torques[None])[0], end, atol=1e-3)


def test_actions_stay_between_their_frames_however_the_data_is_cut(test):
    ragged = hnwm.Trajectories(
        [test.states[0], test.states[1, :20]], actions=[test.actions[0], test.actions[1, :19]], spec=test.spec
    )
    for data in (test, test[5:50:3], *test[:2].split(0.4), ragged):
        cases = data.cases(7)
        np.testing.assert_allclose(PENDULUM.advance(cases.state, 7, cases.params), cases.truth, atol=1e-9)


@pytest.mark.parametrize("horizon", [1, 8, 19])
def test_a_surrogate_heeds_each_action_and_its_order(model, test, horizon, tmp_path):
    state, actions, truth = test.states[:, 10], test.actions[:, 10 : 10 + horizon], test.states[:, 10 + horizon]
    later = model.advance(state, horizon, actions=actions)
    assert rmse(later, truth).mean() < 0.6 * rmse(model.advance(state, horizon), truth).mean()
    if horizon > 1:
        assert rmse(later, truth).mean() < rmse(model.advance(state, horizon, actions=actions[:, ::-1]), truth).mean()
    model.save(tmp_path / "model.safetensors")
    assert np.array_equal(hnwm.load(tmp_path / "model.safetensors").advance(state, horizon, actions=actions), later)


def test_the_probe_and_the_gate_give_each_leap_its_own_actions(model, test):
    state, actions = test.states[:, 0], test.actions[:, :19]
    assert hnwm.probe(PENDULUM, state, 19, actions=actions).score.max() < 1e-9
    gate = hnwm.Gate(model, PENDULUM).calibrate(hnwm.simulate(PENDULUM, 50, "val"), keep=0.5, horizons=[19])
    result = gate.run(state, 19, actions=actions)
    solved = result.deferred
    assert np.array_equal(result.state[~solved], model.advance(state, 19, actions=actions)[~solved])
    assert 0 < solved.mean() < 1
    np.testing.assert_allclose(result.state[solved], test.states[solved, 19], atol=1e-9)


def test_a_step_function_finds_its_action_among_the_parameters():
    cart = hnwm.from_step(lambda x, push: x + push, lambda rng: rng.random(1), controls={"push": (-1, 1)}, frames=9)
    data = hnwm.simulate(cart, 3)
    np.testing.assert_allclose(np.diff(data.states, axis=1), data.actions)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: PENDULUM.advance([[1, 0, 0]], 3, actions=np.zeros((1, 3))), "shape"),
        (lambda: PENDULUM.advance([[1, 0, 0]], 1, actions=[[[np.nan]]]), "finite"),
        (lambda: hnwm.Lorenz().advance([[1, 0, 0]], 1, actions=[[[1.0]]]), "no controls"),
        (lambda: hnwm.Trajectories(np.zeros((2, 5, 1)), actions=np.zeros((2, 5, 1))), "between each"),
        (lambda: hnwm.record("Pendulum-v99", 1), "cannot make"),
    ],
)
def test_bad_actions_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_model_with_scalings_obeys_them():
    model, state = hnwm.load("euler"), hnwm.simulate(hnwm.Euler(), 6, "test", frames=21).states[:, 20]
    units = np.float32([1.5, 3, 3, 6])[:, None, None]  # half as dense again, and twice as fast
    later = model.advance(state, 32)
    assert (rmse(model.advance(state * units, 16) / units, later) < 0.01 * rmse(later, state)).all()


def test_a_case_faster_than_training_takes_more_passes_and_stays_right():
    system, model = hnwm.Balls(), hnwm.load("balls")
    state, params = hnwm.simulate(system, 300, "test").states[:, 0], {"gravity": 30.0}
    truth = system.advance(state, 64, params)
    assert rmse(model.advance(state, 64, params), truth).mean() < 0.1 * rmse(state, truth).mean()
