"Films from solvers, models and gates, against exact solutions and against the steppers asked directly."

import tracemalloc
import warnings

import numpy as np
import pytest
from PIL import Image

import hnwm
from hnwm.data.archive import open_archive
from hnwm.metrics import rmse
from hnwm.rl.rollouts import WorldModel
from hnwm.uses import rollout as films


class Decay:
    "Exact exponential decay, with nothing but `advance`."

    def advance(self, state, horizon, params=None):
        return state * np.exp(-0.01 * horizon * params["rate"]).reshape(-1, *[1] * (state.ndim - 1))


class Counting:
    "Adds the steps to its first channel and counts its leaps in the second."

    horizon = 8

    def advance(self, state, horizon, params=None):
        assert horizon <= self.horizon
        return state + [horizon, 1]


@pytest.fixture(scope="module")
def runs():
    return hnwm.simulate(hnwm.Balls(), 400, "test", frames=129, progress=False)


@pytest.fixture(scope="module")
def gate():
    val = hnwm.simulate(hnwm.Balls(), 800, "val", progress=False)
    return hnwm.Gate(hnwm.load("balls"), hnwm.Balls()).calibrate(val, tolerance=0.1, horizons=[32, 64, 96])


@pytest.mark.parametrize("every", [1, 2, 3, 8, 12, 20, 120])
def test_a_frame_takes_the_fewest_leaps_whatever_is_asked(every):
    film = hnwm.rollout(Counting(), np.zeros((1, 2)), 120, every=every)
    steps = np.arange(0, 121, every)
    assert film.states[0].tolist() == np.stack([steps, np.ceil(steps / 8)], axis=1).tolist()
    assert film.dt == every and film.deferred is None


@pytest.mark.parametrize("to_file", [False, True])
def test_blocks_of_any_size_make_the_exact_film(tmp_path, monkeypatch, to_file):
    monkeypatch.setattr(films, "_BYTES_AT_ONCE", 300)
    state, rate = np.random.default_rng(0).random((7, 1, 5)), np.arange(7.0)
    path = tmp_path / "film.h5" if to_file else None
    film = hnwm.rollout(Decay(), state, 60, {"rate": rate}, every=3, path=path)
    exact = state[:, None] * np.exp(-0.01 * np.outer(rate, np.arange(0, 61, 3)))[..., None, None]
    for one in [film, hnwm.read(path)] if to_file else [film]:
        assert np.allclose(one.states, exact) and np.array_equal(one.params["rate"], rate) and one.dt == 3


def test_one_long_run_goes_to_a_file_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(films, "_BYTES_AT_ONCE", 1e6)
    state = np.ones((1, 1, 10_000))
    hnwm.rollout(Decay(), state, 2, {"rate": 1}, path=tmp_path / "first.h5")
    tracemalloc.start()
    film = hnwm.rollout(Decay(), state, 500, {"rate": 1}, path=tmp_path / "film.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 501 * state.nbytes / 10 and np.allclose(film.states[0, 500], np.exp(-5))


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_film(tmp_path):
    path, state = tmp_path / "film.h5", np.ones((1, 1))
    hnwm.rollout(Decay(), state, 4, {"rate": 1}, path=path)
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite"):
        hnwm.rollout(Decay(), state, 4, {"rate": 2}, path=path)
    with pytest.raises(ValueError, match="by step 8"), np.errstate(over="ignore"):
        hnwm.rollout(Decay(), state, 10, {"rate": -10_000}, path=path, overwrite=True)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_actions_reach_the_right_steps(tmp_path):
    swings = hnwm.simulate(hnwm.Pendulum(), 3, frames=21)
    question = hnwm.Pendulum(), swings.states[:, 0], 20
    assert np.allclose(hnwm.rollout(*question, every=5, actions=swings.actions).states, swings.states[:, ::5])
    hnwm.rollout(*question, actions=swings.actions, path=tmp_path / "film.h5")
    assert np.array_equal(open_archive(tmp_path / "film.h5").actions, swings.actions)


def test_a_system_that_solves_whole_trajectories_is_asked_once_a_run():
    calls = []

    def trajectory(state, times):
        calls.append(times)
        return state * np.exp(-times)[:, None]

    system = hnwm.from_step(None, lambda rng: rng.random(1), trajectory=trajectory, dt=0.1)
    film = hnwm.rollout(system, np.ones((2, 1)), 30, every=3)
    assert len(calls) == 2 and np.allclose(film.states[1, :, 0], np.exp(-0.3 * np.arange(11)))


def test_a_world_model_keeps_its_memory_between_frames():
    class Clock(WorldModel):
        memory = 1

        def step(self, state, action, memory):
            return state * 0 + memory + 1, memory + 1

    film = hnwm.rollout(Clock(hnwm.Lorenz().spec), np.zeros((1, 3)), 6, every=2)
    assert film.states[0, :, 0].tolist() == [0, 2, 4, 6]


def test_each_gated_frame_is_the_solvers_or_accepted_at_its_own_horizon(gate, runs):
    start = runs.states[:, 0]
    film = hnwm.rollout(gate, start, 96, runs.params, every=32)
    unchecked = hnwm.Gate(gate.model, gate.solver, audit=False, calibration=gate.calibration)
    for frame, horizon in enumerate([32, 64, 96], start=1):
        kept, error = ~film.deferred[:, frame], rmse(film.states[:, frame], runs.states[:, horizon])
        asked = unchecked.run(start, horizon, runs.params)
        assert 0.2 < kept.mean() < 1 and not asked.deferred[kept].any()
        assert np.allclose(film.states[kept, frame], asked.state[kept], atol=1e-5)
        assert error[~kept].max() < 1e-3 and (error > 0.1).mean() <= 0.05


@pytest.mark.parametrize(("steps", "every"), [(128, 32), (64, 16), (4, 1)])
def test_frames_that_no_promise_covers_are_the_solvers(gate, runs, steps, every):
    with pytest.warns(UserWarning, match="the solver makes it all"):
        film = hnwm.rollout(gate, runs.states[:, 0], steps, runs.params, every=every)
    assert film.deferred[:, 1:].all() and np.allclose(film.states, runs.states[:, : steps + 1 : every], atol=1e-3)


def test_a_gate_with_no_solver_returns_nothing_that_it_does_not_trust(gate, runs):
    with warnings.catch_warnings(action="ignore"):
        alone = hnwm.Gate(gate.model, calibration=gate.calibration)
    with pytest.raises(ValueError, match="cannot be trusted"):
        hnwm.rollout(alone, runs.states[:, 0], 96, runs.params, every=32)
    with pytest.raises(ValueError, match=r"horizons=range\(16, 65, 16\)"):
        hnwm.rollout(alone, runs.states[:, 0], 64, runs.params, every=16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"every": 0}, "every"),
        ({"every": 7}, "try 14 steps"),
        ({"steps": 0}, "whole number"),
        ({"stepper": hnwm.Lorenz}, "a solver, a model or a gate"),
        ({"state": np.zeros(3)}, r"state\[None\]"),
        ({"state": np.zeros((0, 3))}, "empty"),
        ({"state": np.zeros((100_000, 3)), "steps": 1_000_000}, "path="),
    ],
)
def test_bad_questions_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        hnwm.rollout(**{"stepper": hnwm.Lorenz(), "state": np.ones((1, 3)), "steps": 10} | change)


@pytest.mark.parametrize("space", [(), (6,), (6, 5), (6, 5, 4)])
def test_an_animation_has_a_different_picture_for_each_frame_shown(tmp_path, space):
    film = hnwm.Trajectories(np.random.default_rng(0).random((2, 9, 2, *space)), channels=["$a", r"$\oops$"])
    animation = hnwm.animate({r"$\one$": film, "two": film}, run=1, channel=1, frames=3)
    animation.save(tmp_path / "film.gif")
    with Image.open(tmp_path / "film.gif") as gif:
        assert gif.n_frames == 3
    if len(space) == 2:
        assert np.array_equal(animation.still(1).axes[0].images[0].get_array(), film.states[1, 3, 1].T)
