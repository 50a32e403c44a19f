import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from hnwm.systems.base import SPLITS
from hnwm.systems.oregonator import Oregonator


def rates(u, v, eps, f):
    return np.array([(u * (1 - u) - f * v * (u - 0.002) / (u + 0.002)) / eps, u - v])


def implicit_euler(state, step, eps, f):
    "By bisection in float64."
    u, v = state
    low, high = np.full_like(u, 1e-30), np.full_like(u, 1e4)
    for _ in range(50):
        middle = np.sqrt(low * high)
        below = middle - u < step * rates(middle, (v + step * middle) / (1 + step), eps, f)[0]
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.stack([middle, (v + step * middle) / (1 + step)])


def noise(size, batch=1, seed=0):
    return (np.random.default_rng(seed).random((batch, 2, size, size)) ** 4).astype(np.float32)


@pytest.mark.parametrize("size", [1, 2, 3, 8, 37])
@pytest.mark.parametrize(("eps", "f"), [(0.05, 2), (0.01, 0.3), (0.01, 2.5), (0.15, 0)])
def test_agrees_with_the_scheme_in_plain_float64(size, eps, f):
    state, step = noise(size), 0.05 / 3
    truth = state[0].astype(float)
    for _ in range(3):
        truth = implicit_euler(truth, step / 2, eps, f)
        truth += step / 0.4**2 * sum(np.roll(truth, shift, axis) - truth for shift in (-1, 1) for axis in (1, 2))
        truth = implicit_euler(truth, step / 2, eps, f)
    result = Oregonator(size, 0.4 * size).advance(state, 1, {"eps": eps, "f": f})
    assert result.dtype == np.float32
    np.testing.assert_allclose(result[0], truth, rtol=2e-5)


def test_a_stirred_dish_converges_to_scipy_at_first_order():
    truth = solve_ivp(lambda _, y: rates(*y, 0.05, 1.4), (0, 0.5), [0.2, 0.05], "Radau", rtol=1e-9, atol=1e-12).y[:, -1]
    state = np.reshape([0.2, 0.05], (1, 2, 1, 1))
    runs = [Oregonator(1, substeps=n).advance(state, 10, {"f": 1.4}).ravel() for n in (4, 8, 16, 32)]
    np.testing.assert_allclose(np.diff(np.log2(np.abs(runs - truth).max(1))), -1, atol=0.03)
    np.testing.assert_allclose(runs[-1], truth, atol=2e-3)


def test_a_step_too_long_for_diffusion_still_follows_the_heat_equation():
    x = np.arange(64) * 2 * np.pi / 64
    wave = np.cos(x[:, None] + 2 * x)
    state = np.stack([1 + wave, 0 * wave])[None]
    u = Oregonator(64, 2 * np.pi, substeps=1).advance(state, 5, {"eps": 1e12})[0, 0]
    np.testing.assert_allclose(u, 1 + wave * np.exp(-5 * 0.25), atol=2e-3)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    size=st.integers(1, 30),
    substeps=st.integers(1, 4),
    dt=st.floats(0.01, 1),
    eps=st.floats(0.005, 0.2),
    f=st.floats(0, 3),
    first=st.integers(1, 4),
)
def test_coarse_steps_stay_bounded_and_halves_are_exact(size, substeps, dt, eps, f, first):
    system, state, params = Oregonator(size, 0.4 * size, substeps, dt), noise(size), {"eps": eps, "f": f}
    whole = system.advance(state, 5, params)
    assert whole.min() >= 0 and whole.max() <= 1 + 1e-5
    np.testing.assert_array_equal(system.advance(system.advance(state, first, params), 5 - first, params), whole)


@pytest.mark.parametrize("f", [0, 2, 1000])
@pytest.mark.parametrize("eps", [1e-4, 0.01, 1e6])
def test_extreme_values_stay_possible(eps, f):
    values = [0, 1e-40, 1e-20, 0.002, 1, 1000]
    system = Oregonator(6, 1e6)
    assert system.possible(system.advance(np.stack(np.meshgrid(values, values))[None], 2, {"eps": eps, "f": f})).all()


def test_an_empty_dish_stays_empty_and_tails_hold_no_subnormals():
    system, state = Oregonator(96, 37.5), np.zeros((2, 2, 96, 96))
    state[1, 0, 0, 0] = 1
    result = system.advance(state, 14)
    assert not result[0].any()
    assert np.finfo(np.float32).tiny < result[1][result[1] > 0].min() < 1e-20


def test_a_long_step_does_not_ignite_a_trace():
    state = np.reshape([1e-15, 0], (1, 2, 1, 1))
    assert 1e-15 < Oregonator(1, substeps=1).advance(state, 1, {"eps": 0.01})[0, 0] < 1e-8


def test_batches_symmetries_and_shifts():
    system, state, eps = Oregonator(33, 13.0), noise(33, batch=3), np.array([0.01, 0.05, 0.15])
    result = system.advance(state, 4, {"eps": eps})
    np.testing.assert_array_equal(state, noise(33, batch=3))
    for case in range(3):
        np.testing.assert_array_equal(system.advance(state[[case]], 4, {"eps": eps[case]})[0], result[case])
    for move in (*system.symmetries, lambda state: np.roll(state, (5, 11), (2, 3))):
        np.testing.assert_allclose(system.advance(move(state), 4, {"eps": eps}), move(result), atol=5e-6)
    assert system.advance(state[:0], 4).shape == (0, 2, 33, 33)


@pytest.mark.parametrize("split", SPLITS)
def test_starts_follow_the_protocol(split):
    system, rng = Oregonator(16), np.random.default_rng(0)
    states, params = zip(*[system.draw(rng, split) for _ in range(400)], strict=True)
    states, (eps, f) = np.stack(states), np.array([[case["eps"], case["f"]] for case in params]).T
    assert system.possible(states).all()
    fronts, discs = (states[:, 0] == 1).mean((1, 2)) == 0.25, ~states[:, 1].any((1, 2))
    assert (fronts.mean(), discs.mean()) == pytest.approx((0.5, 0.3), abs=0.07)
    inhibitor = states[fronts, 1].max((1, 2))
    assert (inhibitor.min(), inhibitor.max()) == pytest.approx((0.3, 0.7), abs=0.02)
    spans = {"ood_near": (0.015, 0.1, 0.4, 2.2), "ood_far": (0.01, 0.15, 0.3, 2.5)}.get(split, (0.02, 0.08, 0.5, 2))
    assert (eps.min(), eps.max(), f.min(), f.max()) == pytest.approx(spans, rel=0.05)
    shifted = np.bincount(((eps < 0.02) | (eps > 0.08)) + 2 * ((f < 0.5) | (f > 2)), minlength=4) / len(f)
    assert shifted == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3] if split.startswith("ood") else [1, 0, 0, 0], rel=0.25)


@pytest.mark.parametrize(
    ("scale", "params", "message"),
    [
        (1, {"eps": 0}, "eps must be positive"),
        (1, {"eps": 1e-12}, "smaller dt"),
        (1, {"f": -1}, "f must lie"),
        (1, {"q": 1}, "unknown parameter"),
        (-1, {}, "must lie in"),
        (1e9, {}, "rescale"),
    ],
)
def test_refuses_impossible_input(scale, params, message):
    with pytest.raises(ValueError, match=message):
        Oregonator(8).advance(noise(8) * scale, 1, params)


@pytest.mark.parametrize("setting", [{"size": 0}, {"substeps": 1.5}, {"length": -1}, {"dt": np.nan}, {"dt": "0.05"}])
def test_refuses_impossible_settings(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        Oregonator(**setting)
