"""Where two features meet: static channels, land, actions and labels, in the gate and in the uses of a model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hnwm
from hnwm.evaluation import evaluate
from hnwm.systems.coarse import Coarse

RNG = np.random.default_rng(0)


def smoulder(state, heat):
    """Fuel decays. Above a heat of 2, which training never sees, soot builds up too."""
    return np.array([0.98 * state[0], state[1] + (heat > 2)])


STOVE = hnwm.from_step(
    smoulder, lambda rng: (rng.uniform(1, 2, 2), {"heat": rng.random()}), channels=("fuel", "soot"), frames=9
)


class NoSoot:
    """A model of `STOVE` that holds the soot still, as `fit` would have it."""

    spec = replace(STOVE.spec, static=("soot",))

    def advance(self, state, horizon, params=None):
        return state * [0.98**horizon + 1e-5 * horizon**2, 1]


@pytest.mark.parametrize("rule", [{"tolerance": 0.01}, {"tolerance": {"fuel": 0.01}}, {"rtol": 0.01}])
def test_a_gate_sees_a_static_channel_that_the_solver_moves(rule):
    gate = hnwm.Gate(NoSoot(), STOVE).calibrate(hnwm.simulate(STOVE, 200, "val"), horizons=[4], **rule)
    state = RNG.uniform(1, 2, (600, 2))
    assert gate.run(state, 4, {"heat": RNG.uniform(1.5, 2, 600)}).deferred.mean() < 0.6
    assert gate.run(state, 4, {"heat": RNG.uniform(3, 4, 600)}).deferred.all()
    assert gate.error(state, state * [1, 1 + 1e-7]).max() == 0
    table = gate.advance(pd.DataFrame(state[:3], columns=["fuel", "soot"]), 4, {"heat": 9})
    np.testing.assert_allclose(table["soot"], state[:3, 1] + 4)


def test_tiers_measure_alike_whatever_each_holds_static():
    class Careful:
        def advance(self, state, horizon, params=None):
            return state * [0.98**horizon + 0.009, 1]  # over tolerance for most fuel, unless the soot dilutes it

    class Picky(NoSoot):
        def advance(self, state, horizon, params=None):
            return super().advance(state, horizon) + (state[:, 1:] > 1.5) * [0.03, 0] * (horizon == 4)

    gate = hnwm.Gate([Picky(), Careful()], STOVE)
    gate.calibrate(hnwm.simulate(STOVE, 400, "val"), tolerance=0.0135, horizons=[4])
    cases = hnwm.simulate(STOVE, 1000, "test").cases(4)
    result = gate.run(cases.state, 4, cases.params)
    error = gate.error(result.state, cases.truth)[~result.deferred]
    assert len(error) > 300 and (error > 0.0135).mean() <= 0.05


@pytest.mark.parametrize("index", [[], ["time"], ["run", "time"]])
def test_a_table_of_runs_is_not_taken_for_independent_questions(index):
    table = hnwm.simulate(STOVE, 30, "val").to_xarray().rename(trajectory="run").to_dataframe().reset_index()
    with pytest.raises(ValueError, match="several times.*Trajectories"):
        hnwm.Gate(NoSoot(), STOVE).calibrate(table.set_index(index) if index else table, tolerance=0.01, horizons=[4])


def test_a_thinned_film_does_not_claim_a_history_at_its_own_time_step():
    data = hnwm.simulate(STOVE, 2).with_history(1)

    class Still:
        spec = data.spec

        def advance(self, state, horizon, params=None):
            return state

    films = [hnwm.rollout(Still(), data.states[:, 0], 4, data.params, every=every) for every in (1, 2)]
    assert [(film.dt, film.spec.history) for film in films] == [(1, 1), (2, 0)]


def test_evaluate_sees_it_too():
    model = hnwm.fit(hnwm.simulate(STOVE, 20), steps=2, progress=False).to("cpu")
    hot = hnwm.from_step(smoulder, lambda rng: (rng.uniform(1, 2, 2), {"heat": 3}), channels=STOVE.channels, frames=9)
    table = evaluate(model, hnwm.simulate(hot, 8), [4])
    assert model.spec.static == ("soot",) and (table.query("metric == 'rmse'")["value"] >= 4).all()


def test_a_coarse_solver_does_not_blur_a_static_channel():
    fine, coarse = (
        hnwm.from_step(lambda s: s, lambda rng, n=n: rng.random((2, n)), channels=("a", "bed"), static="bed")
        for n in (16, 4)
    )
    state = RNG.random((3, 2, 16)).astype(np.float32)
    assert np.array_equal(Coarse(fine, coarse).advance(state, 2)[:, 1], state[:, 1])


def cart(bound):
    return hnwm.from_step(lambda s, push: s + push, lambda rng: rng.random(1), controls={"push": bound}, frames=9)


class Recorded:
    """An exact model of the cart, whose training data held pushes from -1 to 1 only."""

    spec = cart((-1, 1)).spec

    def advance(self, state, horizon, params=None, actions=None):
        return cart((-1, 1)).advance(state, horizon, params, actions)


class Bare:
    """The cart's solver, with no description."""

    def advance(self, state, horizon, params=None, actions=None):
        return state + actions.sum(axis=1)


@pytest.mark.parametrize("solver, most", [(None, None), (Bare(), 5), (cart((-3, 3)), 3), (cart((-1, 1)), 1)])
def test_an_action_is_clipped_only_by_the_solvers_own_bounds(solver, most):
    gate = hnwm.Gate(Recorded(), solver, audit=False)
    gate.calibrate(hnwm.simulate(cart((-1, 1)), 200, "val"), tolerance=0.1, horizons=[4])
    state, actions = np.full((2, 1), 0.5), np.zeros((2, 4, 1))
    actions[:, 1, 0] = 1, 5
    result = gate.run(state, 4, actions=actions)
    assert result.reason.tolist() == ["", "" if most == 1 else "params"]
    if solver is not None:
        np.testing.assert_allclose(result.state[:, 0], [1.5, 0.5 + most])
        with pytest.warns(UserWarning, match="solver makes it all"):
            assert hnwm.rollout(gate, state, 4, actions=actions).states[1, -1] == 0.5 + most


LAND = np.eye(3, k=1, dtype=bool)
SEA = hnwm.from_step(
    lambda s, rate: s * np.array([rate, 1])[:, None, None] + [[[0]], [[0.1]]],
    lambda rng: (np.where(LAND, np.nan, rng.uniform(1, 2, (2, 3, 3))), {"rate": rng.uniform(0.8, 1)}),
    channels=("heat", "salt"),
    frames=9,
)


class RoughSea:
    spec = SEA.spec

    def advance(self, state, horizon, params=None):
        return SEA.advance(state, horizon, params) * (1 + 1e-4 * horizon**2)


def with_labels(state, **more):
    """The same states, with the channels and the axes in the other order."""
    array = xr.DataArray(state, {"channel": ["heat", "salt"]}, ("member", "channel", "x", "y"))
    return array.isel(channel=[1, 0]).transpose("member", "channel", "y", "x").assign_coords(more)


@pytest.fixture(scope="module")
def sea():
    return hnwm.simulate(SEA, 200, "test").cases(4)


@pytest.mark.parametrize("form", [np.asarray, with_labels])
def test_propagate_and_invert_work_beside_land(sea, form):
    def corner(later):
        return later[:, 0, 2, 0]

    answer = hnwm.propagate(corner, RoughSea(), SEA, form(sea.state), 4, sea.params, solves=20)
    assert answer.mean == pytest.approx(corner(sea.truth).mean(), rel=1e-3)
    found = hnwm.invert(RoughSea(), SEA, form(sea.state[:1]), 4, form(sea.truth[:1]), {"rate": (0.8, 1)})
    assert found.params["rate"] == pytest.approx(sea.params["rate"][0], abs=0.002)


def test_every_call_takes_a_state_by_its_labels(sea):
    state, model = with_labels(sea.state, rate=("member", sea.params["rate"])), RoughSea()
    trust, plain = hnwm.probe(model, state, 4), hnwm.probe(model, sea.state, 4, sea.params)
    assert np.array_equal(trust.score, plain.score) and "with labels" in repr(trust)
    np.testing.assert_array_equal(trust.prediction, with_labels(plain.prediction))

    gate = hnwm.Gate(model, SEA).calibrate(state, tolerance=0.01, horizons=[4])
    assert gate.thresholds == hnwm.Gate(model, SEA).calibrate(
        sea.state, tolerance=0.01, horizons=[4], params=sea.params
    ).thresholds  # fmt: skip
    assert np.array_equal(gate.error(trust.prediction, sea.truth), gate.error(plain.prediction, sea.truth))
    for stepper in SEA, model, gate:
        film = hnwm.rollout(stepper, state, 4, every=4)
        np.testing.assert_allclose(film.states[:, 1], sea.truth, rtol=0.002)
    with pytest.raises(ValueError, match="several times.*Trajectories"):
        gate.calibrate(state.rename(member="time"), tolerance=0.01, horizons=[4])
