"""Remapping against exact overlaps, and the benchmark's bookkeeping. No test depends on a time."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.core.extras import optional
from hnwm.experiments.bench import run
from hnwm.experiments.bench.peers import BallLoop
from hnwm.models.network import Architecture
from hnwm.systems.coarse import Coarse, remap
from hnwm.systems.riemann import conserved

quick = settings(derandomize=True, deadline=None, max_examples=40)
shapes = st.tuples(st.integers(1, 40), st.integers(1, 40))
seeds = st.integers(0, 2**32 - 1)


@quick
@given(shapes, shapes, st.tuples(st.booleans(), st.booleans()), seeds)
def test_remapping_conserves_and_makes_no_new_extremes(old, new, periodic, seed):
    state = np.random.default_rng(seed).random((2, *old), np.float32) ** 8
    moved = remap(state, new, periodic)
    assert moved.shape == (2, *new) and np.allclose(moved.mean((1, 2)), state.mean((1, 2)), rtol=1e-4)
    assert moved.min() >= state.min() * (1 - 1e-3) and moved.max() <= state.max() * (1 + 1e-5)


def test_coarsening_is_the_average_over_a_common_refinement():
    state = np.random.default_rng(0).random((1, 10, 21))
    truth = state.repeat(7, 1).repeat(4, 2).reshape(1, 7, 10, 4, 21).mean((2, 4))
    assert np.allclose(remap(state, (7, 4), (False, False)), truth, atol=1e-6)


def test_refining_keeps_a_plane_away_from_the_edges():
    def plane(size):
        x = (np.arange(size) + 0.5) / size
        return (x[:, None] - 3 * x)[None]

    inside = np.s_[:, 6:-6, 6:-6]
    assert np.allclose(remap(plane(10), (30, 30), (False, False))[inside], plane(30)[inside], atol=1e-5)


@quick
@given(shapes, seeds)
def test_a_cold_rough_gas_stays_possible(old, seed):
    density, u, v, pressure = np.random.default_rng(seed).normal(size=(4, *old))
    state = conserved([np.exp(density), u, v, 1e-2 * np.exp(pressure)])
    assert hnwm.Euler(48).possible(remap(state, (48, 48), (False, False), hnwm.Euler.constraint)[None]).all()


@pytest.mark.parametrize(("old", "new"), [((30,), (7,)), ((7,), (30,)), ((6, 9, 4), (13, 5, 10))])
def test_any_number_of_axes_is_remapped_as_two_are(old, new):
    "A state that varies along one axis only is a 2D state with a single column."
    for axis, (size, target) in enumerate(zip(old, new, strict=True)):
        line = np.random.default_rng(axis).random((2, size, 1), np.float32)
        along = (2, *(-1 if other == axis else 1 for other in range(len(old))))
        periodic = tuple(other == axis for other in range(len(old)))
        moved = remap(np.broadcast_to(line.reshape(along), (2, *old)), new, periodic)
        assert moved.shape == (2, *new)
        assert np.allclose(moved, remap(line, (target, 1), (True, False)).reshape(along), atol=1e-6)


def test_a_cold_rough_gas_stays_possible_in_three_dimensions():
    density, *velocity, pressure = np.random.default_rng(0).normal(size=(5, 6, 7, 8))
    state, rule = conserved([np.exp(density), *velocity, 1e-2 * np.exp(pressure)]), hnwm.Euler.constraint
    assert rule.margin(remap(state, (16,) * 3, (False,) * 3)[None]).min() < 0
    assert rule.margin(remap(state, (16,) * 3, (False,) * 3, rule)[None]).min() >= 0


def test_a_coarse_solver_on_a_line():
    def wind(size):
        x = (np.arange(size) + 0.5) / size
        return hnwm.from_step(
            lambda u: np.roll(u, size // 8, 1), lambda rng: np.sin(2 * np.pi * x)[None], periodic=True
        )

    start = wind(64).draw(np.random.default_rng(0))[0][None]
    assert np.allclose(Coarse(wind(64), wind(32)).advance(start, 3), wind(64).advance(start, 3), atol=0.01)
    with pytest.raises(ValueError, match="as many axes"):
        Coarse(wind(64), hnwm.Euler(8))
    with pytest.raises(ValueError, match="without a batch axis"):
        remap(start, (32,), (True,))


def test_each_case_gets_its_own_parameters_and_the_input_is_kept():
    system = hnwm.Oregonator(32, 12.5)
    coarse, state = Coarse(system, hnwm.Oregonator(20, 12.5)), np.random.default_rng(0).random((1, 2, 32, 32))
    both, kept = state.repeat(2, 0), state.repeat(2, 0)
    together = coarse.advance(both, 5, {"f": [0.5, 2.0]})
    assert np.array_equal(together[1], coarse.advance(state, 5, {"f": 2.0})[0]) and np.array_equal(both, kept)
    assert not np.allclose(*together)


@pytest.fixture(scope="module")
def model():
    shape = Architecture((32,), (1,), blend=False)
    return hnwm.fit(hnwm.simulate(hnwm.Balls(), 300), steps=200, architecture=shape, progress=False)


def enter(monkeypatch, peer):
    contest = replace(run.CONTESTS["balls"], peer=peer, batches=(1, 8), val=512)
    monkeypatch.setitem(run.CONTESTS, "balls", contest)
    monkeypatch.delitem(run._EXPERIMENTS, "processes")


def test_a_missing_peer_is_skipped_aloud(model, monkeypatch):
    def absent(system):
        return optional("no_such_solver", "bench")

    enter(monkeypatch, absent)
    said = []
    metrics = set(pd.DataFrame(run.bench("balls", "small", model=model, say=said.append))["metric"])
    assert any("SKIPPED" in line and '".[bench]"' in line for line in said)
    assert "peer_skipped" in metrics and "solver_vs_peer" not in metrics
    assert ("payback_queries" in metrics) == ("cpu_minutes" in model.recipe)


def test_a_peer_that_solves_another_problem_is_refused(model, monkeypatch):
    class Hasty(BallLoop):
        def solve(self, state, horizon, params):
            return super().solve(state, horizon // 2, params)

    enter(monkeypatch, Hasty)
    with pytest.raises(RuntimeError, match="from our solver"):
        run.bench("balls", "small", model=model, say=lambda _: None)
