import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.core import take
from hnwm.core.spec import Spec
from hnwm.metrics import auroc, error_cut, rmse
from hnwm.models.network import Architecture, Network
from hnwm.models.ranges import Ranges
from hnwm.models.surrogate import WEIGHTS, Surrogate

# About 1.5 times the RMSE at h=64 in data/results/accuracy.csv. The paper has 0.060, 0.263 and 0.275.
MOST_RMSE = {"oregonator": 0.023, "euler": 0.115, "balls": 0.019}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    axes=st.lists(st.tuples(st.integers(1, 11), st.booleans()), max_size=3),
    channels=st.integers(1, 3),
    batch=st.integers(1, 8),
    patch=st.sampled_from([1, 2, 3, 4]),
    width=st.integers(3, 40),
    flags=st.tuples(st.booleans(), st.booleans(), st.sampled_from([1, 3])),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_fast_path_matches_torch_on_any_grid(axes, channels, batch, patch, width, flags, dtype):
    torch.manual_seed(0)
    shape, periodic = tuple(size for size, _ in axes), tuple(wraps for _, wraps in axes)
    levels = ((width, 17, 8), (1, 1, 1), (1, 0)) if axes else ((width,), (2,), ())
    architecture = Architecture(*levels, patch, head=24, blend=flags[0], magnify=flags[1], second=flags[2])
    spec = Spec(tuple("abc"[:channels]), shape, periodic=periodic)
    network = Network(architecture, spec)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.7 * weight.shape[1] ** -0.5 if weight.ndim == 2 else 0.3)
    model = Surrogate(network, spec, 8, Ranges({}, np.array([-50.0, 50.0])[:, None, None] * np.ones((3, channels))), {})
    state = np.random.default_rng(0).normal(size=(batch, channels, *shape)).astype(dtype)
    for fast, reference in zip(model.leap(state, 5, {}, True), model.to("cpu").leap(state, 5, {}, True), strict=True):
        np.testing.assert_allclose(fast, reference, atol=1e-4, rtol=1e-4, equal_nan=False)


def test_shipped_model_is_accurate_and_knows_when_it_errs(shipped):
    name, _, model, cases = shipped
    trust = hnwm.probe(model, cases.state, 64, cases.params)
    error = rmse(trust.prediction, cases.truth)
    assert error.mean() < MOST_RMSE[name]
    assert auroc(trust.score, error) > 0.85
    assert error_cut(trust.score, error) > max(0.3, 0.8 * error_cut(error, error))  # random deferral cuts 0.25
    assert (WEIGHTS / f"{name}.safetensors").stat().st_size < 5e6


def test_shipped_model_matches_the_float32_reference(shipped):
    _, _, model, cases = shipped
    question = cases.state[:4], 64, take(cases.params, slice(4))
    gap = rmse(model.advance(*question), model.to("cpu").advance(*question))
    assert gap.max() < 1e-4 * float(model.network.scaling.spread.mean())


def test_a_case_is_the_same_alone_as_in_a_batch_and_inputs_are_untouched(shipped):
    _, _, model, cases = shipped
    state = cases.state[:5].copy()
    state.flags.writeable = False
    whole = hnwm.probe(model, state, 37, take(cases.params, slice(5)))
    alone = hnwm.probe(model, torch.tensor(state[3:4]), 37, take(cases.params, [3]))
    assert np.array_equal(whole.prediction[3], alone.prediction[0]) and whole.score[3] == alone.score[0]
    assert np.array_equal(whole.prediction, model.advance(state, 37, take(cases.params, slice(5))))
    assert np.array_equal(state, cases.state[:5]) and whole.error_map.shape == (5, *state.shape[2:])


def test_wild_parameters_and_long_chains_stay_possible_and_bounded(shipped):
    _, system, model, cases = shipped
    later = model.advance(cases.state[:3], 1000, {name: 100 * value for name, value in system.defaults.items()})
    assert system.possible(later).all() and np.abs(later).max() <= 2 * np.abs(model.ranges.states).max()


def test_save_load_and_pickle_change_nothing(shipped, tmp_path):
    _, _, model, cases = shipped
    model.save(tmp_path / "m.safetensors")
    for again in hnwm.load(tmp_path / "m.safetensors"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(again.advance(cases.state[:2], 9), model.advance(cases.state[:2], 9))
        assert again.spec == model.spec and again.recipe == model.recipe


def test_empty_batch(shipped):
    _, system, model, cases = shipped
    for later in system.advance(cases.state[:0], 4), model.advance(cases.state[:0], 4):
        assert later.shape == cases.state[:0].shape
    assert hnwm.probe(model, cases.state[:0], 4).score.shape == (0,)


def test_a_scene_is_its_balls_one_by_one():
    model, balls = hnwm.load("balls"), hnwm.simulate(hnwm.Balls(), 6, frames=2).states[:, 0]
    trust = hnwm.probe(model, balls.T[None], 20)
    assert np.array_equal(trust.prediction[0].T, model.advance(balls, 20)) and trust.error_map.shape == (1, 6)
    assert np.array_equal(trust.prediction[0, 6:].T, balls[:, 6:])  # spin never changes


def test_a_tiled_periodic_domain_gives_the_tiled_answer():
    model, state = hnwm.load("oregonator"), hnwm.simulate(hnwm.Oregonator(), 1, frames=12).states[:, -1]
    wide = model.resized((256, 512)).advance(np.tile(state, 2), 16)
    np.testing.assert_allclose(wide, np.tile(model.advance(state, 16), 2), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "horizon", "params", "message"),
    [
        (lambda state: state[0], 4, None, r"state\[None\]"),
        (lambda state: state[..., ::2, ::2], 4, None, "cell size"),
        (lambda state: state * np.nan, 4, None, "NaN"),
        (lambda state: -state, 4, None, "density"),
        (lambda state: state, 0, None, "horizon"),
        (lambda state: state, 2.5, None, "horizon"),
        (lambda state: state, 10**9, None, "horizon"),
        (lambda state: state, 4, {"gamma": 1.4}, "unknown parameter"),
    ],
)
def test_bad_input_names_its_cause(change, horizon, params, message):
    model, state = hnwm.load("euler"), hnwm.simulate(hnwm.Euler(), 1, frames=2).states[:, 0]
    for call in model.advance, hnwm.Euler().advance, lambda *args: hnwm.probe(model, *args):
        with pytest.raises(ValueError, match=message):
            call(change(state), horizon, params)


def test_the_paper_score_is_step_doubling():
    model, state = hnwm.load("balls"), hnwm.simulate(hnwm.Balls(), 9, frames=2).states[:, 0]
    gap = np.linalg.norm(model.advance(state, 7) - model.advance(model.advance(state, 3), 4), axis=1)
    np.testing.assert_allclose(hnwm.probe(model, state, 7, score="paper").score, gap, rtol=1e-5)
    assert (hnwm.probe(model, state, 128, score="paper").score > 0).all()


class Fragile:
    """Halves a positive number, but gives `bad` for one above 10. Like a surrogate, it refuses impossible input."""

    spec = Spec(("x",), limits={"x": (0, np.inf)})

    def __init__(self, bad):
        self.bad = bad

    def advance(self, state, horizon, params=None):
        return np.where(self.spec.check(state) > 10, self.bad, state / 2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
def test_one_bad_prediction_does_not_lose_the_probes_batch(bad):
    assert hnwm.probe(Fragile(bad), [[4.0], [20.0], [8.0]], 2).score.tolist() == [1, np.inf, 2]


@pytest.mark.parametrize("score", ["default", "doubled", "paper"])
@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.filterwarnings("error")
def test_a_case_that_overflows_in_a_surrogate_does_not_lose_the_probes_batch(score, device):
    model = hnwm.load("euler").resized((16, 16)).to(device)
    state = hnwm.simulate(hnwm.Euler(16), 3, frames=2).states[:, 0]
    usual = hnwm.probe(model, state, 128, score=score)
    state[1, 3] = 3e38
    trust = hnwm.probe(model, state, 128, score=score)
    assert trust.score[1] == np.inf
    np.testing.assert_allclose(trust.score[::2], usual.score[::2], rtol=1e-3, equal_nan=False)
