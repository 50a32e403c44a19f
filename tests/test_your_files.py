"""The commands work on users' own files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hnwm
from hnwm.cli import main

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def run(line):
    return main(shlex.split(line))


def tanks(name, runs=40, frames=12):
    "Two tanks in a row, and a pump that feeds the first."
    pump, levels = RNG.uniform(-1, 1, (runs, frames)), [RNG.normal(size=(runs, 2))]
    for step in range(frames - 1):
        levels.append(levels[-1] @ [[0.9, 0.1], [0, 0.9]] + 0.1 * pump[:, [step]] * [1, 0])
    a, b = np.stack(levels, 1).reshape(-1, 2).T
    index = pd.MultiIndex.from_product([range(runs), np.arange(frames) / 2], names=["run", "t"])
    pd.DataFrame({"upper": a, "lower": b, "pump": pump.ravel()}, index).to_csv(name)


def test_actions_and_the_current_state(capsys):
    tanks("train.csv"), tanks("test.csv", runs=5)
    assert run("fit ~/train.csv --actions pump --steps 5 --horizon 3 --out=~/m.safetensors") == 0
    model, test = hnwm.load("~/m.safetensors"), hnwm.read("~/test.csv", actions="pump")
    assert run("evaluate m.safetensors test.csv --actions pump --horizons 1 --out report") == 0

    def predicted(arguments):
        assert run(f"predict ~/m.safetensors {arguments} --horizon 1 --out out.npz --force") == 0
        return np.load("out.npz")["state"]

    truth = model.advance(test.states[:, 2], 1, actions=test.actions[:, 2:3])
    assert np.array_equal(predicted("test.csv --actions pump --frame 2"), truth)
    Path("now.csv").write_text("upper,lower\n0.5,0.25\n")
    Path("plan.csv").write_text("pump\n0.5\n0\n")
    truth = model.advance([[0.5, 0.25]], 1, actions=[[[0.5]]])
    assert np.array_equal(predicted("now.csv --param pump=0.5"), truth)
    assert np.array_equal(predicted("now.csv --plan plan.csv"), truth)
    for arguments, cause in ("", "--param pump=NUMBER"), ("--param pump=3", "knows the action 'pump' from"):
        assert run(f"predict m.safetensors now.csv {arguments} --horizon 1 --out no.npz") == 2
        assert cause in capsys.readouterr().err


def test_advice_can_be_typed(capsys):
    np.savez("my runs.npz", u=RNG.random((3, 6, 8)), t=np.arange(6))
    assert run("inspect 'my runs.npz'") == 2
    _, *advice = capsys.readouterr().err.splitlines()
    assert "  'my runs.npz' --key u --axes 'trajectory time x'" in advice
    assert all(run(f"inspect {line}") == 0 for line in advice)


def test_spot_checks_last_between_calls():
    system = hnwm.Balls()
    val = hnwm.simulate(system, 400, "val", frames=9, path="val.h5")
    hnwm.Gate(hnwm.load("balls"), system).calibrate(val, tolerance=5.0, horizons=[4]).save("~/g.safetensors")
    before, seen = Path("g.safetensors").read_bytes(), []
    for _ in range(2):
        assert run("predict g.safetensors val.h5 --frame 2 --horizon 4 --solver balls --out o.npz --force") == 0
        seen.append(json.loads(Path("g.safetensors.checks").read_text())["checks"][0]["seen"])
    assert seen[1] == 2 * seen[0] > 0 and Path("g.safetensors").read_bytes() == before


def test_a_checkpoint_in_the_home_folder_is_found_again():
    data = hnwm.Trajectories(RNG.random((8, 4, 2)))
    hnwm.fit(data, steps=2, checkpoint="~/run.checkpoint", progress=False)
    with pytest.raises(ValueError, match="run.checkpoint"):  # it is another run's, so it is not overwritten
        hnwm.fit(hnwm.Trajectories(RNG.random((8, 4, 3))), steps=2, checkpoint="~/run.checkpoint", progress=False)
