import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hnwm.systems.balls import Balls
from hnwm.systems.base import SPLITS

BALLS = Balls()
FLOOR = np.float32(0.05)


def ball(**values):
    return np.array([[({"z": 0.5} | values).get(name, 0) for name in BALLS.channels]], np.float32)


def starts(count, split="train"):
    rng = np.random.default_rng(0)
    states, params = zip(*[BALLS.draw(rng, split) for _ in range(count)], strict=True)
    return np.stack(states), {name: np.array([case[name] for case in params]) for name in BALLS.defaults}


def bounce(x, v, time, low, high, restitution, gravity):
    "One axis, impact by impact, with the times from NumPy's polynomial roots."
    while True:
        roots = [(root, wall) for wall in (low, high) for root in np.roots([-gravity / 2, v, x - wall])]
        wait, wall = min([(t.real, wall) for t, wall in roots if t.imag == 0 and t.real > 0], default=(np.inf, 0))
        if wait > time:
            return x + v * time - gravity * time**2 / 2, v - gravity * time
        x, v, time = wall, -restitution * (v - gravity * wait), time - wait
        if gravity and wall == low and abs(v) < 1e-9:
            return low, 0


@pytest.mark.parametrize("restitution", [0, 0.3, 0.85, 0.99, 1])
@pytest.mark.parametrize("gravity", [0, 9.81])
def test_agrees_with_stepping_from_impact_to_impact(restitution, gravity):
    state = starts(12)[0]
    state[::2, 3:6] *= 3
    result = BALLS.advance(state, 250, {"restitution": restitution, "gravity": gravity})
    for before, after in zip(state.tolist(), result, strict=True):
        for axis, walls in enumerate([(-0.45, 0.45), (-0.45, 0.45), (0.05, 0.95)]):
            truth = bounce(before[axis], before[axis + 3], 2.5, *walls, restitution, gravity * (axis == 2))
            np.testing.assert_allclose(after[[axis, axis + 3]], truth, atol=4e-6)
    np.testing.assert_array_equal(result[:, 6:], state[:, 6:])


def test_comes_to_rest_when_the_series_says_and_keeps_sliding():
    params = {"restitution": 0.5, "gravity": 10}  # the fall takes 0.4, and all the bounces 0.8 more
    assert BALLS.advance(ball(z=0.85, vx=0.1), 119, params)[0, 2] > FLOOR
    rested = BALLS.advance(ball(z=0.85, vx=0.1), 121, params)
    assert rested[0, 2] == FLOOR and rested[0, 5] == 0
    np.testing.assert_allclose(BALLS.advance(rested, 79, {"restitution": 1}), ball(x=0.2, z=0.05, vx=0.1), rtol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    x=st.floats(-0.45, 0.45),
    z=st.floats(0.05, 0.95),
    vx=st.floats(-20, 20),
    vz=st.floats(-20, 20),
    restitution=st.floats(0, 1),
    gravity=st.floats(0, 100),
    horizon=st.sampled_from([1, 64, 999, 10**6]),
)
@example(x=0.45, z=0.95, vx=1, vz=0, restitution=1, gravity=9.81, horizon=10**6)
@example(x=-0.45, z=0.05, vx=0, vz=1e-30, restitution=1, gravity=9.81, horizon=10**6)
@example(x=0, z=0.05, vx=20, vz=1e-3, restitution=1 - 1e-16, gravity=9.81, horizon=10**6)
@example(x=0, z=0.05, vx=1, vz=1e-3, restitution=0.5, gravity=5e-324, horizon=1)
@example(x=0, z=0.5, vx=1, vz=-1, restitution=0, gravity=0, horizon=64)
def test_stays_in_the_box_and_gains_no_energy(x, z, vx, vz, restitution, gravity, horizon):
    state = ball(x=x, z=z, vx=vx, vz=vz)
    result = BALLS.spec.check(BALLS.advance(state, horizon, {"restitution": restitution, "gravity": gravity}))
    before, after = (gravity * s[0, 2] + (s[0, 3:6] ** 2).sum() / 2 for s in np.float64([state, result]))
    assert after <= before * (1 + 1e-5) + 1e-30
    if restitution == 1:
        assert after == pytest.approx(before, rel=1e-5)


def test_scenes_and_large_batches_equal_single_balls():
    state, params = starts(6)
    alone = [BALLS.advance(state[[i]], 64, {name: column[i] for name, column in params.items()}) for i in range(6)]
    many = BALLS.advance(np.tile(state, (1500, 1)), 64, {name: np.tile(p, 1500) for name, p in params.items()})
    np.testing.assert_array_equal(many, np.tile(np.concatenate(alone), (1500, 1)))
    scenes = state.reshape(2, 3, 9).transpose(0, 2, 1)
    result = BALLS.advance(scenes, 64, {"gravity": [5, 12]}).transpose(0, 2, 1).reshape(6, 9)
    np.testing.assert_array_equal(result, BALLS.advance(state, 64, {"gravity": np.repeat([5, 12], 3)}))
    assert BALLS.advance(state[:0], 64).shape == (0, 9)


def test_halves_make_a_whole_and_the_input_is_kept():
    state, params = starts(500, "ood_far")
    kept = state.copy()
    halves = BALLS.advance(BALLS.advance(state, 31, params), 33, params)
    np.testing.assert_allclose(halves, BALLS.advance(state, 64, params), atol=5e-6)
    np.testing.assert_array_equal(state, kept)


@pytest.mark.parametrize("move", BALLS.symmetries)
def test_symmetries_commute_and_move_spin_like_angular_momentum(move):
    state, params = starts(100)
    np.testing.assert_array_equal(BALLS.advance(move(state), 64, params), move(BALLS.advance(state, 64, params)))
    state[:, 6:] = np.cross(state[:, :3], state[:, 3:6])
    image = move(state)
    np.testing.assert_allclose(image[:, 6:], np.cross(image[:, :3], image[:, 3:6]), atol=1e-6)


@pytest.mark.parametrize("split", SPLITS)
def test_starts_follow_the_protocol(split):
    state, params = starts(1000, split)
    speed = np.linalg.norm(state[:, 3:6], axis=1)
    assert np.abs(state[:, :3] - [0, 0, 0.5]).max() == pytest.approx(0.4245, abs=6e-4)
    assert (speed.min(), speed.max(), np.abs(state[:, 6:]).max()) == pytest.approx((1, 3, 5), abs=0.02)
    np.testing.assert_allclose(((state[:, 3:6] / speed[:, None]) ** 2).mean(0), 1 / 3, atol=0.04)
    spans = {"ood_near": (0.5, 0.99, 7.5, 12), "ood_far": (0.3, 0.5, 5, 15)}.get(split, (0.7, 0.95, 9, 10.5))
    e, g = params["restitution"], params["gravity"]
    assert (e.min(), e.max(), g.min(), g.max()) == pytest.approx(spans, rel=0.01)
    for usual in ((e > 0.7) & (e < 0.95), (g > 9) & (g < 10.5)):
        assert (usual != split.startswith("ood")).all()


@pytest.mark.parametrize(
    ("state", "params", "message"),
    [
        (ball(), {"restitution": -0.1}, "restitution must"),
        (ball(), {"restitution": 1.01}, "restitution must"),
        (ball(), {"gravity": -9.81}, "gravity must"),
        (ball(), {"gravity": 1e30}, "units"),
        (ball(vy=1e30), {}, "units"),
        (ball(z=0), {}, "'z' must lie"),
        (ball(vx=np.nan), {}, "NaN"),
    ],
)
def test_refuses_the_impossible(state, params, message):
    with pytest.raises(ValueError, match=message):
        BALLS.advance(state, 1, params)
