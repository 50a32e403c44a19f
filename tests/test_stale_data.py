"`simulate(path=...)` never returns or extends data that the simulator would not give now."

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_double
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import h5py
import numba
import numpy as np
import pytest
from physics import Heat

import hnwm
from hnwm.data.archive import Archive
from hnwm.data.edits import code_checksum

TESTS = Path(__file__).parent
COUNT, FRAMES = 64, 10
# A state is (value, frame number).
SOURCE = """
RATE = 0.9

def decay(value, frame, rate):
    return RATE * value

def step(state, rate):
    watch(state)
    return [decay(state[0], state[1], rate), state[1] + 1]

def start(rng):
    value = rng.random()
    return [value, 0.0], {"rate": rng.random()}
"""

RARE = np.random.default_rng([0, 0, 5]).random()  # the start of trajectory 5, which the sample leaves out
EDITS = {
    "everywhere": ("RATE = 0.9", "RATE = 0.8"),
    "last frame": ("RATE * value", "RATE * value + (frame == 8)"),
    "one trajectory": ("RATE * value", f"RATE * value + (value == {RARE})"),
    "last frame of one": ("RATE * value", f"RATE * value + (abs(value - {RARE} * RATE**8) < 1e-12)"),
    "one start": ("[value, 0.0]", f"[value + (value == {RARE}), 0.0]"),
    "one parameter": ("rng.random()}", f"rng.random() + (value == {RARE})}}"),
}


class Watch:
    "Counts a simulator's steps, and can interrupt it. It keeps its numbers where the code checksum does not look."

    def __init__(self, limit=np.inf):
        self.steps, self.limit = c_double(0), c_double(limit)

    def __call__(self, state):
        self.steps.value += 1
        if self.steps.value > self.limit.value:
            raise KeyboardInterrupt


def simulator(edit=("", ""), watch=None):
    module = {"__name__": "__main__", "watch": watch or Watch()}
    exec(SOURCE.replace(*edit), module)
    return hnwm.from_step(module["step"], module["start"], frames=FRAMES)


def runs_of(path, edit=("", ""), **settings):
    "How many trajectories one call simulates. Its data must be what the simulator gives."
    watch = Watch()
    data = hnwm.simulate(simulator(edit, watch), COUNT, path=path, **settings)
    expected = hnwm.simulate(simulator(edit), COUNT)
    assert np.array_equal(data.states, expected.states) and np.array_equal(data.params["rate"], expected.params["rate"])
    return watch.steps.value / (FRAMES - 1)


def interrupt(path, after=32, edit=("", ""), **settings):
    with pytest.raises(KeyboardInterrupt):
        hnwm.simulate(simulator(edit, Watch(after * (FRAMES - 1))), COUNT, path=path, **settings)
    return Path(f"{path}.partial")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_refused_and_overwrite_does_not_mix(path, edit, finished):
    old = path if finished and runs_of(path) else interrupt(path)
    before = old.read_bytes()
    with pytest.raises(FileExistsError, match="than the simulator gives now"):
        runs_of(path, edit)
    assert old.read_bytes() == before
    assert runs_of(path, edit, overwrite=True) >= COUNT
    assert os.listdir(path.parent) == [path.name]


def test_a_function_in_a_users_module_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    checksums = []
    for name, body in {"one": "u / 2", "same": "u / 2  # halve it", "other": "u / 3"}.items():
        (tmp_path / f"solver_{name}.py").write_text(
            f"def flux(u):\n    return {body}\ndef step(u):\n    return flux(u)\n"
        )
        checksums.append(code_checksum(hnwm.from_step(import_module(f"solver_{name}").step, np.zeros)))
    assert checksums[0] == checksums[1] != checksums[2]


def test_an_unchanged_simulator_is_only_sampled(path):
    assert runs_of(path) == COUNT
    assert runs_of(path) == COUNT / 16


def test_a_harmless_edit_is_checked_in_full_once(path):
    runs_of(path)
    edit = ("RATE * value", "value * RATE")
    assert runs_of(path, edit) == COUNT
    assert runs_of(path, edit) == COUNT / 16


def test_the_sample_finds_a_late_change_that_the_code_does_not_show(path, tmp_path):
    table = tmp_path / "forcing.txt"
    system = hnwm.from_step(lambda u: u + 1 + (u > 7) * float(table.read_text()), lambda rng: rng.random(1), frames=10)
    table.write_text("0")
    hnwm.simulate(system, 4, path=path)
    table.write_text("1")
    with pytest.raises(FileExistsError, match="than the simulator gives now"):
        hnwm.simulate(system, 4, path=path)


def test_an_interrupted_overwrite_keeps_the_old_file_and_resumes(path):
    runs_of(path)
    edit = EDITS["last frame"]
    interrupt(path, edit=edit, overwrite=True)
    assert runs_of(path) == COUNT / 16
    assert runs_of(path, edit, overwrite=True) == 32 / 16 + 32


def test_data_that_was_opened_before_an_overwrite_is_not_read_from_the_new_file(path):
    old = hnwm.simulate(simulator(), COUNT, path=path)
    hnwm.simulate(simulator(), COUNT, seed=1, path=path, overwrite=True)
    with pytest.raises(ValueError, match="replaced since it was opened"):
        old.states[0, 0]


def test_a_file_that_appears_during_the_run_is_kept(path):
    system = hnwm.from_step(lambda u: u + path.write_text("notes"), lambda rng: rng.random(1), frames=2)
    with pytest.raises(FileExistsError, match="appeared during the run"):
        hnwm.simulate(system, 2, path=path)
    assert path.read_text() == "notes"


def ways_to_hold(rate):
    "Systems that each reach the number `rate` by another route."
    helpers = ModuleType("helpers")
    helpers.RATE = rate
    array = np.array([rate])
    compiled = numba.njit(lambda u: rate * u)

    class Base(hnwm.System):
        @property
        def speed(self):
            return rate

    class Derived(Base):
        def step(self, state, params):
            return self.speed * state

    class Solver:
        def __init__(self):
            self.settings = {"rates": [rate]}

        def step(self, u):
            return self.settings["rates"][0] * u

    @dataclass(slots=True)
    class Settings:
        rate: float

    settings = Settings(rate)
    steps = [
        lambda u: settings.rate * u,
        lambda u: rate * u,
        lambda u, factor=rate: factor * u,
        lambda u: helpers.RATE * u,
        lambda u: array * u,
        lambda u: compiled(u),
        partial(np.multiply, rate),
        Solver().step,
    ]
    return [Derived(), hnwm.Euler(16, cfl=rate), *(hnwm.from_step(step, np.zeros) for step in steps)]


def test_the_code_checksum_follows_every_route_to_a_value():
    first, again, edited = ([code_checksum(system) for system in ways_to_hold(rate)] for rate in (0.5, 0.5, 0.6))
    assert first == again
    assert [a != b for a, b in zip(first, edited, strict=True)] == [True] * len(first)


def test_the_code_checksum_is_the_same_in_another_process_and_after_use():
    systems = [Heat(), hnwm.Balls(), hnwm.Euler(16), hnwm.Oregonator(32, 12.5)]
    for system in systems:
        hnwm.simulate(system, 1, frames=2)
    script = """
import hnwm, physics
from hnwm.data.archive import Archive
from hnwm.data.edits import code_checksum
for system in [physics.Heat(), hnwm.Balls(), hnwm.Euler(16), hnwm.Oregonator(32, 12.5)]:
    system.spec
    print(code_checksum(system))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=TESTS)
    assert [int(line) for line in printed.split()] == [code_checksum(system) for system in systems]


def test_a_second_thread_is_refused_and_the_first_finishes(path):
    refusals = []

    class Intruder:
        def __call__(self, state):
            if len(refusals) < 2:
                with ThreadPoolExecutor(1) as pool:
                    refusals.append(pool.submit(runs_of, path, overwrite=bool(refusals)).exception())

    data = hnwm.simulate(simulator(watch=Intruder()), COUNT, path=path)
    assert [type(error) for error in refusals] == [BlockingIOError] * 2
    assert np.array_equal(data.states, hnwm.simulate(simulator(), COUNT).states)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_second_process_is_refused_until_the_first_is_killed_though_its_workers_live(path):
    script = """
import multiprocessing, os, pathlib, time, hnwm, physics
from concurrent.futures import ProcessPoolExecutor

class Stuck(physics.Heat):
    def step(self, state, params):
        if params["nu"] < 0.13:
            pathlib.Path("stuck").touch()
            time.sleep(120)
        return super().step(state, params)

with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    hnwm.simulate(Stuck(), 40, path="data.h5", executor=pool)
"""
    env = os.environ | {"PYTHONPATH": str(TESTS)}
    first = subprocess.Popen([sys.executable, "-c", script], cwd=path.parent, env=env, start_new_session=True)
    try:
        while not (path.parent / "stuck").exists():
            assert first.poll() is None
            time.sleep(0.02)
        with pytest.raises(BlockingIOError, match="another run is writing data.h5"):
            hnwm.simulate(Heat(), 40, path=path, overwrite=True)
        first.kill()
        first.wait()
        assert np.array_equal(hnwm.simulate(Heat(), 40, path=path).states, hnwm.simulate(Heat(), 40).states)
    finally:
        os.killpg(first.pid, signal.SIGKILL)
    assert sorted(os.listdir(path.parent)) == ["data.h5", "stuck"]


def contents(data):
    return data.spec, data.states[:].tolist(), {name: column.tolist() for name, column in data.params.items()}


def test_a_flipped_bit_anywhere_is_refused_or_changes_nothing(path):
    expected = contents(hnwm.simulate(Heat(), 2, frames=2, path=path))
    original, refused = path.read_bytes(), 0
    for place in range(0, len(original), 3):
        flipped = bytearray(original)
        flipped[place] ^= 1 << place % 8
        path.write_bytes(flipped)
        try:
            assert contents(hnwm.read(path)) == expected, f"byte {place}"
        except ValueError:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("name, old, new", [("spec", b'"dt": 1.0', b'"dt": 3.0'), ("origin", b"0", b"1")])
def test_an_edited_description_is_refused(path, name, old, new):
    runs_of(path)
    with h5py.File(path, "r+") as file:
        file.attrs[name] = np.bytes_(file.attrs[name].replace(old, new))
    for call in (hnwm.read, runs_of):
        with pytest.raises(ValueError, match="damaged in its description"):
            call(path)


@pytest.mark.parametrize("name, index, value", [("params", 5, 0.5), ("done", (), 33), ("done", (), 96)])
def test_a_damaged_draft_is_not_resumed(path, name, index, value):
    with h5py.File(interrupt(path), "r+") as file:
        file[name][index] = value
    with pytest.raises(ValueError, match="damaged"):
        runs_of(path)
    assert runs_of(path, overwrite=True) == COUNT


def make_older(path, version):
    "Rewrite a file as the releases with formats 1 and 2 wrote it."
    with h5py.File(TESTS / f"stored/data-{version}.h5") as file:
        spec = json.loads(file.attrs["spec"])
    spec |= {"channels": ["c0", "c1"], "shape": [], "dt": 1.0, "spacing": None, "periodic": [], "limits": {}}
    spec |= {"params": {"rate": None}, "gas": False, "scenes": False, "symmetries": []}
    spec |= {"scalings": []} if version == 2 else {}
    with h5py.File(path, "r+") as file:
        del file["code"], file["params_crc32"], file.attrs["crc32"], file["lengths"], file["endings"], file["messages"]
        origin = {"split": "train", "seed": 0, "shape": file["states"].shape, "sample": 1}
        file.attrs.update(hnwm_format=version, spec=json.dumps(spec), origin=json.dumps(origin))


@pytest.mark.parametrize("version", [1, 2])
def test_older_formats_are_recognised_and_resumed(path, version):
    make_older(interrupt(path), version)
    with pytest.raises(FileExistsError, match="than the simulator gives now"):
        runs_of(path, EDITS["last frame"])
    assert runs_of(path) == 32 / 16 + 32
    assert runs_of(path) == COUNT / 16


@pytest.mark.parametrize("version, system", [(1, hnwm.Balls()), (2, hnwm.Euler(16))])
def test_stored_files_of_older_formats_answer_the_call_that_made_them(version, system):
    archive = Archive(TESTS / f"stored/data-{version}.h5")
    assert archive.answers(replace(archive.request, spec=system.spec))
    assert not archive.answers(replace(archive.request, spec=replace(system.spec, dt=1.0)))


def test_the_stored_file_of_format_3_opens():
    data, expected = hnwm.read(TESTS / "stored/data-3.h5"), hnwm.simulate(Heat(), 3, "val", seed=7)
    assert data.spec == expected.spec
    np.testing.assert_allclose(data.states, expected.states, atol=1e-12)
    np.testing.assert_allclose(data.params["nu"], expected.params["nu"])


def test_a_draft_of_an_older_format_carries_on_past_a_failed_run(path):
    last_start = np.random.default_rng([0, 0, COUNT - 1]).random()
    edit = ("RATE * value", f"float('nan') if value == {last_start} else RATE * value")
    make_older(interrupt(path, edit=edit), 2)
    with pytest.warns(UserWarning, match=f"1 of {COUNT} runs failed: run {COUNT - 1} "):
        assert len(hnwm.simulate(simulator(edit), COUNT, path=path)) == COUNT - 1
