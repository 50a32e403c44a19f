"The units of the data change no result, from 1e-30 to 1e30 in float32."

import numpy as np
import pytest

from hnwm.metrics import case_mean, error_map, mean_and_rms, rmse, vrmse

SIZES = [1e-30, 1e-22, 1.0, 1e19, 1e30]
SHAPES = [(5, 3), (5, 3, 1), (5, 2, 37), (5, 4, 9, 8), (2, 1, 3, 4, 5)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", SIZES)
def test_metrics_match_their_formulas(size, shape):
    prediction, truth = np.random.default_rng(0).normal(size=(2, *shape))
    scaled = (size * prediction).astype(np.float32), (size * truth).astype(np.float32)
    gap = (prediction - truth).reshape(len(truth), -1)
    distance = np.linalg.norm(prediction - truth, axis=1)
    cells = distance.reshape(len(truth), -1)
    close = {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(rmse(*scaled) / size, np.sqrt(np.mean(gap**2, axis=1)), **close)
    np.testing.assert_allclose(error_map(*scaled) / size, distance, **close)
    np.testing.assert_allclose(case_mean(error_map(*scaled)) / size, cells.mean(axis=1), **close)
    np.testing.assert_allclose(mean_and_rms(error_map(*scaled))[:, 1] / size, np.sqrt(np.mean(cells**2, 1)), **close)
    np.testing.assert_allclose(vrmse(*scaled), vrmse(prediction, truth), **close)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric", [rmse, error_map, vrmse])
def test_nan_reaches_its_own_case_only(metric, shape):
    prediction, truth = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    truth[:, 1:2] = 0
    prediction[1, -1] = np.nan
    spoilt = np.isnan(mean_and_rms(metric(prediction, truth)))
    assert spoilt[1].all() and spoilt.sum() == 2


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("shape", [(6, 2), (6, 2, 50)])
def test_vrmse_measures_a_constant_channel_against_its_value(size, shape):
    truth = (size * np.random.default_rng(0).normal(size=shape)).astype(np.float32)
    truth[:, 1] = 0.3 * size
    prediction = truth.copy()
    prediction[:, 1] *= 1.1
    np.testing.assert_allclose(vrmse(prediction, truth), 0.1 / 2, rtol=1e-4)


def test_metrics_take_empty_batches_and_views():
    empty = np.empty((0, 2, 4), np.float32)
    assert rmse(empty, empty).shape == (0,) and error_map(empty, empty).shape == (0, 4)
    values = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_allclose(rmse(values[:, :, ::-1], values.astype(np.float32)), np.sqrt(5))
