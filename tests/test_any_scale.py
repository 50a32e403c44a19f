"The units of the data change no result, from 1e-30 to 1e30 in float32."

import io

import numpy as np
import pytest

import hnwm
from hnwm.core.spec import Spec
from hnwm.metrics import case_mean, error_map, mean_and_rms, rmse, vrmse
from hnwm.plots import five_panels
from hnwm.rl.networks import Setup, fit_world_model
from hnwm.rl.rollouts import Polynomial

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


def spirals(size=1.0, constant=None):
    "Damped rotations, perhaps with a third channel that never varies."
    real, imaginary = np.random.default_rng(0).normal(size=(2, 100, 1))
    turns = (real + 1j * imaginary) * np.exp((-0.02 + 0.15j) * np.arange(17))
    channels = [turns.real, turns.imag] + ([] if constant is None else [np.full(turns.shape, constant)])
    return size * np.stack(channels, axis=-1)


WORLD_MODELS = {
    "polynomial": lambda data: Polynomial(data, 2),
    "residual": lambda data: fit_world_model("residual", data, steps=60),
    "rnn": lambda data: fit_world_model("rnn", data, steps=60),
    "paper": lambda data: fit_world_model("residual", data, Setup(increments=False, normalise=False), steps=60),
}


@pytest.mark.parametrize("make", WORLD_MODELS.values(), ids=WORLD_MODELS)
def test_world_models_ignore_the_units(make):
    def prediction(size):
        states = spirals(size).astype(np.float32)
        return make(hnwm.Trajectories(states)).advance(states[:, 0], 4) / size

    expected, states = prediction(1.0), spirals()
    assert np.abs(expected - states[:, 4]).mean() < 0.3 * np.abs(states[:, 0] - states[:, 4]).mean()
    for size in (2.0**-100, 2.0**100):  # 1e-30 and 1e30, without new rounding for training to amplify
        np.testing.assert_allclose(prediction(size), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [0.0, 0.3])
@pytest.mark.parametrize("make", WORLD_MODELS.values(), ids=WORLD_MODELS)
def test_world_models_ignore_a_constant_channel(make, constant, dtype):
    states = spirals(constant=constant).astype(dtype)
    model, start = make(hnwm.Trajectories(states)), states[:, 0]
    expected = model.advance(start, 4)
    assert np.abs(expected - states[:, 4]).mean() < 0.3 * np.abs(start - states[:, 4]).mean()
    np.testing.assert_allclose(expected[:, 2], constant)
    for nearly in (start.astype(np.float32), start + [0, 0, 1e-6]):
        np.testing.assert_allclose(model.advance(nearly, 4), expected, atol=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_check_system_judges_alike(size):
    def start(rng):
        return size * rng.normal(size=(1, 8))

    settings = {"dtype": np.float32, "periodic": True}
    hnwm.check_system(hnwm.from_step(lambda u: (u + np.roll(u, 1)) / 2, start, **settings))
    with pytest.raises(ValueError, match="a shift changes the result"):
        hnwm.check_system(hnwm.from_step(lambda u: u * np.linspace(0.5, 1, 8), start, **settings))


@pytest.mark.parametrize("shape", [(), (12,), (12, 12)])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_five_panels_fit_their_scales_to_the_data(size, shape):
    state, prediction, truth = (size * np.random.default_rng(0).normal(size=(3, 2, *shape))).astype(np.float32)
    distance = np.linalg.norm(prediction.astype(float) - truth, axis=0)
    figure = five_panels(Spec(("u", "v"), shape), state, prediction, truth, distance.astype(np.float32) / 2)
    figure.savefig(io.BytesIO())
    panel = figure.axes[4]
    _, top = panel.images[0].get_clim() if len(shape) == 2 else panel.get_ylim()
    assert top == pytest.approx(distance.max(), rel=0.1, abs=0)
