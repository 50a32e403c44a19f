"""A cheap solver guides the network: training, the probe, files and fine-tuning, with a user's own guide."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from test_module import assert_close
from test_own_network import Plain

import hnwm
from hnwm.core import take
from hnwm.core.symmetry import Symmetry
from hnwm.metrics import rmse
from hnwm.models.guide import Guide
from hnwm.models.network import Architecture
from hnwm.models.scaling import MOST_CORRECTION
from hnwm.models.surrogate import WEIGHTS
from hnwm.systems.euler import blast
from hnwm.training.batches import USES_OF_A_GUESS, Batches, GuidedBatches
from hnwm.training.shipped import GUIDED
from hnwm.trust.learning import fine_tune

GRIDS = {0: ((), ()), 1: ((24,), (12,)), 2: ((12, 16), (8, 8)), 3: ((8, 8, 8), (4, 4, 4))}  # fine, coarse


class Heat(hnwm.System):
    """Decay and diffusion on a periodic unit cube, solved exactly. `error` multiplies the rates."""

    defaults, periodic, frames = {"rate": 1.0}, True, 12

    def __init__(self, shape, dt=0.05, error=1.0):
        self.shape, self.dt, self.error, self.cases_solved = shape, dt, error, 0
        self.symmetries = [Symmetry(flip=(axis,)) for axis in range(len(shape))]

    def start(self, rng, split):
        state = np.multiply.outer(rng.normal(size=2), np.ones(self.shape))
        for x in np.meshgrid(*[(np.arange(n) + 0.5) / n for n in self.shape], indexing="ij"):
            state = state + np.stack([np.sin(2 * np.pi * (x + phase)) for phase in rng.random(2)])
        return state, {"rate": rng.uniform(0.5, 1.5)}

    def solve(self, state, horizon, params):
        self.cases_solved += len(state)
        axes = tuple(range(2, state.ndim))
        k2 = sum(k**2 for k in np.meshgrid(*[np.fft.fftfreq(n, 1 / n) for n in self.shape], indexing="ij"))
        decay = np.exp(-np.multiply.outer(params["rate"], 1 + k2) * self.error * self.dt * horizon)
        return np.fft.ifftn(np.fft.fftn(state, axes=axes) * decay[:, None], axes=axes).real


def rough(dims, error=1.5):
    """A guide with half the cells, steps twice as long, and the wrong rate."""
    return Heat(GRIDS[dims][1], dt=0.1, error=error)


@cache
def data(dims, split="train"):
    return hnwm.simulate(Heat(GRIDS[dims][0]), 100, split, progress=False)


def trained(dims, **settings):
    small = Architecture((24,), (1,), patch=2 if dims else 1, head=32, second=1, blend=bool(dims), magnify=dims == 2)
    defaults = {"architecture": small, "steps": 120, "batch": 16, "validations": 2, "learning_rate": 0.02}
    return hnwm.fit(data(dims), progress=False, **{"guide": rough(dims)} | defaults | settings)


model_for = cache(trained)


def question(dims, horizon=11):
    cases = data(dims, "test").cases(min(horizon, 11))
    return cases.state, horizon, cases.params


@pytest.mark.parametrize("dims", GRIDS)
def test_the_network_improves_on_its_guide_on_both_paths_and_after_saving(dims, tmp_path):
    model, truth = model_for(dims), data(dims, "test").cases(11).truth
    later, guess = model.advance(*question(dims)), model.guide(*question(dims))
    assert rmse(later, truth).mean() < 0.5 * rmse(guess, truth).mean()
    assert_close(model.to("cpu").advance(*question(dims)), later)
    assert_close(model.module()(*question(dims), guess=guess), later)
    model.save(tmp_path / "model")
    again = hnwm.load(tmp_path / "model", guide=rough(dims))
    assert np.array_equal(hnwm.probe(again, *question(dims)).score, hnwm.probe(model, *question(dims)).score)


@pytest.mark.parametrize("second_pass", [False, True])
@pytest.mark.parametrize("dims", GRIDS)
def test_the_probe_predicts_as_advance_does_and_knows_the_size_of_its_error(dims, second_pass):
    model = replace(model_for(dims), second_pass=second_pass)
    for horizon in (25, 11):
        trust = hnwm.probe(model, *question(dims, horizon))
        assert np.array_equal(trust.prediction, model.advance(*question(dims, horizon)))
    assert trust.error_map.shape == (100, *model.spec.shape)
    assert 0.5 < np.median(trust.estimate / rmse(trust.prediction, data(dims, "test").cases(11).truth)) < 2.5


def test_both_paths_share_one_guess_and_a_single_pass_leaves_out_their_gap():
    model, scores = model_for(2), []
    for second_pass in (False, True):
        before = model.guide.stepper.cases_solved
        scores.append(hnwm.probe(replace(model, second_pass=second_pass), *question(2, 10)).score)
        assert model.guide.stepper.cases_solved - before == 100
    assert (scores[0] < scores[1]).all()


def test_a_guide_keeps_the_models_time():
    state, _, params = question(1)
    fine = Heat(GRIDS[1][0])
    guide = Guide(Heat(GRIDS[1][0], dt=4 * fine.dt), fine.spec)
    assert_close(guide(state, 8, params), fine.advance(state, 8, params), 1e-12)
    assert_close(guide(state, 1, params), 0.75 * state + 0.25 * fine.advance(state, 4, params), 1e-12)
    gas = hnwm.Euler(16)
    start = gas.draw(np.random.default_rng(1))[0][None]
    assert_close(Guide(hnwm.Euler(16, dt=1.0), gas.spec)(start, 5, {}), hnwm.Euler(16, dt=0.01).advance(start, 1))


def test_a_guess_is_reused_and_moves_with_its_state():
    guide = Guide(Heat(GRIDS[2][1], error=1.5), data(2).spec)
    walked, jumped = (GuidedBatches(Batches(data(2), range(1, 12), 16), guide) for _ in range(2))
    batch = [walked(step) for step in range(200)][-1]
    assert guide.stepper.cases_solved == 200 * 16 / USES_OF_A_GUESS
    assert np.array_equal(batch.guess, jumped(199).guess)
    for case, horizon in enumerate(batch.horizon):
        assert_close(batch.guess[[case]], guide(batch.state[[case]], horizon, take(batch.params, [case])))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_wild_network_stays_near_its_guide(device):
    model = model_for(1).to(device)
    model.ranges = replace(model.ranges, states=1e6 * model.ranges.states)
    with torch.no_grad():
        model.network.heads.change.bias.fill_(1e4)
    correction = model.advance(*question(1)) - model.guide(*question(1))
    assert np.allclose(correction, MOST_CORRECTION * model.network.scaling.change_scale.numpy()[:, None], rtol=1e-4)


class Faltering:
    """A guide with nothing but `advance`. It blows up at high rates."""

    def __init__(self, most=3.0):
        self.most = most

    def advance(self, state, horizon, params):
        later = Heat(state.shape[2:], error=1.5).advance(state, horizon, params)
        later[params["rate"] > self.most] = np.nan
        return later


@pytest.mark.parametrize("second_pass", [False, True])
def test_a_guide_that_blows_up_spoils_only_its_own_case(second_pass):
    model = trained(1, guide=Faltering(), network=Plain, architecture=None, steps=2)
    trust = hnwm.probe(replace(model, second_pass=second_pass), question(1)[0][:2], 30, {"rate": [1.0, 4.0]})
    assert np.isfinite(trust.score).tolist() == [True, False]


def test_an_interrupted_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    draw, settings = GuidedBatches.__call__, {"steps": 20, "checkpoint": tmp_path / "run"}

    def interrupted(batches, step):
        if step == 12:
            raise KeyboardInterrupt
        return draw(batches, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GuidedBatches, "__call__", interrupted)
        trained(1, **settings)
    for other in (None, rough(1, error=1.4)):
        with pytest.raises(ValueError, match="other data or settings|another guide"):
            trained(1, guide=other, **settings)
    assert np.array_equal(trained(1, **settings).advance(*question(1)), trained(1, steps=20).advance(*question(1)))


def test_fine_tuning_learns_loose_cases():
    model, fast = model_for(1), hnwm.Trajectories(data(1).states, params={"rate": 3.0}, spec=data(1).spec).cases(11)
    fast = replace(fast, truth=Heat(GRIDS[1][0]).advance(fast.state, 11, fast.params))
    tuned = fine_tune(model, [fast], data(1), steps=60, progress=False)
    before, after = (rmse(one.advance(fast.state, 11, fast.params), fast.truth).mean() for one in (model, tuned))
    assert after < 0.6 * before


def test_actions_and_scenes_reach_the_guide():
    class Damped(hnwm.Pendulum):
        def solve(self, state, horizon, params):
            return super().solve(state * [1, 1, 0.99], horizon, params)

    swings = hnwm.simulate(hnwm.Pendulum(), 10, frames=30, progress=False)
    model, cases = hnwm.fit(swings, guide=Damped(), steps=3, validations=1, progress=False), swings.cases(20)
    error = rmse(model.advance(cases.state, 20, cases.params), cases.truth)
    assert error.mean() < 0.6 * rmse(model.advance(cases.state, 20), cases.truth).mean()

    class Halving:
        def advance(self, state, horizon, params):
            return state / 2

    model = trained(0, guide=Halving(), steps=3)
    model.spec = replace(model.spec, scenes=True)
    model.guide = Guide(Halving(), model.spec)
    bodies = question(0)[0][:3]
    for one in (model, model.to("cpu")):
        assert_close(one.advance(bodies.T[None], 5)[0].T, model.advance(bodies, 5))


def test_a_built_in_guide_is_rebuilt_from_its_settings(tmp_path):
    gas = hnwm.simulate(hnwm.Euler(16), 6, frames=6, progress=False)
    model = hnwm.fit(gas, guide=hnwm.Euler(8, order=1, dt=1.0), steps=2, validations=1, bfloat16=True, progress=False)
    model.save(tmp_path / "model")
    for guide in (None, hnwm.Euler(8, order=1, dt=1.0)):
        again = hnwm.load(tmp_path / "model", guide=guide)
        assert np.array_equal(again.advance(gas.states[:, 0], 5), model.advance(gas.states[:, 0], 5))
    with pytest.raises(ValueError, match="another guide"):
        hnwm.load(tmp_path / "model", guide=hnwm.Euler(8, dt=1.0))


def test_what_cannot_work_is_refused(tmp_path):
    model, path = model_for(1), tmp_path / "model"
    model.save(path)
    for message, call in [
        ("pass the Heat", lambda: hnwm.load(path)),
        ("another guide: on a stored", lambda: hnwm.load(path, guide=rough(1, error=1.52))),
        ("another guide, on grid", lambda: hnwm.load(path, guide=Heat((8,)))),
        ("without a guide", lambda: hnwm.load("balls", guide=rough(1))),
        ("object with advance", lambda: trained(1, guide=Heat)),
        ("or coarser", lambda: trained(1, guide=Heat((48,)))),
        ("channels", lambda: trained(2, guide=hnwm.Euler(8))),
        ("domain", lambda: Guide(hnwm.Oregonator(64, length=50), hnwm.Oregonator().spec)),
        ("NaN", lambda: trained(1, guide=Faltering(most=1.0))),
        ("chained", lambda: trained(1, chained=0.1)),
        ("cannot run the guide", lambda: model.module()(*question(1))),
        ("at most 11", lambda: model.module()(*question(1, 12), guess=question(1)[0])),
        ("ONNX", lambda: model.export(tmp_path / "model.onnx")),
        ("domain of its guide", lambda: model.resized((48,))),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_case_faster_than_any_in_training_gets_a_guess_for_each_part_of_its_leap():
    model, gas = hnwm.load("euler-guided"), hnwm.Euler()
    state = gas.advance(np.stack([blast(energy=1.0), blast(energy=4.0, density=0.5)]), 10)
    for second_pass in (False, True):
        later = hnwm.probe(replace(model, second_pass=second_pass), state, 64).prediction
        assert np.array_equal(later, model.advance(state, 64))
    assert np.array_equal(later[:1], model.advance(state[:1], 64))
    assert rmse(later, gas.advance(state, 64)).max() < 0.1
    with pytest.raises(ValueError, match="faster than any in training"):
        model.module()(state, 64, guess=model.guide(state, 64, {}))


@pytest.mark.parametrize("name, most_rmse", [("euler-guided", 0.035), ("oregonator-guided", 0.02)])
def test_a_shipped_model_is_accurate_and_knows_its_error(name, most_rmse):
    model, cases = hnwm.load(name), hnwm.simulate(GUIDED[name].system(), 24, "test", 7, progress=False).cases(64)
    trust = hnwm.probe(model, cases.state, 64, cases.params)
    error = rmse(trust.prediction, cases.truth)
    assert error.mean() < most_rmse and 0.7 < np.median(trust.estimate / error) < 1.4
    assert_close(model.to("cpu").advance(cases.state, 64, cases.params), trust.prediction, 1e-3)
    assert len(model.fingerprints) and (WEIGHTS / f"{name}.safetensors").stat().st_size < 5e6
