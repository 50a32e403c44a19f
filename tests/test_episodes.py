"""Episodes that end: recording them, learning the ending, and honouring it in dreams and plans."""

import gymnasium
import numpy as np
import pytest

import hnwm
from hnwm.rl.episodes import hide, play
from hnwm.rl.imagination import Dream, ModelEnv, _Batched
from hnwm.rl.planning import Planner
from hnwm.rl.rollouts import Leaping
from hnwm.rl.termination import learn_termination

CAR = "MountainCarContinuous-v0"
WALKER = hnwm.from_step(lambda x, push: x + 0.1 * push, lambda rng: rng.random(1), controls={"push": (-1, 1)})


def rock(seen, step):
    return np.sign(seen[:, 1:])


def at_flag(states):
    return states[..., 0] >= 0.45


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
@pytest.mark.parametrize("kind, options", [("sync", {}), ("sync", {"copy": False}), ("async", {})])
def test_a_vector_environment_records_what_single_ones_would(kind, options, mode):
    env = gymnasium.make_vec(CAR, 3, kind, {"autoreset_mode": mode, **options}, max_episode_steps=106)
    gymnasium.make_vec(CAR, 1, "sync")  # it overwrites the autoreset mode in the metadata that they share
    episodes = play(env, 8, rock)
    env.close()
    assert len({len(one.states) for one in episodes}) > 1 and {one.terminated for one in episodes} == {False, True}
    for episode in episodes:
        single = gymnasium.make(CAR, max_episode_steps=106)
        single.reset()
        single.unwrapped.state = episode.states[0]
        states, rewards, terminated, truncated, _ = zip(*map(single.step, episode.actions), strict=True)
        assert np.allclose(states, episode.states[1:], atol=1e-5) and np.isclose(sum(rewards), episode.reward)
        assert terminated[-1] == episode.terminated and not any(terminated[:-1]) and (terminated[-1] or truncated[-1])
    assert len({one.states[0][0] for one in episodes}) == 8


def test_a_vector_environment_gives_its_time_step_and_bounds():
    data = hnwm.record(gymnasium.make_vec("Pendulum-v1", 4), 2, "smooth", steps=10)
    assert (len(data), data.dt, data.spec.controls) == (2, 0.05, {"a0": (-2, 2)})
    assert np.allclose(
        hnwm.Pendulum().advance(data.states[:, 0], 10, actions=data.actions), data.states[:, 10], atol=1e-4
    )


def test_terminations_survive_cutting_and_a_file(tmp_path):
    data = hnwm.record(CAR, 8, rock, steps=106, path=tmp_path / "cars.h5")
    for some in (data, data[::-2], hide(data, "c1"), *data[:3].split(0.3), hnwm.read(tmp_path / "cars.h5")):
        assert np.array_equal(some.terminated, at_flag(some.read(np.arange(len(some)), some.lengths - 1)))
    assert 0 < some.terminated.mean() < 1 and np.array_equal(some.lengths, data.lengths)
    assert np.array_equal(some.actions, data.actions) and some.spec == data.spec
    with pytest.raises(FileExistsError):
        hnwm.record(CAR, 1, path=tmp_path / "cars.h5")


def walks():
    "Walks from between 0 and 1, which end on passing 1.5."
    starts = np.random.default_rng(0).random(30)
    runs = [np.arange(start, 1.6, 0.1)[:, None] for start in starts]
    return hnwm.Trajectories(runs, actions=[np.ones((len(run) - 1, 1)) for run in runs], terminated=True)


def past_the_line(states):
    return states[..., 0] >= 1.5


def prize(states, actions):
    return 100.0 * past_the_line(states) - actions[..., 0] ** 2


@pytest.mark.parametrize("terminal", [past_the_line, None], ids=["given", "learnt"])
def test_an_imagined_episode_pays_its_prize_once_and_ends(terminal):
    env = ModelEnv(Dream(WALKER, prize, walks(), terminal=terminal))
    for seed in range(30):
        state, _ = env.reset(seed=seed)
        rewards, terminated = [], False
        while not terminated:
            state, reward, terminated, truncated, _ = env.step([1.0])
            rewards.append(reward)
            assert not truncated
        assert rewards == [-1] * (len(rewards) - 1) + [99] and 1.5 <= state[0] < 1.6001


def test_ppo_is_told_which_endings_are_only_truncations():
    env = _Batched(Dream(WALKER, prize, walks(), length=1, terminal=past_the_line), 200, seed=0)
    env.reset()
    _, rewards, ended, notes = env.step(np.ones((200, 1), np.float32))
    assert ended.all() and 0 < (rewards > 0).mean() < 1
    assert [note["TimeLimit.truncated"] for note in notes] == (rewards < 0).tolist()


def test_a_planner_does_not_walk_over_a_cliff_to_a_prize():
    def distance(states, actions):
        return 1 + states[..., 0]

    def cliff(states):
        return (states[..., 0] > 0.05) & (states[..., 0] < 0.2)

    start = np.zeros((1, 1))
    bold, careful = (Planner(Leaping(WALKER), distance, knots=3, rounds=6, terminal=end) for end in (None, cliff))
    assert bold(start, 0) > 0.5 and careful(start, 0) < 0.05 / 0.3


def test_an_ending_inside_the_range_of_the_data_is_learnt():
    rng, runs = np.random.default_rng(0), []
    for _ in range(300):
        run = rng.uniform(-2, 2, 2) + np.cumsum(rng.normal(0, 0.15, (60, 2)), axis=0)
        arrivals = np.flatnonzero(np.linalg.norm(run, axis=1) < 0.7)
        runs.append(run[: arrivals[0] + 1] if len(arrivals) else run)
    ended = [np.linalg.norm(run[-1]) < 0.7 for run in runs]
    terminal = learn_termination(hnwm.Trajectories(runs, terminated=ended), None)
    points = rng.uniform(-2, 2, (2000, 2))
    clear = np.abs(np.linalg.norm(points, axis=1) - 0.7) > 0.1
    assert np.array_equal(terminal(points)[clear], np.linalg.norm(points[clear], axis=1) < 0.7)


def test_an_ending_that_the_state_does_not_show_is_reported():
    with pytest.warns(UserWarning, match="from the state alone"):
        learn_termination(hnwm.Trajectories(np.random.default_rng(0).random((50, 20, 1)), terminated=True), None)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: Dream(WALKER, prize, walks(), terminal=lambda states: states > 1), "True or False for each state"),
        (lambda: Dream(WALKER, prize, walks(), terminal=lambda states: states[:, 0] > -1), "every state"),
        (lambda: hnwm.Trajectories(np.zeros((2, 5, 1)), terminated=np.zeros((2, 5))), "each of the 2"),
        (lambda: hnwm.record(CAR, 1, "pink"), "forcing must be"),
        (lambda: hnwm.record(gymnasium.make_vec("CartPole-v1", 2), 1), "must be a Box"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
