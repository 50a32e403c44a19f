"""Each guide works on another input than its example, and its shell lines work as they are written."""

import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import scipy.io
from physics import ROD
from torch.distributed.run import parse_args as torchrun_arguments

import hnwm
from hnwm.cli import main
from hnwm.metrics import rmse

GUIDES = Path(__file__).parents[1] / "nbs/02_guides"
VECTORS = {"steps": 200, "architecture": hnwm.Architecture((32,), (1,), head=32)}
GRIDS = {"steps": 40, "architecture": hnwm.Architecture((16,), (1,), head=16, second=1)}
OUT = Path("out")


@pytest.fixture(autouse=True)
def in_the_readers_folder(tmp_path, monkeypatch):
    "A guide must neither leave the reader's folder nor touch their work."
    monkeypatch.chdir(tmp_path)
    mine = [Path(name) for name in ("model.npz", "out/notes.txt", "hnwm-guides/notes.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    yield
    plt.close("all")
    assert Path.cwd() == tmp_path and all(path.read_text() == "mine" for path in mine)


def cells_of(guide):
    return nbformat.read(GUIDES / f"{guide}.ipynb", 4).cells


def follow(guide, **mine):
    "The guide's variables after a run with these in place of its `parameters` cell. `example` cells use none of them."
    names = {}
    for cell in cells_of(guide):
        tags = cell.metadata.get("tags", [])
        if "parameters" in tags:
            assert all(re.search(rf"\b{name}\b", cell.source) for name in mine)
            names |= mine
        elif cell.cell_type == "code" and "example" not in tags:
            exec(cell.source.replace("%matplotlib inline", ""), names)
    return names


def decay(state, rate=0.3):
    return state + rate * state[0] * np.array([-1, 1])


def fresh_sample(rng):
    return rng.uniform([1, 0.01], [2, 0.02]), {"rate": rng.uniform(0.1, 0.4)}


DECAY = hnwm.from_step(decay, fresh_sample, frames=6, channels=["parent", "child"])


@pytest.fixture(scope="module")
def rod():
    "A system on a grid, with its model."
    return {"system": ROD, "model": hnwm.fit(hnwm.simulate(ROD, 40), **GRIDS), "folder": OUT}


def assert_deferred_cases_are_solved(result, cases):
    assert 0 < result.deferred.sum() < len(cases)
    np.testing.assert_allclose(result.state[result.deferred], cases.truth[result.deferred], atol=1e-6)


def assert_beats_no_change(later, cases):
    assert rmse(later, cases.truth).mean() < rmse(cases.state, cases.truth).mean() / 2


def test_your_simulator():
    page = follow("01_your_simulator", system=DECAY, trajectories=200, training=VECTORS, folder=OUT)
    assert_beats_no_change(page["later"], page["cases"])
    assert_deferred_cases_are_solved(page["result"], page["cases"])
    assert hnwm.load_gate("out/gate.safetensors").rule.tolerance == page["tolerance"]


def test_your_files_on_a_table_with_actions():
    tank = hnwm.from_step(lambda level, pump: 0.8 * level + pump, lambda rng: rng.random(1), controls={"pump": (0, 1)})
    runs = hnwm.simulate(tank, 60, frames=6)
    index = pd.MultiIndex.from_product([range(60), range(6)], names=["run", "t"])
    pump = np.pad(runs.actions[..., 0], [(0, 0), (0, 1)])
    pd.DataFrame({"level": runs.states.ravel(), "pump": pump.ravel()}, index).to_csv("tank.csv")
    page = follow("02_your_files", path="tank.csv", options={"actions": "pump"}, training=VECTORS)
    assert_beats_no_change(page["later"], page["cases"])
    assert hnwm.load_gate("hnwm-guides/tank/gate.safetensors").model.spec.channels == ("level",)


def test_your_files_on_one_record_from_matlab():
    scipy.io.savemat("wave.mat", {"u": np.sin(np.pi * np.arange(12)[:, None] / 6 - 0.3 * np.arange(160))})
    page = follow("02_your_files", path="wave.mat", options={"axes": "x time", "periodic": True}, training=GRIDS)
    assert page["later"].shape == (1, 1, 12) and hnwm.load("hnwm-guides/wave/model.safetensors").spec.shape == (12,)


def test_tolerance(rod):
    page = follow("03_tolerance", **rod, trajectories=100)
    assert hnwm.load_gate("out/gate.safetensors").rule.tolerance == page["tolerance"]
    assert page["channel"] == "heat" and page["wrong"].mean() <= 0.05


def test_walls():
    page = follow("04_walls", system=ROD, trajectories=40, training=GRIDS, folder=OUT)
    before, after = page["cases"].state, page["later"]
    np.testing.assert_allclose(after[:, 0].sum(axis=1), before[:, 0].sum(axis=1), rtol=1e-12)
    assert hnwm.load("out/model.safetensors").spec.static == ("label",) and np.array_equal(after[:, 1], before[:, 1])


def test_stiff_kinetics():
    system = hnwm.from_step(decay, fresh_sample, frames=6, channels=["parent", "child"], log=["parent", "child"])
    page = follow("05_stiff_kinetics", system=system, trajectories=100, training=VECTORS, rtol=0.3, folder=OUT)
    assert_deferred_cases_are_solved(page["result"], page["cases"])
    assert (page["error"] > 0.3).mean() <= 0.05 and hnwm.load_gate("out/gate.safetensors").rule.rtol == 0.3


def test_long_runs(rod):
    page = follow("06_long_runs", **rod, trajectories=100)
    np.testing.assert_allclose(hnwm.read("out/film.h5").states[:, 20], page["later"], atol=1e-5)
    assert max(page["over"]) <= 0.05 and not page["gated"].deferred[:, 1:].all()


@pytest.mark.parametrize("parameters", [True, False])
def test_uncertainty(parameters):
    system = DECAY if parameters else hnwm.from_step(decay, lambda rng: fresh_sample(rng)[0], frames=6)
    model = hnwm.fit(hnwm.simulate(system, 40), **VECTORS)
    page = follow("07_uncertainty", system=system, model=model, inputs=300, solves=40, folder=OUT)
    exact = system.advance(np.broadcast_to(page["state"], (300, 2)), 5, page["params"])[:, 0].mean()
    assert page["answer"].interval[0] < exact < page["answer"].interval[1]
    assert len(np.load("out/answer.npz")["truth"]) == 40


def test_inverse_problems(rod):
    page = follow("08_inverse_problems", **rod)
    for name in "answer", "polished", "sparse":
        assert page[name].params["rate"] == pytest.approx(page["case"].params["rate"][0], abs=0.01)


def test_control():
    page = follow(
        "09_control_a_system", env="Pendulum-v1", reward=lambda states, actions: states[..., 0], recorded=5,
        training=VECTORS, practice=1000, longest=12, folder=OUT,
    )  # fmt: skip
    assert page["terminal"] is None and [len(episodes) for episodes in page["played"].values()] == [3, 3]
    assert_beats_no_change(page["later"], page["case"])


def test_many_machines(rod):
    page = follow("10_many_machines", **rod, workers=1)
    assert_deferred_cases_are_solved(page["result"], page["cases"])


def test_a_process_pool_says_that_it_cannot_send_a_lambda():
    system = hnwm.from_step(lambda state, rate: state / 2, fresh_sample)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(ValueError, match="top of a module"):
        hnwm.simulate(system, 1, executor=pool)


STAND_INS = """
hnwm() { printf '%s\\t' hnwm "$@"; echo; }
torchrun() { printf '%s\\t' torchrun "$@"; echo; }
srun() { "$@"; }
scontrol() { printf 'first\\nsecond\\n'; }
SLURM_JOB_NODELIST=nodes SLURM_JOB_ID=1
"""


def test_shell_lines():
    """Bash splits the lines of all the guides, and the commands run here in one folder, with less training.

    torchrun only checks its arguments. `test_nothing_lost.py` starts real processes with it."""
    text = "\n".join(cell.source for path in sorted(GUIDES.glob("*.ipynb"))[:10] for cell in cells_of(path.stem))
    script = STAND_INS + "".join(re.findall(r"```(?:sh|bash)\n(.*?)```", text, re.DOTALL))
    lines = subprocess.run(["bash", "-euc", script], capture_output=True, text=True, check=True).stdout
    for program, *words in (line.rstrip().split("\t") for line in lines.splitlines()):
        if program == "torchrun":
            launch = torchrun_arguments(words)
            assert launch.no_python and launch.training_script == "hnwm"
            words = launch.training_script_args
        assert main(words + ["--steps", "5"] * ("--steps" in words)) == 0, words
    assert len(np.load("later.npz")["state"]) == 10
    assert hnwm.load("local.safetensors").horizon == hnwm.load("cluster.safetensors").horizon == 64
