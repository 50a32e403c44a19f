"""What `simulate` does with whole trajectories, failed runs, actions and executors."""

import numpy as np
import pytest
from scipy.integrate import odeint, solve_ivp

import hnwm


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
