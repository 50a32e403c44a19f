"""Static channels, missing cells, walls, conserved totals and log scales, from the data to every way of predicting."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.core.spec import Spec
from hnwm.metrics import channel_rmse, rmse
from hnwm.models.network import Architecture, Network
from hnwm.models.ranges import Ranges, summarise
from hnwm.training.findings import find_unchanging

CELLS = 24
LAND = np.arange(CELLS) >= 20
SMALL = {"architecture": Architecture((16,), (1,), patch=2, head=16), "horizons": range(1, 5), "validations": 2}


def mix(state, rate=0.3):
    """Dye diffuses between open cells, so its total is kept. Walls and land are closed."""
    dye, wall = state
    closed = (wall > 0) | np.isnan(dye)
    flux = np.where(closed[1:] | closed[:-1], 0, rate * np.diff(dye))
    return np.stack([dye + np.diff(flux, prepend=0, append=0), wall])


def start(rng, land=LAND):
    wall = np.arange(len(land)) == rng.integers(4, len(land) * 2 // 3)
    return np.where(land, np.nan, [rng.random(len(land)), wall])


def bay(**declared):
    return hnwm.from_step(mix, start, channels=["dye", "wall"], frames=9, **declared)


@pytest.fixture(scope="module")
def model():
    data = hnwm.simulate(bay(conserved=["dye"], limits={"dye": (0, 1)}), 100)
    return hnwm.fit(data, steps=150, **SMALL)


@pytest.fixture(scope="module")
def cases():
    return hnwm.simulate(bay(), 40, "test").cases(4)


def assert_rules_kept(state, later, rtol=1e-13):
    wall = state[:, 1] > 0
    assert np.array_equal(np.isnan(later), np.isnan(state))
    assert np.array_equal(later[:, 1], state[:, 1], equal_nan=True)
    assert np.array_equal(later[:, 0][wall], state[:, 0][wall])
    np.testing.assert_allclose(np.nansum(later[:, 0], 1), np.nansum(state[:, 0], 1), rtol=rtol)


def test_fit_finds_the_static_channel_the_walls_and_the_land(model, cases):
    assert model.spec.static == ("wall",) and model.spec.solid == hnwm.Solid("wall", 1, holds=("dye",))
    assert (np.asarray(model.spec.missing) == LAND).all()
    assert model.network.heads.change.width == model.network.architecture.patch  # one channel's worth of outputs
    later = model.advance(cases.state, 4)
    by_hand = np.sqrt(np.square(later - cases.truth)[:, 0, ~LAND].mean(axis=1))
    np.testing.assert_allclose(rmse(later, cases.truth, model.spec), by_hand)
    assert by_hand.mean() < 0.4 * rmse(cases.state, cases.truth, model.spec).mean()
    assert 0.5 < np.median(hnwm.probe(model, cases.state, 4).estimate / by_hand) < 2


def test_every_back_end_keeps_the_rules_and_agrees(model, cases, tmp_path):
    model.save(tmp_path / "model.safetensors")
    expected, tensor = model.advance(cases.state, 30), torch.tensor(cases.state)
    for later in (
        expected,
        hnwm.load(tmp_path / "model.safetensors").advance(cases.state, 30),
        model.module()(tensor, 30),
    ):
        later = torch.as_tensor(later).detach().numpy()
        assert_rules_kept(cases.state, later)
        np.testing.assert_allclose(later, expected, atol=1e-5)
    single = cases.state.astype(np.float32)
    assert_rules_kept(single, model.advance(single, 30), rtol=1e-6)
    score = model.module().probe(tensor, 4).score.detach()
    np.testing.assert_allclose(score, hnwm.probe(model, cases.state, 4).score, rtol=1e-3)


def test_gradients_are_right_beside_land(model, cases):
    module, state = model.to("cpu").module().double(), torch.tensor(cases.state[:1])

    def total(dye):
        whole = torch.stack([torch.cat([dye, state[0, 0, 20:]]), state[0, 1]])[None]
        return module(whole, 6)[0, 0, :20].square().sum()

    assert torch.autograd.gradcheck(total, state[0, 0, :20].clone().requires_grad_(), atol=1e-5)


def scrambled(spec, state, guided=False, magnify=False):
    """A model with random weights, whose predictions break every rule until they are settled."""
    torch.manual_seed(0)
    network = Network(
        Architecture((16,), (1,), patch=1 + bool(spec.shape), head=16, magnify=magnify), spec, None, guided
    )
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    if spec.log:
        network.scaling.floor.copy_(torch.tensor(1e-3 * spec.among(spec.log)))
        network.scaling.gain.fill_(0.7)
    return hnwm.Surrogate(network.eval(), spec, 8, Ranges.of(summarise(state), {}), {})


def everything(shape, rng, log):
    """Two totals that share a channel, and on a grid every kind of cell."""
    spec = Spec(
        tuple("asbc"), shape, static="s", log=log, limits=dict.fromkeys("abc", (0, 1)),
        conserved=[{"a": 1, "b": 2}, ("b", "c"), {"a": 1, "b": 3, "c": 1}],
    )  # fmt: skip
    state = rng.random((6, 4, *shape)) ** 3
    if shape:
        missing, fixed = rng.random((2, 4, *shape)) < 0.2
        missing.reshape(4, -1)[:, 0], fixed.flat[0] = False, True
        spec = replace(spec, missing=missing, fixed=fixed, solid=hnwm.Solid("s", holds=("a", "c")))
        state[:, missing] = np.nan
    return spec, state


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.lists(st.integers(2, 7), max_size=3).map(tuple),
    log=st.sampled_from([(), ("b",), tuple("asbc")]),
    flags=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 99),
)
def test_any_prediction_is_settled_alike_by_torch_and_the_kernels(shape, log, flags, seed):
    spec, state = everything(shape, np.random.default_rng(seed), log)
    model, guess = scrambled(spec, state, *flags), np.sqrt(state) if flags[0] else None
    (later, expected), reference = (one.leap(state, 5, {}, True, guess=guess) for one in (model, model.to("cpu")))
    np.testing.assert_allclose(later, reference[0], atol=2e-4)
    np.testing.assert_allclose(expected, reference[1], rtol=1e-3)
    assert spec.possible(later).all() and np.array_equal(later[:, 1], state[:, 1], equal_nan=True)
    sums = [np.nansum(side.reshape(6, 4, -1), axis=2) @ spec.totals.T for side in (state, later)]
    np.testing.assert_allclose(*sums, rtol=1e-11)
    if shape:
        stays = np.asarray(spec.fixed) | (
            (state[:, 1:2] >= 0.5) & np.isin(range(4), (0, 3)).reshape(4, *[1] * len(shape))
        )
        assert np.array_equal(later[stays], state[stays], equal_nan=True)


def test_onnx_keeps_the_rules(tmp_path):
    session = pytest.importorskip("onnxruntime").InferenceSession
    spec, state = everything((9,), np.random.default_rng(0), ("b",))
    model = scrambled(replace(spec, conserved=spec.conserved[:2]), state)
    model.export(tmp_path / "model.onnx", np.float64)
    (later,) = session(tmp_path / "model.onnx").run(None, {"state": state, "horizon": np.array(11)})
    np.testing.assert_allclose(later, model.advance(state, 11), atol=1e-4)
    np.testing.assert_allclose(np.nansum(later[:, 2:], (1, 2)), np.nansum(state[:, 2:], (1, 2)), rtol=1e-12)


def test_a_log_scale_resolves_a_trace_that_starts_at_zero():
    def trajectory(state, times):
        left = state[0] * np.exp(-0.5 * times)
        return np.stack([left, state.sum() - left], axis=1)

    declared = {"channels": ["a", "b"], "log": ["a", "b"], "conserved": [("a", "b")], "frames": 25}
    system = hnwm.from_step(None, lambda rng: np.array([rng.uniform(0.5, 1), 0]), trajectory=trajectory, **declared)
    network = Architecture((32,), (2,), head=32, blend=False)
    model = hnwm.fit(hnwm.simulate(system, 100), steps=400, architecture=network, validations=2)
    state = np.array([[0.6, 0], [0.9, 0]])
    later = model.advance(state, 20)
    np.testing.assert_allclose(later[:, 0], state[:, 0] * np.exp(-10), rtol=0.15)  # a few parts in a million of b
    np.testing.assert_allclose(later.sum(axis=1), state[:, 0], rtol=1e-14)


def test_land_is_found_in_arrays_and_survives_a_file(tmp_path):
    data = hnwm.simulate(bay(), 5, path=tmp_path / "bay.h5")
    states = np.asarray(data.states)
    for found in (
        data,
        hnwm.read(tmp_path / "bay.h5"),
        *map(hnwm.Trajectories, (states, list(states), np.ma.masked_invalid(states))),
    ):
        assert (np.asarray(found.spec.missing) == LAND).all()
    states[2, 3, 0, 5] = np.nan
    with pytest.raises(ValueError, match="frame 3 of trajectory 2 has NaN"):
        hnwm.Trajectories(states)
    states[2, 3] = 0
    with pytest.raises(ValueError, match="frame 3 of trajectory 2 has numbers"):
        hnwm.Trajectories(states)


def test_a_blow_up_beside_land_is_not_hidden(model, cases):
    blown = cases.truth.copy()
    blown[0, 0, 3] = np.nan
    assert np.isnan(rmse(blown, cases.truth, model.spec)[0]) and np.isnan(
        channel_rmse(blown, cases.truth, model.spec)[0, 0]
    )
    assert not model.spec.possible(model.leap(blown, 2, {})[0])[0]


@pytest.mark.parametrize(
    "claim", [{"static": ["dye"]}, {"fixed": np.arange(CELLS) == 0}, {"solid": hnwm.Solid("wall", -np.inf, 0)}]
)
def test_a_false_claim_is_refused(claim):
    hnwm.check_system(bay(conserved=["dye"], solid="wall", fixed=LAND))
    for use in hnwm.check_system, lambda system: hnwm.fit(hnwm.simulate(system, 10), steps=1):
        with pytest.raises(ValueError, match=f"correct {next(iter(claim))}="):
            use(bay(**claim))


def test_a_leak_is_refused():
    leaky = hnwm.from_step(lambda state: mix(state) * [[0.99], [1]], start, channels=["dye", "wall"], conserved="dye")
    for use in hnwm.check_system, lambda system: hnwm.fit(hnwm.simulate(system, 10), steps=1):
        with pytest.raises(ValueError, match="not conserved"):
            use(leaky)


def test_a_region_that_nothing_has_reached_is_no_wall():
    """Not even if a static channel, here the coordinate, marks it off."""
    x, time = np.arange(40.0), np.arange(10.0)[:, None]
    runs = np.stack([np.stack([speed * (x < speed * time), x + 0 * time], axis=1) for speed in (1, 1.5, 2, 2, 2)])
    found = find_unchanging(Spec(("front", "x"), (40,)), runs)
    assert found.static == ("x",) and found.solid is None and found.fixed is None


def test_fixed_ends_stay_and_the_model_can_still_be_resized():
    def conduct(state):
        return state + 0.3 * np.pad(np.diff(state, 2), [(0, 0), (1, 1)])

    data = hnwm.simulate(hnwm.from_step(conduct, lambda rng: rng.random((1, 16)), frames=9), 10)
    model, state = hnwm.fit(data, steps=5, **SMALL), data.states[:, 0]
    assert np.array_equal((model.advance(state, 4) == state).all(axis=0)[0], np.isin(range(16), (0, 15)))
    assert model.resized((32,)).advance(np.tile(state, 2), 4).shape == (10, 1, 32)


def test_a_channel_that_a_symmetry_swaps_with_a_moving_one_is_not_static():
    runs = np.random.default_rng(0).random((4, 5, 3)) * [1, 0, 0]
    spec = Spec(("u", "v", "mass"), symmetries=(hnwm.Symmetry(channels=(1, 0, 2)),))
    assert find_unchanging(spec, runs).static == ("mass",)


@pytest.mark.parametrize("land", [LAND[::2], np.zeros(CELLS // 2, bool)])
def test_a_coarse_guide_works_beside_land(land, cases, tmp_path):
    coarse = hnwm.from_step(lambda state: mix(state, 0.1), lambda rng: start(rng, land), channels=["dye", "wall"])
    model = hnwm.fit(hnwm.simulate(bay(conserved="dye"), 20), guide=coarse, steps=5, **SMALL)
    model.save(tmp_path / "guided.safetensors")
    trust = hnwm.probe(hnwm.load(tmp_path / "guided.safetensors", guide=coarse), cases.state, 6)
    assert_rules_kept(cases.state, trust.prediction)
    assert np.isfinite(trust.score).all()


def test_a_gate_keeps_its_promise_beside_land(model):
    gate = hnwm.Gate(model, bay()).calibrate(hnwm.simulate(bay(), 150, "val").cases(4), tolerance=0.06)
    cases = hnwm.simulate(bay(), 200, "test").cases(4)
    result = gate.run(cases.state, 4)
    assert_rules_kept(cases.state, result.state)
    error = np.sqrt(np.square(result.state - cases.truth)[:, 0, ~LAND].mean(axis=1))[~result.deferred]
    assert len(error) > 100 and (error > 0.06).mean() <= 0.05


def test_calibration_refuses_cases_in_which_a_static_channel_moves(model, cases):
    with pytest.raises(ValueError, match="one changes"):
        hnwm.Gate(model).calibrate(replace(cases, truth=cases.truth + [[0], [0.1]]), keep=0.5)


def test_a_gate_accepts_the_one_start_that_every_run_has():
    def reaction(bias):
        def step(state, k):
            return state + k * np.array([0.01, 1e-6, 0.1]) * (1 + bias * k + bias * state[2])

        return hnwm.from_step(step, lambda rng: (np.array([1.0, 0, 0]), {"k": rng.uniform(1, 2)}), log="c0", frames=3)

    gate = hnwm.Gate(reaction(1e-3), reaction(0), audit=False)
    gate = gate.calibrate(hnwm.simulate(reaction(0), 500, "val").cases(2), rtol=0.02)
    for count in (1, 100, 300):
        assert not gate.run(np.tile([1.0, 0, 0], (count, 1)), 2, {"k": 1.5}).deferred.any()


def test_fit_keeps_a_periodic_total_that_it_was_not_told_of_and_no_leaky_one():
    start = np.random.default_rng(0).random((12, 2, 16))
    runs = np.stack([np.roll(start, step, axis=2) for step in range(9)], axis=1)
    runs[3, 5:, 1] *= 1.001  # one run of twelve gains a little
    model = hnwm.fit(hnwm.Trajectories(runs, channels=("kept", "leaky"), periodic=True), steps=5, validations=1)
    drift = np.abs(model.advance(start, 8).mean(axis=2) - start.mean(axis=2)).max(axis=0)
    assert model.spec.conserved == ({"kept": 1.0},) and drift[0] < 1e-12 < 1e-6 < drift[1]
    assert not hnwm.fit(hnwm.Trajectories(runs), steps=1).spec.conserved  # its edges might let something out later
