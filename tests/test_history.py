"Earlier frames as further inputs, and the warning that they are needed."

import pickle
import warnings

import numpy as np
import pytest
import xarray as xr

import hnwm
from hnwm.cli import main
from hnwm.data.frames import Frames
from hnwm.evaluation import evaluate
from hnwm.metrics import rmse
from hnwm.training.hidden import hidden_state
from hnwm.trust.yardstick import Yardstick

RNG = np.random.default_rng


def run(rate, state, dt, frames, skip=0):
    "Runge-Kutta from a state `(channel, trajectory, *space)`."
    film = []
    for _ in range(frames + skip):
        film.append(state)
        a = np.array(rate(*state))
        b = np.array(rate(*(state + dt / 2 * a)))
        c = np.array(rate(*(state + dt / 2 * b)))
        state = state + dt / 6 * (a + 2 * b + 2 * c + np.array(rate(*(state + dt * c))))
    return np.moveaxis(np.array(film[skip:], np.float32), 2, 0).copy()


def smooth(channels, count, shape, seed=0):
    fields = RNG(seed).normal(size=(channels, count, *shape))
    for _ in range(12):
        fields = np.array([field + 0.2 * laplacian(field) for field in fields])
    return fields / fields.std()


def laplacian(u):
    return sum(np.roll(u, 1, axis) + np.roll(u, -1, axis) - 2 * u for axis in range(1, u.ndim))


def slope(u):
    return (np.roll(u, -1, 1) - np.roll(u, 1, 1)) / 2


def pendulums(count=60, seed=0):
    return run(lambda angle, speed: [speed, -9.8 * np.sin(angle)], RNG(seed).uniform(-2, 2, (2, count)), 0.05, 40)


def waves(shape, count=20, seed=0):
    start = smooth(2, count, shape, seed)
    start[1] = 0.3 * (start[1] - start[1].mean(axis=tuple(range(1, start.ndim - 1)), keepdims=True))
    return run(lambda height, speed: [speed, laplacian(height)], start, 0.5, 30)


def lorenz():
    def rate(x, y, z):
        return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]

    return run(rate, RNG(0).uniform(-9, 9, (3, 20)), 0.01, 200, skip=200)


def lorenz_96():
    def rate(x):
        return [(np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1) - x + 8]

    return run(rate, RNG(0).uniform(0, 8, (1, 20, 24)), 0.02, 100, skip=100)


def predators():
    return run(lambda x, y: [x * (1 - y), y * (x - 1)], RNG(0).uniform(0.3, 2, (2, 40)), 0.1, 60)


WAYS = np.resize([-1.0, 1.0], 20)


def drifts():
    return run(lambda u: [WAYS[:, None] * slope(u)], smooth(1, 20, (32,)), 0.5, 40)


def noisy(states):
    return states + 0.02 * states.std() * RNG(1).normal(size=states.shape)


def seen(states, channels=1, **details):
    return hnwm.Trajectories(states[:, :, :channels].copy(), periodic=True, **details)


WHOLE = {
    "pendulum": lambda: seen(pendulums(), 2),
    "noisy pendulum": lambda: seen(noisy(pendulums()), 2),
    "driven pendulum": lambda: hnwm.simulate(hnwm.Pendulum(), 20),
    "lorenz": lambda: seen(lorenz(), 3),
    "noisy lorenz": lambda: seen(noisy(lorenz()), 3),
    "lorenz 96 on a ring": lambda: seen(lorenz_96()),
    "lorenz 96 as a vector": lambda: seen(lorenz_96()[:, :, 0], 24),
    "too rough to fit": lambda: seen(run(lambda x: [np.sin(9 * x) + 1.5], RNG(0).uniform(-9, 9, (1, 99)), 0.01, 50)),
    "balls": lambda: hnwm.simulate(hnwm.Balls(), 50),
    "wave": lambda: seen(waves((16, 16)), 2),
    "drift at a known speed": lambda: seen(drifts(), params={"speed": WAYS}),
    "random walk": lambda: seen(RNG(0).normal(size=(20, 100, 1)).cumsum(axis=1)),
    "white noise": lambda: seen(RNG(0).normal(size=(20, 100, 1, 8))),
}
PARTIAL = {
    "angle": lambda: seen(pendulums()),
    "noisy angle": lambda: seen(noisy(pendulums())),
    "driven angles": lambda: seen((data := hnwm.simulate(hnwm.Pendulum(), 20)).states, 2, actions=data.actions),
    "x of lorenz": lambda: seen(lorenz()),
    "prey": lambda: seen(predators()),
    "height of a wave on a line": lambda: seen(waves((32,))),
    "height of a wave on a plane": lambda: seen(waves((16, 16))),
    "drift at an unknown speed": lambda: seen(drifts()),
}


@pytest.mark.parametrize("name", WHOLE)
def test_no_false_alarm(name):
    assert hidden_state(WHOLE[name]()) == ""


@pytest.mark.parametrize("name", PARTIAL)
def test_hidden_state_is_noticed(name):
    assert "with_history" in hidden_state(PARTIAL[name]())


def test_the_channels_and_the_rest_line_up():
    states, actions = RNG(0).normal(size=(3, 7, 2, 4)), RNG(1).normal(size=(3, 6, 1))
    dates = np.arange("2020-01-01", "2020-01-08", dtype="datetime64[D]")
    data = hnwm.Trajectories(states, params={"k": [1, 2, 3]}, actions=actions, dates=dates).with_history(2)
    changes = np.diff(states, axis=1)
    np.testing.assert_array_equal(data.states, np.concatenate([states[:, 2:], changes[:, 1:], changes[:, :-1]], axis=2))
    np.testing.assert_array_equal(data.actions, actions[:, 2:])
    assert (data.dates == dates[2:]).all() and data.params["k"].tolist() == [1, 2, 3]


class Counted(Frames):
    def __init__(self, runs):
        super().__init__([len(one) for one in runs], runs[0].shape[1:], runs[0].dtype)
        self.runs, self.frames_read = runs, 0

    def read(self, trajectory, times):
        self.frames_read += len(times)
        return self.runs[trajectory][times]


def test_lazy_data_stays_lazy():
    runs = [RNG(length).normal(size=(length, 1, 5)) for length in (400, 9, 30)]
    runs[2][20, 0, 0] = np.nan
    data = hnwm.Trajectories(source := Counted(runs)).with_history(3)
    assert data.lengths.tolist() == [397, 6, 27] and source.frames_read < 100
    source.frames_read = 0
    state = data.states[0, 100]
    assert source.frames_read == 4
    np.testing.assert_array_equal(state, hnwm.Trajectories(runs[0][None]).with_history(3).states[0, 100])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data)).states[0, 100], state)
    with pytest.raises(ValueError, match="frame 20 of trajectory 2"):
        data.states[2, 19]


def test_bad_histories():
    data = hnwm.Trajectories([np.zeros((9, 1)), np.zeros((2, 1))])
    for earlier, message in [(2, "trajectory 1 has 2"), (-1, "whole number"), (1.5, "whole number")]:
        with pytest.raises(ValueError, match=message):
            data.with_history(earlier)
    with pytest.raises(ValueError, match="already has"):
        data[0].with_history(1).with_history(1)
    assert data.with_history(0) is data
    one, two = (hnwm.Trajectories(np.zeros((1, 3, channels))) for channels in (1, 2))
    with pytest.raises(ValueError, match=r"with_history\(1\)"):  # though both have two channels with no real names
        one.with_history(1).spec.require(two.spec, ("model", "data"))


def test_a_gas_keeps_its_symmetries_and_its_constraint(tmp_path):
    plain = hnwm.simulate(hnwm.Euler(16), 5, frames=6)
    data, film = plain.with_history(2), np.asarray(plain.states)
    assert len(data.spec.symmetries) == len(plain.spec.symmetries) > 1
    for theirs, ours in zip(plain.spec.symmetries, data.spec.symmetries, strict=True):
        mirrored = hnwm.Trajectories(np.stack([theirs(one) for one in film])).with_history(2)
        np.testing.assert_array_equal(ours(data.states[:, -1]), mirrored.states[:, -1])
    hnwm.fit(data, steps=2, validations=1).save(tmp_path / "gas.safetensors")
    model = hnwm.load(tmp_path / "gas.safetensors")
    state = model.state_from(film)
    later = model.advance(state, 9)
    assert plain.spec.possible(later[:, :4].copy()).all()
    np.testing.assert_allclose(model.to("cpu").advance(state, 9), later, rtol=1e-3, atol=1e-3)
    film = film.copy()
    film[0, -1, 1] = 1e3  # more momentum than its energy allows
    with pytest.raises(ValueError, match="pressure"):
        model.state_from(film)


def test_land_walls_and_decades():
    states = np.exp(3 * RNG(0).normal(size=(6, 8, 2, 8)))
    states[:, :, 1] = np.arange(8) == 5
    states[:, :, 0, 5], states[..., 2] = 0, np.nan
    data = hnwm.Trajectories(states, channels=("dye", "wall"), log="dye", solid="wall").with_history(1)
    model = hnwm.fit(data, steps=2, validations=1)
    state = model.state_from(states)
    later = model.advance(state, 3)
    assert np.nanmax(np.abs(state[:, 2])) <= 1
    np.testing.assert_array_equal(np.isnan(later), np.isnan(state))
    np.testing.assert_array_equal(later[..., 5], state[..., 5])
    np.testing.assert_array_equal(later[:, 1::2], state[:, 1::2])


def test_a_wave_without_its_velocity(tmp_path):
    mirror = (hnwm.Symmetry(flip=(0,), negate=(0,)),)
    train, val, test = (seen(waves((16,), 150, seed), symmetries=mirror) for seed in range(3))
    with pytest.warns(UserWarning, match="hidden state"):
        hnwm.fit(train, steps=1, validations=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = hnwm.fit(train.with_history(1), steps=200, horizons=range(1, 7), validations=2)

    state, still = model.state_from(test.states[:, :3]), rmse(test.states[:, 2], test.states[:, 20]).mean()
    assert rmse(model.advance(state, 18)[:, :1], test.states[:, 20]).mean() < 0.15 * still  # three leaps
    cases = test.with_history(1).cases(6)
    trust = hnwm.probe(model, cases.state, 6)
    errors = rmse(trust.prediction[:, :1], cases.truth[:, :1])
    assert 0.6 < np.median(trust.estimate / errors) < 1.8

    tolerance = 2 * np.median(errors)
    hnwm.Gate(model).calibrate(val.with_history(1), tolerance=tolerance, horizons=[6]).save(tmp_path / "gate")
    accepted = ~hnwm.load_gate(tmp_path / "gate").run(cases.state, 6).deferred
    assert accepted.mean() > 0.5 and (errors[accepted] > tolerance).mean() <= 0.05


def test_earlier_frames_count_in_no_error():
    states = np.resize([1.0, -1.0], 8)[None, :, None] * np.ones((6, 1, 1))  # each step is 2, and each change's is 4
    data = hnwm.Trajectories(states).with_history(1)
    model = hnwm.fit(data, steps=1, validations=1, horizons=[1])
    table = evaluate(model, data, [1]).set_index(["method", "metric"])["value"]
    assert table["no change", "rmse"] == model.history[-1]["no_change"] == 2


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train", "val"]):
        np.save(f"{name}.npy", angles := pendulums(seed=seed)[:, :, :1])
    for command in [
        "fit train.npy --history 1 --steps 30 --horizon 4 --out model",
        "calibrate model val.npy --keep 0.5 --horizons 4 --out gate",
        "predict gate val.npy --horizon 4 --frame 5 --out later.npz",
    ]:
        assert not main([*command.split(), "--axes", "trajectory time channel"])
    model = hnwm.load("model")
    expected = model.advance(model.state_from(angles[:, :6]), 4)[:, :1]
    np.testing.assert_allclose(np.load("later.npz")["state"], expected, atol=1e-6)


def test_labelled_frames_go_by_their_names():
    values = RNG(0).normal(size=(6, 5, 4, 4))
    axes = {"time": 0.5 * np.arange(5), "y": np.arange(4), "x": np.arange(4)}
    sea = xr.Dataset({"height": (("trajectory", *axes), values, {"units": "m"})}, axes)
    data = hnwm.Trajectories(sea).with_history(1)
    model = hnwm.fit(data, steps=1, validations=1)
    for recent in sea.isel(time=[3, 4]), sea.transpose("x", "time", "y", "trajectory"), hnwm.Trajectories(sea):
        np.testing.assert_array_equal(model.state_from(recent), data.states[:, -1])
    with pytest.raises(ValueError, match="dt"):
        model.state_from(sea.isel(time=[0, 2, 4]))
    back = data.to_xarray()
    np.testing.assert_array_equal(back["height change 1"].transpose(*sea["height"].dims), np.diff(values, axis=1))
    assert back["time"].values.tolist() == [0.5, 1, 1.5, 2]


def test_a_relative_tolerance_is_for_the_latest_frame():
    spec = hnwm.Trajectories(np.ones((1, 2, 1))).with_history(1).spec
    for rule in hnwm.Rule(rtol=0.1), hnwm.Rule(tolerance=0.1):
        assert Yardstick.of(rule, spec)(np.array([[1.25, 9]]), np.array([[1.0, 0]])) == pytest.approx(0.25)
    with pytest.raises(ValueError, match="no error"):
        Yardstick.of(hnwm.Rule(tolerance={"c0 change 1": 0.1}), spec)
