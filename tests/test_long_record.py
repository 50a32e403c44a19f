"""A promise from one autocorrelated record holds on the rest of it."""

import warnings

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

import hnwm
from hnwm.metrics import rmse


def record(frames, memory, seed):
    """A point that turns by one radian a step, and a slow log-normal channel that nothing in the point foretells."""
    noise = np.random.default_rng(seed).normal(size=frames + 3000)
    slow = lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)[3000:]
    return np.stack([np.cos(np.arange(frames)), np.sin(np.arange(frames)), 1e-3 * np.exp(slow)], axis=1)


class Turning:
    """It turns the point exactly, and forecasts 0 for the slow channel. So its errors are that channel.

    Its two paths always agree, so a gate can accept only all or nothing."""

    def advance(self, state, horizon, params=None):
        point = (state[:, 0] + 1j * state[:, 1]) * np.exp(1j * horizon)
        return np.stack([point.real, point.imag, 0 * point.real], axis=1)


def calibrated(states, share_over, **settings):
    """A gate whose tolerance the model really exceeds on this share of the frames."""
    tolerance = {"c0": 1e-3, "c2": 1e-3 * np.exp(norm.isf(share_over))}
    with warnings.catch_warnings(action="ignore"):  # many of these gates should accept nothing
        gate = hnwm.Gate(Turning(), check_ranges=False)
        return gate.calibrate(hnwm.Trajectories(states), tolerance=tolerance, horizons=[2], progress=False, **settings)


def opens(states, share_over):
    try:
        return bool(calibrated(states, share_over).calibration.open_horizons)
    except ValueError as error:
        assert "independent blocks" in str(error)
        return False


def test_blocks_keep_the_confidence_that_short_pieces_of_the_record_lose():
    records = [record(3600, 0.98, seed) for seed in range(40)]
    as_record = np.mean([opens(one[None], 0.06) for one in records])
    as_pieces = np.mean([opens(one[:900].reshape(-1, 3, 3), 0.06) for one in records])
    assert as_record <= 0.1 and as_pieces >= 0.2


def test_a_long_record_breaks_the_promise_seldom_and_supports_a_true_one():
    records = [record(30_000, 0.98, seed)[None] for seed in range(20)]
    assert np.mean([opens(one, 0.055) for one in records]) <= 0.1
    assert np.mean([opens(one, 0.005) for one in records[:8]]) >= 0.75


def test_blocks_grow_with_the_memory_and_are_saved(tmp_path):
    quick, slow = (calibrated(record(40_000, memory, 0)[None], 0.001) for memory in (0.5, 0.99))
    assert quick.calibration.blocks[1] <= 20 and slow.calibration.blocks[1] >= 80 and "the future is like" in repr(slow)
    slow.calibration.save(tmp_path / "calibration")
    assert hnwm.Calibration.load(tmp_path / "calibration").blocks == slow.calibration.blocks


def test_block_cuts_up_any_number_of_records():
    records = np.stack([record(2000, 0.5, seed) for seed in range(6)])
    with pytest.raises(ValueError, match="independent trajectories"):
        calibrated(records, 0.001)
    assert calibrated(records, 0.001, block=50).calibration.blocks == (6 * 39, 50)


def test_a_fitted_model_on_one_chaotic_run_covers_its_future():
    system = hnwm.from_step(lambda s: np.array([1 - 1.4 * s[0] ** 2 + s[1], 0.3 * s[0]]), lambda rng: rng.random(2) / 9)
    past, future = hnwm.simulate(system, 1, frames=12_000).split(0.3)
    train, val = past.split(0.4)
    model = hnwm.fit(train, steps=150, horizons=[1, 2], progress=False)
    frames = future.read(np.zeros(future.lengths[0], int), np.arange(future.lengths[0]))
    error = rmse(model.advance(frames[:-2], 2), frames[2:])
    tolerance = float(np.quantile(error, 0.9))
    for rule in ({"tolerance": tolerance}, {"keep": 0.7}):
        result = hnwm.Gate(model).calibrate(val, **rule).run(frames[:-2], 2)
        kept = ~result.deferred
        assert kept.mean() > 0.3 and (error[kept] > tolerance).mean() <= 0.05
        assert (error <= result.bound)[kept].mean() >= 0.86
    with pytest.raises(ValueError, match="trained on"):
        hnwm.Gate(model).calibrate(train, tolerance=tolerance)
