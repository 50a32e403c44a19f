"""The promise holds on the questions that people ask, and whatever would void it is refused."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from steppers import Blind, Drift, Wrapped

import hnwm
from hnwm.cli import main
from hnwm.metrics import rmse
from hnwm.systems.coarse import Coarse

BALLS = hnwm.Balls()


def kept_within_promise(gate, system, state, horizon, params=None):
    """The share that the gate would accept, once its answers are found to keep the promise and the bounds."""
    result = gate.run(state, horizon, params)
    kept = ~result.deferred
    error = rmse(result.state, system.advance(state, horizon, params))[kept]
    assert (error > gate.rule.tolerance).sum() <= 0.05 * kept.sum()
    assert (error <= result.bound[kept]).sum() >= 0.85 * kept.sum()
    return np.mean(kept | (result.reason == "audit"))


@pytest.fixture(scope="module")
def val():
    return hnwm.simulate(BALLS, 500, "val")


@pytest.fixture(scope="module")
def cases():
    return hnwm.simulate(BALLS, 2000, "test").cases(64)


@pytest.mark.parametrize("with_solver", [True, False])
def test_the_readme_gate_from_first_middle_and_last_frames(with_solver):
    system = hnwm.Euler()
    gate = hnwm.Gate(hnwm.load("euler"), system if with_solver else None)
    gate.calibrate(hnwm.simulate(system, 200, "val"), tolerance=0.1, horizons=[64])
    states = hnwm.simulate(system, 80, "test").states[:, [0, 18, 100]]
    first, middle, _ = (kept_within_promise(gate, system, states[:, index], 64) for index in range(3))
    assert first > 0.2 and middle > 0.5


class Obstacle(hnwm.System):
    """A level that fades beside a fixed mask: a disc, or in the shifted split a wall of like area."""

    channels, frames = ("level", "solid"), 9

    def start(self, rng, split):
        x, y = np.mgrid[:24, :24] - rng.uniform(9, 15, (2, 1, 1))
        wall, disc = (abs(x) < 1.5) & (abs(y) < rng.uniform(6, 9)), np.hypot(x, y) < rng.uniform(3, 5)
        return np.stack([np.full(x.shape, rng.uniform(1, 2)), wall if split == "ood_far" else disc])

    def solve(self, state, horizon, params):
        state[:, 0] *= 0.9**horizon
        return state


class WrongAtWalls:
    def advance(self, state, horizon, params=None):
        later = Obstacle().advance(state, horizon)
        later[:, 0] *= np.where(state[:, 1].any(axis=1).sum(axis=1) > 10, 0.95, 0.9999)[:, None, None] ** horizon
        return later


def test_a_new_shape_is_deferred_for_any_model_with_no_solver():
    system = Obstacle()
    gate = hnwm.Gate(WrongAtWalls()).calibrate(hnwm.simulate(system, 300, "val"), tolerance=0.01, horizons=[2])
    usual, walls = (hnwm.simulate(system, 200, split).cases(2).state for split in ("test", "ood_far"))
    assert gate.run(usual, 2).deferred.mean() < 0.15 and set(gate.run(walls, 2).reason) == {"state"}


@pytest.mark.parametrize("solver", [BALLS, None])
@pytest.mark.parametrize("rule", [{"tolerance": 0.05}, {"keep": 0.75}])
def test_a_wrapped_model_has_its_parameters_checked(val, cases, solver, rule):
    gate = hnwm.Gate(Wrapped(hnwm.load("balls")), solver, reopen=False).calibrate(val, horizons=[64], **rule)
    assert set(gate.run(cases.state, 64, cases.params | {"restitution": 0.6}).reason) == {"params"}
    assert "params" not in gate.run(cases.state, 64, cases.params).reason


def test_calibrating_on_ones_own_questions_covers_those_questions_only(cases):
    model, params = hnwm.load("balls"), {"restitution": 0.8}
    mine, later = np.split(hnwm.simulate(BALLS, 3000, "val").states[:, 100], [500])
    gate = hnwm.Gate(model, BALLS).calibrate(mine, tolerance=0.01, horizons=[20, 64], params=params)
    assert all(kept_within_promise(gate, BALLS, later, horizon, params) > 0.6 for horizon in (20, 64))
    assert set(gate.run(later[:100], 64, {"restitution": 0.9}).reason) == {"params"}
    assert hnwm.Gate(model).calibrate(cases, tolerance=0.01).calibration.open_horizons == [64]
    with pytest.raises(ValueError, match="no true answers"):
        hnwm.Gate(model).calibrate(mine, tolerance=0.01)


def test_training_data_is_refused_however_it_is_cut(tmp_path):
    train = hnwm.simulate(BALLS, 300)
    hnwm.fit(train, steps=2, progress=False).save(tmp_path / "model")
    mixed = np.concatenate([train.states[:5], (fresh := hnwm.simulate(BALLS, 200, "val")).states[5:]])
    mixed_params = {name: np.concatenate([train.params[name][:5], fresh.params[name][5:]]) for name in train.params}
    for model, val in [
        (hnwm.load("balls"), hnwm.simulate(BALLS, 200)),
        (hnwm.load("balls"), train.cases(64)),
        (hnwm.load("euler"), hnwm.simulate(hnwm.Euler(), 200)),
        (hnwm.load(tmp_path / "model"), hnwm.Trajectories(train.states[:, 20:].astype(float), 0.01, train.params)),
        (hnwm.load(tmp_path / "model"), hnwm.Trajectories(train.states[:, 3:9], 0.01, train.params)),
        (hnwm.load(tmp_path / "model"), hnwm.Trajectories(mixed, 0.01, mixed_params)),
    ]:
        with pytest.raises(ValueError, match="trained on the calibration data"):
            hnwm.Gate(model).calibrate(val, tolerance=0.1)


def test_copies_are_refused_but_a_shared_start_is_not(val):
    copied, model = val[np.arange(400) % 10], hnwm.load("balls")
    for data in (copied, replace(copied.cases(100), trajectory=np.arange(400)), copied.states[:, 0]):
        with pytest.raises(ValueError, match="copies"):
            hnwm.Gate(model, BALLS).calibrate(data, tolerance=0.1)

    class FromRest(Drift):
        def start(self, rng, split):
            return np.array([0, 0.5]), {"speed": rng.uniform(1, 2)}

    assert hnwm.Gate(Blind(0)).calibrate(hnwm.simulate(FromRest(), 100, "val"), tolerance=0.1, horizons=[4]).thresholds


@pytest.mark.parametrize("names", [("LABEL", "X"), ("label (m)", "x"), ("angle", "spin")])
def test_channels_with_other_names_are_refused(names):
    states = hnwm.simulate(Drift(), 100, "val").states
    with pytest.raises(ValueError, match="channels"):
        hnwm.Gate(Drift()).calibrate(hnwm.Trajectories(states, channels=names), keep=0.5)
    for fine in [("X (m)", "Label"), ("c0", "c1")]:
        hnwm.Gate(Drift()).calibrate(hnwm.Trajectories(states, channels=fine), keep=0.5)


def test_other_edges_are_refused_but_unstated_ones_are_not():
    states = np.array(hnwm.simulate(Obstacle(), 30, "val").states)
    with pytest.raises(ValueError, match="edges"):
        hnwm.Gate(Obstacle()).calibrate(hnwm.Trajectories(states, periodic=True), keep=0.5)
    ring = type("Ring", (Obstacle,), {"periodic": True})()
    with pytest.raises(ValueError, match="edges"):
        hnwm.Gate(Obstacle(), ring)
    hnwm.Gate(ring).calibrate(hnwm.Trajectories(states), keep=0.5)


class Heavier(hnwm.Balls):
    def solve(self, state, horizon, params):
        return super().solve(state, horizon, params | {"gravity": 1.05 * params["gravity"]})


def test_an_edited_solver_or_another_model_is_refused(val, cases, tmp_path):
    gate = hnwm.Gate(hnwm.load("balls"), BALLS).calibrate(val, tolerance=0.01, horizons=[64])
    gate.save(tmp_path / "gate")
    with pytest.raises(ValueError, match="no longer reproduces"):
        hnwm.load_gate(tmp_path / "gate", Heavier())
    with pytest.raises(ValueError, match="does not reproduce"):
        hnwm.Gate(gate.model, Heavier()).calibrate(val, tolerance=0.01, horizons=[64])
    gate.solver = Heavier()
    with pytest.raises(ValueError, match="no longer reproduces"):
        gate.run(cases.state, 64)
    gate.model, gate.solver = Heavier(), BALLS
    with pytest.raises(ValueError, match="not the model"):
        gate.run(cases.state, 64)


def test_a_calibration_saves_itself_for_any_model(tmp_path):
    gate = hnwm.Gate(Blind(0), Drift()).calibrate(hnwm.simulate(Drift(), 100, "val"), tolerance=0.1, horizons=[4])
    gate.calibration.save(tmp_path / "calibration")
    again = hnwm.Gate(Blind(0), Drift(), calibration=hnwm.Calibration.load(tmp_path / "calibration"))
    state = hnwm.simulate(Drift(), 100, "test").states[:, 0]
    assert np.array_equal(again.run(state, 4).reason, reason := gate.run(state, 4).reason) and "" in reason


def test_scenes_need_a_gate_calibrated_on_scenes(val, cases):
    scenes = cases.state.reshape(-1, 4, 9).swapaxes(1, 2)
    gate = hnwm.Gate(hnwm.load("balls"), BALLS).calibrate(val, tolerance=0.02, horizons=[64])
    with pytest.raises(ValueError, match="scene"):
        gate.run(scenes, 64)
    gate.calibrate(scenes[:250], tolerance=0.02, horizons=[64])
    assert kept_within_promise(gate, BALLS, scenes[250:], 64) > 0.3


def test_an_approximate_fallback_claims_no_bound_and_makes_no_spot_checks():
    system = hnwm.Euler(32)
    gate = hnwm.Gate(Coarse(system, hnwm.Euler(24)), Coarse(system, hnwm.Euler(16)))
    gate.calibrate(hnwm.simulate(system, 80, "val", frames=12), tolerance=1.0, horizons=[8])
    state = hnwm.simulate(system, 20, "test", frames=12).states[:, 1]
    assert np.isinf(gate.run(state, 9).bound).all() and "audit" not in gate.run(state, 8).reason
    assert "approximate" in repr(gate)


def test_omitted_parameters_take_the_solvers_defaults_for_both(val, cases):
    solver = type("Bouncy", (hnwm.Balls,), {"defaults": {"restitution": 0.93, "gravity": 9.2}})()
    model = hnwm.load("balls")
    result = hnwm.Gate(model, solver).calibrate(val, keep=0.75, horizons=[64]).run(cases.state, 64)
    kept = ~result.deferred
    assert kept.any() and np.array_equal(result.state[kept], model.advance(cases.state, 64, solver.defaults)[kept])
    assert np.array_equal(result.state[~kept], solver.advance(cases.state, 64)[~kept])


def test_the_command_line_assumes_no_parameter_that_varied(val, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("now.npy", val.states[:5, :2])
    command = ["predict", "balls", "now.npy", "--axes", "trajectory time channel", "--dt", "0.01", "--horizon", "8"]
    command += ["--out", "later.npz", "--param", "gravity=9.81"]
    assert main(command) == 2 and "--param restitution=" in capsys.readouterr().err
    assert main([*command, "--param", "restitution=0.8", "--channels", "y,x,z,vx,vy,vz,wx,wy,wz"]) == 2
    assert main([*command, "--param", "restitution=0.8", "--channels", ",".join(BALLS.channels)]) == 0


@pytest.mark.parametrize(
    "line",
    [
        "fit runs/d.h5 --out runs/d.h5",
        "fit runs --out runs/../runs/d.h5",
        "fit runs/*.h5 --out link.h5",
        "fit other.h5 --val runs/d.h5 --out runs/d.h5",
        "calibrate balls runs/d.h5 --keep 0.5 --out runs/d.h5",
        "predict balls runs/d.h5 --horizon 4 --out runs/d.h5",
        "predict runs/d.h5 other.h5 --horizon 4 --out runs/d.h5",
    ],
)
def test_force_never_replaces_an_input(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hnwm.simulate(BALLS, 2, path="runs/d.h5")
    (tmp_path / "link.h5").symlink_to("runs/d.h5")
    before = (tmp_path / "runs/d.h5").read_bytes()
    assert main([*line.split(), "--force"]) == 2 and "is an input" in capsys.readouterr().err
    assert (tmp_path / "runs/d.h5").read_bytes() == before


def test_verdicts_and_bounds_are_the_same_at_any_scale():
    class Rough:
        def advance(self, state, horizon, params=None):
            return state * np.float32(1 - 0.02 * horizon)

    def run(size):
        rng, fade = np.random.default_rng(0), np.exp(-0.02 * np.arange(9)).reshape(9, 1, 1)
        states = (size * rng.lognormal(0, 0.5, (600, 1, 1, 1)) * rng.normal(size=(600, 1, 2, 16)) * fade).astype("f4")
        gate = hnwm.Gate(Rough()).calibrate(hnwm.Trajectories(states[:400]), tolerance=0.004 * size, horizons=[4])
        result = gate.run(states[400:, 2], 4)
        return result.reason, result.bound / size

    reason, bound = run(1)
    assert 0.3 < (reason == "").mean() < 0.9
    for size in (1e-30, 1e-22, 1e30):
        other_reason, other_bound = run(size)
        assert np.array_equal(other_reason, reason) and np.allclose(other_bound, bound, rtol=0.01)


@pytest.mark.parametrize("digits", [8, 2])
@pytest.mark.parametrize("step", [lambda u: u + 0.05 * u * (1 - u), lambda u: 0.95 * u])
def test_frames_that_match_by_chance_are_not_taken_for_training_data(step, digits):
    system = hnwm.from_step(
        step, lambda rng: rng.uniform(0.05, 0.5, 1 if digits == 8 else 2) * (1 if digits == 8 else 2)
    )

    def data(split, seed=0):
        return hnwm.Trajectories(hnwm.simulate(system, 300, split, seed, progress=False).states.round(digits))

    model = hnwm.fit(data("train"), steps=40, horizons=[4, 8], progress=False)
    for seed in range(3):
        hnwm.Gate(model).calibrate(data("val", seed), keep=0.8, horizons=[8])
    with pytest.raises(ValueError, match="trained on"):
        hnwm.Gate(model).calibrate(data("train"), keep=0.8, horizons=[8])


def test_batches_from_the_same_trajectories_are_refused(val):
    with pytest.raises(ValueError, match="not independent"):
        hnwm.Gate(hnwm.load("balls")).calibrate([val[:10].cases(8, seed) for seed in range(9)], tolerance=0.1)


def test_actions_unlike_the_calibrations_are_deferred():
    class Weak:
        def advance(self, state, horizon, params=None, actions=None):
            return hnwm.Pendulum().advance(state, horizon, params, 0.99 * actions)

    val, test = (hnwm.simulate(hnwm.Pendulum(), 300, split, frames=17, forcing="white") for split in ("val", "test"))
    gate, cases = hnwm.Gate(Weak()).calibrate(val, tolerance=0.1, horizons=[8]), test.cases(8)
    assert gate.run(cases.state, 8, cases.params).deferred.mean() < 0.15
    assert set(gate.run(cases.state, 8, actions=np.full((300, 8, 1), 2.0)).reason) == {"params"}


@pytest.mark.parametrize("device", [None, "cpu"])
def test_weights_changed_after_calibration_are_refused(val, cases, device, tmp_path):
    model = hnwm.load("balls").to(device)
    gate = hnwm.Gate(model).calibrate(val, tolerance=0.01, horizons=[64])
    with torch.no_grad():
        model.module().network.heads.change.weight.mul_(1.02)
    for use in (lambda: gate.run(cases.state, 64, cases.params), lambda: gate.save(tmp_path / "gate")):
        with pytest.raises(ValueError, match="not the model"):
            use()
