"""What `simulate` does with whole trajectories, failed runs, actions and executors."""

import os
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

import h5py
import numpy as np
import pytest
from scipy.integrate import odeint, solve_ivp

import hnwm
from hnwm.data import simulation
from hnwm.data.forcing import FORCINGS
from hnwm.trust.fallback import solve_each


def start(rng):
    return rng.uniform(1, 2, 2), {"rate": rng.uniform(0.5, 1)}


def by_solve_ivp(state, times, rate):
    return solve_ivp(lambda _, y: -rate * y, (0, times[-1]), state, t_eval=times, rtol=1e-9, atol=1e-12).y.T


def by_odeint(state, times, rate):
    return odeint(lambda y, _: -rate * y, state, times)


@pytest.mark.parametrize("solver", [by_solve_ivp, by_odeint])
def test_a_run_takes_one_solve(solver):
    calls = []

    def trajectory(state, times, rate):
        calls.append(times)
        return solver(state, times, rate)

    system = hnwm.from_step(None, start, trajectory=trajectory, dt=0.1, frames=21)
    data = hnwm.simulate(system, 5)
    exact = data.states[:, :1] * np.exp(-np.outer(data.params["rate"], 0.1 * np.arange(21)))[..., None]
    assert len(calls) == 5 and np.allclose(data.states, exact)
    assert np.allclose(system.advance(data.states[:, 3], 10, data.params), exact[:, 13])
    hnwm.check_system(system)


def test_a_trajectory_gets_each_control_as_an_array():
    class Tank(hnwm.System):
        controls = {"inflow": (0, 1)}
        dt, frames = 0.5, 9

        def start(self, rng, split):
            return rng.random(1)

        def trajectory(self, state, times, params):
            level = np.cumsum([state[0], *params["inflow"] * self.dt])
            return level[np.rint(times / self.dt).astype(int), None]

    data = hnwm.simulate(Tank(), 3)
    assert np.allclose(np.diff(data.states, axis=1), 0.5 * data.actions)
    assert np.allclose(Tank().advance(data.states[:, 2], 4, actions=data.actions[:, 2:6]), data.states[:, 6])


def test_a_trajectory_with_time_last_is_refused():
    system = hnwm.from_step(None, start, trajectory=lambda *a, rate: by_solve_ivp(*a, rate).T, frames=5)
    with pytest.raises(ValueError, match="time first"):
        hnwm.simulate(system, 3)
    with pytest.raises(ValueError, match="time first"):  # two times and two channels: the shape cannot tell
        system.advance([[1.0, 2.0]], 3, {"rate": 0.5})


COUNT = 60
FIRSTS = np.array([np.random.default_rng([0, 0, row]).random() for row in range(COUNT)])
BAD = np.flatnonzero(FIRSTS > 0.85)


class Touchy(hnwm.System):
    "Decay, which fails in one of several ways if it starts above `limit`."

    frames, limits = 6, {"c0": (0, 1)}

    def __init__(self, how="nan", limit=0.85, switch=None, cheap=False):
        self.how, self.limit, self.switch, self.cheap = how, limit, switch, cheap

    def start(self, rng, split):
        first = rng.random()
        if self.how == "start" and first > self.limit:
            raise RuntimeError("no mesh")
        return [first], {"first": first}

    def step(self, state, params):
        if self.switch and self.switch.exists() and params["first"] not in FIRSTS[:30]:
            raise KeyboardInterrupt if self.switch.read_text() == "stop" else OSError("no licence")
        if params["first"] > self.limit and state[0] < params["first"]:
            if self.how == "raise":
                raise RuntimeError("diverged")
            return state * np.nan if self.how == "nan" else state + 2
        return state / 2


def check_survivors(data, how="nan"):
    good = np.delete(FIRSTS, BAD)
    assert np.array_equal(data.states[:, :, 0], np.outer(good, 0.5 ** np.arange(6)))
    assert np.array_equal(data.params["first"], good) and [failure.run for failure in data.failures] == BAD.tolist()
    for failure in data.failures:
        assert {"raise": "RuntimeError: diverged", "start": "no mesh"}.get(how, "at frame 2") in failure.message
        assert how == "start" or failure.start[0] == failure.params["first"] == FIRSTS[failure.run]


@pytest.mark.parametrize("how", ["nan", "impossible", "raise", "start"])
@pytest.mark.parametrize("route", ["memory", "batch", "file", "executor", "recomputed"])
def test_a_failed_run_is_named_and_the_rest_are_kept(how, route, tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "IN_MEMORY", 0 if route == "recomputed" else 1e9)
    system = Touchy(how, cheap=route in ("batch", "recomputed"))
    with ThreadPoolExecutor(2) as pool:
        settings = {"file": {"path": tmp_path / "data.h5"}, "executor": {"executor": pool}}.get(route, {})
        for _ in range(2):  # the second call finds the file
            with pytest.warns(UserWarning, match=f"{len(BAD)} of {COUNT} runs failed: run {BAD[0]} "):
                data = hnwm.simulate(system, COUNT, **settings)
            check_survivors(data, how)
    assert isinstance(data.states, simulation.Regenerated) == (route == "recomputed")


@pytest.mark.parametrize("trouble, error", [("stop", KeyboardInterrupt), ("outage", ValueError)])
def test_a_draft_with_failures_resumes_and_retries_an_outage(tmp_path, trouble, error):
    (switch := tmp_path / "switch").write_text(trouble)
    with pytest.raises(error):
        hnwm.simulate(Touchy(switch=switch), COUNT, path=tmp_path / "data.h5")
    switch.unlink()
    with pytest.warns(UserWarning, match="runs failed"):
        check_survivors(hnwm.simulate(Touchy(switch=switch), COUNT, path=tmp_path / "data.h5"))


@pytest.mark.filterwarnings("ignore:.*runs failed")
def test_a_repaired_simulator_does_not_get_the_old_file(tmp_path):
    hnwm.simulate(Touchy(), COUNT, path=tmp_path / "data.h5")
    with pytest.raises(FileExistsError, match="gives now"):
        hnwm.simulate(Touchy(limit=1), COUNT, path=tmp_path / "data.h5")


def test_it_stops_early_if_most_fail_and_shows_where():
    with pytest.raises(ValueError, match="18 of 18 runs failed.*diverged") as raised:
        hnwm.simulate(Touchy("raise", limit=0), 600)
    assert "in step" in raised.value.__notes__[0]
    with pytest.raises(ValueError, match="most of them"):
        hnwm.simulate(Touchy(limit=0.4), COUNT)


def test_a_job_that_the_executor_loses_is_a_failed_run():
    class Losing(ThreadPoolExecutor):
        jobs = 0

        def submit(self, *job):
            self.jobs += 1
            (lost := Future()).set_exception(RuntimeError("worker killed"))
            return lost if self.jobs == 4 else super().submit(*job)

    with Losing(1) as pool, pytest.warns(UserWarning, match="1 of 9 runs failed: run 3 .*worker killed"):
        data = hnwm.simulate(Touchy(limit=1), 9, executor=pool)
    assert len(data) == 8 and data.failures[0].start == FIRSTS[3]


def test_a_broken_pool_is_not_blamed_on_the_runs():
    with ProcessPoolExecutor(1, get_context("spawn"), os._exit, (1,)) as pool, pytest.raises(BrokenProcessPool):
        hnwm.simulate(hnwm.Lorenz(), 3, executor=pool)


def test_a_solve_that_gives_up_is_a_failed_run():
    def blow_up(state, times):  # it reaches infinity at time 1 / state
        return solve_ivp(lambda _, y: y**2, (0, times[-1]), state, t_eval=times).y.T

    system = hnwm.from_step(None, lambda rng: rng.random(1), trajectory=blow_up, dt=1 / 0.85 / 4, frames=5)
    with pytest.warns(UserWarning, match="gave up"):
        assert [failure.run for failure in hnwm.simulate(system, COUNT).failures] == BAD.tolist()


@pytest.mark.parametrize("forcing", FORCINGS)
def test_a_file_holds_the_actions_and_knows_its_forcing(tmp_path, forcing):
    system, path = hnwm.Pendulum(), tmp_path / "data.h5"
    expected = hnwm.simulate(system, 9, frames=12, forcing=forcing)
    for _ in range(2):
        data = hnwm.simulate(system, 9, frames=12, forcing=forcing, path=path)
        assert np.array_equal(data.actions, expected.actions) and np.array_equal(data.states, expected.states)
    assert np.allclose(system.advance(data.states[:, 0], 11, actions=data.actions), data.states[:, 11])
    with pytest.raises(FileExistsError, match="other data"):
        hnwm.simulate(system, 9, frames=12, forcing="held" if forcing == "white" else "white", path=path)
    with h5py.File(path, "r+") as file:
        file["actions"][4, 3] = 0.125
    with pytest.raises(ValueError, match="damaged .* trajectory 4"):
        hnwm.read(path)


@pytest.mark.parametrize("shape", [(3,), (1, 40), (1, 150, 150)], ids=["tiny frames", "many at once", "one at a time"])
def test_a_file_gives_the_frames_that_are_asked_for(tmp_path, shape):
    system = hnwm.from_step(np.sin, lambda rng: rng.random(shape), frames=7)
    count, rng = 400 if np.prod(shape) < 100 else 3, np.random.default_rng(0)
    stored, expected = hnwm.simulate(system, count, path=tmp_path / "data.h5"), hnwm.simulate(system, count)
    for size in (0, 1, 2, 5, 200):
        rows, times = rng.integers(count, size=size), rng.integers(7, size=size)
        assert np.array_equal(stored.states[rows, times], expected.states[rows, times])
    with h5py.File(tmp_path / "data.h5", "r+") as file:
        file["states"][2, 5] = 0
    with pytest.raises(ValueError, match="damaged in trajectory 2"):
        stored.states[:]


def test_dask_runs_every_one_of_equal_jobs():
    from distributed import Client, LocalCluster

    noisy = hnwm.from_step(lambda u: u + np.random.default_rng().random(), lambda rng: np.zeros(1), frames=2)
    local = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**local) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        later, _ = solve_each(noisy, np.zeros((8, 1)), 1, {}, executor)  # as the gate and `propagate` do
        first, second = (hnwm.simulate(noisy, 8, executor=executor).states[:, 1] for _ in range(2))
    assert len(np.unique([later, first, second])) == 24
