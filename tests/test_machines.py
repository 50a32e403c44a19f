"Forks, read-only installs, containers, Slurm jobs and torch's own settings."

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import hnwm
from hnwm.core.files import require_memory
from hnwm.core.machine import cores, free_memory, total_memory

SLURM = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")


def run(script, folder, **variables):
    "Run a script in a new process with default threads."
    chosen = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "HNWM_THREADS", "NUMBA_CACHE_DIR", *SLURM)
    env = {name: value for name, value in os.environ.items() if name not in chosen} | variables
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_pool_works_after_the_parent_has_used_torch(tmp_path):
    script = """
import multiprocessing, numpy as np, hnwm, torch
torch.set_num_threads(2)
state = hnwm.simulate(hnwm.Euler(), 1, frames=2).states[:, 0]
def predict(horizon):
    return hnwm.load("euler").to("cpu").advance(state, horizon)
expected = predict(8)
with multiprocessing.get_context("fork").Pool(1) as pool:
    np.testing.assert_allclose(pool.apply_async(predict, [8]).get(120), expected, atol=1e-3)
assert torch.get_num_threads() == 2
"""
    run(script, tmp_path)


def test_an_install_that_cannot_be_written_to(tmp_path):
    copy = shutil.copytree(
        Path(hnwm.__file__).parent, tmp_path / "hnwm", ignore=shutil.ignore_patterns("__pycache__", "weights")
    )
    for module in list(copy.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()  # a file in the folder's place stops root too, as permissions would not
    (home := tmp_path / "home").touch()
    script = "import hnwm; print(hnwm.__file__, hnwm.Lorenz().advance([[0.0, 0.0, 0.0]], 1))"
    done = run(script, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home / ".cache"))
    assert str(copy) in done.stdout and "[[0. 0. 0.]]" in done.stdout
    assert done.stderr.count("UserWarning: compiled code cannot be kept") == 1


@pytest.fixture
def host(tmp_path, monkeypatch):
    "Lays out the files of a host with 64 cores and 512 GB."
    for name in SLURM:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: type("Memory", (), {"total": 512e9, "available": 500e9}))

    def with_files(groups, files):
        for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return with_files


LAYOUTS = {  # the groups, their files, and the cores, total memory and free memory that they leave
    "no limits": ("0::/user", {"user/cpu.max": "max 100000", "user/memory.max": "max"}, 64, 512e9, 500e9),
    "container": (
        "0::/",
        {"cpu.max": "250000 100000", "memory.max": 4 * 10**9, "memory.current": 39 * 10**8,
         "memory.stat": f"anon {10**9}\nactive_file {9 * 10**8}\ninactive_file {2 * 10**9}"},
        3, 4e9, 3e9,
    ),
    "step in a job": (
        "0::/slurm/job_7/step_0",
        {"slurm/job_7/step_0/memory.max": 6 * 10**9, "slurm/job_7/step_0/memory.current": 10**9,
         "slurm/job_7/memory.max": 8 * 10**9, "slurm/job_7/memory.current": 7 * 10**9},
        64, 6e9, 1e9,
    ),
    "version 1 container": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
        {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2 * 10**9,
         "memory/memory.usage_in_bytes": 10**9,
         "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {5 * 10**8}"},
        2, 2e9, 1.5e9,
    ),
    "version 1 with no limits": (
        "4:memory:/\n2:cpu:/\n0::/",
        {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2**63 - 4096},
        64, 512e9, 500e9,
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_control_groups(host, layout):
    groups, files, *expected = LAYOUTS[layout]
    root = host(groups, files)
    assert [cores(root), total_memory(root), free_memory(root)] == expected


@pytest.mark.parametrize(
    ("grant", "expected"),
    [
        ({}, (64, 512e9)),
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "16", "MEM_PER_NODE": "8192"}, (4, 2**33)),
        ({"CPUS_ON_NODE": "2", "MEM_PER_CPU": "2048"}, (2, 2**32)),
        ({"MEM_PER_NODE": "0"}, (64, 512e9)),  # Slurm's way to ask for the whole node
    ],
)
def test_slurm_grants(host, tmp_path, monkeypatch, grant, expected):
    for name, value in grant.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (cores(tmp_path), total_memory(tmp_path)) == expected


def test_the_guard_and_the_threads_follow_the_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "200")
    with pytest.raises(ValueError, match="ask for less"):
        require_memory(3e8, "this", "ask for less")
    script = "import hnwm, torch; hnwm.Surrogate; print(hnwm.threads(), torch.get_num_threads())"
    assert run(script, tmp_path, SLURM_CPUS_PER_TASK="1").stdout.split() == ["1", "1"]


def test_torch_devices_and_precision(monkeypatch):
    data = hnwm.simulate(hnwm.Lorenz(), 8, frames=6)
    expected = hnwm.fit(data, steps=2).advance(data.states[:, 0], 3)
    if hasattr(torch.backends, "fp32_precision"):  # from torch 2.9 on
        monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    model = hnwm.fit(data, steps=2, device=torch.device("cpu"))
    np.testing.assert_array_equal(model.advance(data.states[:, 0], 3), expected)
    np.testing.assert_allclose(model.to(torch.device("cpu")).advance(data.states[:, 0], 3), expected, atol=1e-4)
