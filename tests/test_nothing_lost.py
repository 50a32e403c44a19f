"""Real processes, really interrupted, and real clusters."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from physics import Heat

import hnwm
from hnwm.cli import main

resource = pytest.importorskip("resource")
BIN = Path(sys.executable).parent
ENV = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OMP_NUM_THREADS": "1"}
FIT = ["fit", "train.h5", "--steps", "100", "--batch", "4", "--device", "cpu", "--out", "model.safetensors"]


def launch(folder, *arguments, size_limit=None):
    def prepare():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if size_limit:  # writes beyond it fail part-way, as on a full disk
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))

    return subprocess.Popen([BIN / "hnwm", *arguments], cwd=folder, env=ENV, stderr=subprocess.PIPE, preexec_fn=prepare)


def finish(process):
    errors = process.communicate(timeout=300)[1].decode()
    return process.returncode, errors


def weights(path):
    return torch.cat([tensor.flatten() for tensor in hnwm.load(path).network.state_dict().values()])


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    hnwm.simulate(Heat(), 40, path=folder / "train.h5")
    assert finish(launch(folder, *FIT))[0] == 0
    return weights(folder / "model.safetensors")


def test_simulation_resumes_after_kill(tmp_path):
    (tmp_path / "fuse").touch()
    command = ["simulate", "physics:Fused", "40", "--out", "train.h5"]
    assert finish(launch(tmp_path, *command))[0] == -signal.SIGKILL
    with h5py.File(tmp_path / "train.h5.partial") as file:
        assert 0 < file["done"][()] < 40 and not (tmp_path / "train.h5").exists()
    assert finish(launch(tmp_path, *command))[0] == 0
    stored, expected = hnwm.read(tmp_path / "train.h5"), hnwm.simulate(Heat(), 40)
    assert np.array_equal(stored.states, expected.states) and np.array_equal(stored.params["nu"], expected.params["nu"])
    with pytest.raises(FileExistsError, match="other data"):
        hnwm.simulate(Heat(), 40, seed=1, path=tmp_path / "train.h5")


def test_training_survives_ctrl_c_kill_and_a_full_disk_with_the_same_weights(tmp_path, reference):
    hnwm.simulate(Heat(), 40, path=tmp_path / "train.h5")
    checkpoint, seen = tmp_path / "model.safetensors.checkpoint", None
    for stop, status in (signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL):
        process = launch(tmp_path, *FIT)
        while process.poll() is None and (not checkpoint.exists() or checkpoint.stat().st_mtime_ns == seen):
            time.sleep(0.01)
        process.send_signal(stop)
        assert finish(process)[0] == status
        seen = checkpoint.stat().st_mtime_ns
    status, errors = finish(launch(tmp_path, *FIT, size_limit=100_000))
    assert status == 2 and "too large" in errors and checkpoint.stat().st_mtime_ns == seen
    early = hnwm.load(checkpoint).history
    assert finish(launch(tmp_path, *FIT))[0] == 0 and not checkpoint.exists()
    assert torch.equal(weights(tmp_path / "model.safetensors"), reference)
    assert (
        2 <= len(early) < 20 and hnwm.load(tmp_path / "model.safetensors").history[0]["seconds"] == early[0]["seconds"]
    )


def test_another_run_does_not_resume_a_checkpoint(tmp_path):
    hnwm.fit(hnwm.simulate(Heat(), 10), steps=2, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="other data or settings"):
        hnwm.fit(hnwm.simulate(Heat(), 10, seed=1), steps=2, checkpoint=tmp_path / "run")


def test_damaged_and_newer_data_files_are_refused(tmp_path):
    data = hnwm.simulate(Heat(), 4, path=(path := tmp_path / "train.h5"))
    with h5py.File(path, "r+") as file:
        file["states"][2, 3, 0, 0] += 1
        file.attrs["hnwm_format"] = 99
    with pytest.raises(ValueError, match="damaged in trajectory 2"):
        data.states[:]
    with pytest.raises(ValueError, match="upgrade"):
        hnwm.read(path)


def test_two_processes_under_torchrun_match_one(tmp_path):
    hnwm.simulate(Heat(), 40, path=tmp_path / "train.h5")
    short = [*FIT, "--steps", "30"]  # a longer run magnifies the rounding until it could hide a real difference
    assert finish(launch(tmp_path, *short, "--out", "alone.safetensors"))[0] == 0
    reference = weights(tmp_path / "alone.safetensors")
    torchrun = [BIN / "torchrun", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--no-python", BIN / "hnwm"]
    subprocess.run([*torchrun, *short], cwd=tmp_path, env=ENV, check=True, timeout=300)
    assert (weights(tmp_path / "model.safetensors") - reference).norm() < 1e-3 * reference.norm()


def test_dask_gives_the_same_data_and_answers_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    (fuse := tmp_path / "fuse").touch()
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**local) as cluster, Client(cluster) as client:
        data = hnwm.simulate(Heat(fuse), 40, executor=client.get_executor())
        assert not fuse.exists() and np.array_equal(data.states, hnwm.simulate(Heat(), 40).states)
        fuse.touch()
        gate = hnwm.Gate(Heat(), Heat(fuse), executor=client.get_executor()).calibrate(data, keep=0, horizons=[4])
        later = gate.advance(data.states[:, 0], 4, data.params)
        assert not fuse.exists() and np.array_equal(later, data.states[:, 4])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect nowhere.h5", "nowhere.h5"),
        ("simulate gas 3 --out new.h5", "package.module:Name"),
        ("simulate physics:Cold 3 --out new.h5", "cannot import"),
        ("simulate balls 3 --out notes.txt", "other data"),
        ("fit train.h5 --out notes.txt", "--force"),
        ("predict notes.txt train.h5 --horizon 4 --out new.npz", "not an hnwm model"),
        ("evaluate euler train.h5 --out report", "channels"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(line, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hnwm.simulate(Heat(), 2, path="train.h5")
    Path("notes.txt").write_text("my notes")
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message and Path("notes.txt").read_text() == "my notes"
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"notes.txt", "train.h5"}
