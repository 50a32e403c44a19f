"""`read` on array files: every layout gives back the array that was saved, and every fault is named."""

import ast
import pickle
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hnwm
from hnwm.data.readers.read import ReadWarning

pytestmark = pytest.mark.filterwarnings("error::hnwm.data.readers.read.ReadWarning")
ROLES = ["trajectory", "time", "channel", "x", "y", "z"]
AXES = "trajectory time x"
U = np.random.default_rng(0).random((3, 6, 200))


def save_hdf5(path, u, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("u", data=u, **options)


def save_mat73(path, **arrays):
    "MATLAB's layout: a 512-byte header, axes reversed, and cells as references into #refs#."
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            if isinstance(array, list):
                cells = [file.create_dataset(f"#refs#/{name}{at}", data=one.T).ref for at, one in enumerate(array)]
                file.create_dataset(name, data=np.array(cells, h5py.ref_dtype)[:, None])
            else:
                file[name] = array.T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_big_pt(path, u):
    torch.save(
        {"notes": "a run", "u": torch.cat([torch.zeros(2**18), torch.tensor(u).ravel()])[2**18 :].view(u.shape)}, path
    )


WRITERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, u: np.save(path, np.asfortranarray(u)),
    "big_endian.npy": lambda path, u: np.save(path, u.astype(">f8")),
    "stored.npz": lambda path, u: np.savez(path, u=u),
    "packed.npz": lambda path, u: np.savez_compressed(path, u=u),
    "plain.h5": save_hdf5,
    "packed.h5": lambda path, u: save_hdf5(path, u, compression="gzip"),
    "no_suffix": save_hdf5,
    "five.mat": lambda path, u: scipy.io.savemat(path, {"u": u}),
    "seven.mat": lambda path, u: save_mat73(path, u=u),
    "small.pt": lambda path, u: torch.save({"u": torch.tensor(u)}, path),
    "big.pt": save_big_pt,
    "old.pt": lambda path, u: torch.save({"u": torch.tensor(u)}, path, _use_new_zipfile_serialization=False),
}


def key_of(name):
    return None if name.endswith(".npy") else "u"


@pytest.mark.parametrize("name", WRITERS)
@settings(derandomize=True, deadline=None, max_examples=6)
@given(data=st.data())
def test_any_order_of_axes(tmp_path_factory, name, data):
    roles = [
        "time",
        *data.draw(st.sets(st.sampled_from(["trajectory", "channel"]))),
        *"xyz"[: data.draw(st.integers(0, 3))],
    ]
    roles = data.draw(st.permutations(sorted(roles)))
    sizes = {role: data.draw(st.integers(2, 5)) for role in roles}
    stored = np.random.default_rng(1).random([sizes[role] for role in roles])
    letters = dict(zip(ROLES, "ntcxyz", strict=True))
    truth = np.einsum(f"{''.join(map(letters.get, roles))}->{''.join(letters[r] for r in ROLES if r in roles)}", stored)
    truth = truth.reshape([sizes.get(role, 1) for role in ROLES if role in roles or role in ROLES[:3]])
    WRITERS[name](path := tmp_path_factory.mktemp("axes") / name, stored)
    for memory in (0, 1e8):
        states = pickle.loads(pickle.dumps(hnwm.read(path, key_of(name), " ".join(roles), memory=memory))).states
        assert np.array_equal(states[:], truth) and np.array_equal(states[-1, ::-2], truth[-1, ::-2])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.98])
def test_cut_off_files_are_refused(tmp_path, name, share):
    WRITERS[name](path := tmp_path / name, U)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut off|damaged|empty"):
        hnwm.read(path, key_of(name), AXES)


@pytest.mark.parametrize("axes", ["trajectory time x", "trajectory x time", "x time trajectory"])
@pytest.mark.parametrize("sizes", [(2500, 12, 300), (2, 60, 150_000)])
def test_scattered_frames_across_boxes(tmp_path, axes, sizes):
    rng = np.random.default_rng(2)
    u = rng.random(sizes, np.float32)
    np.save(tmp_path / "u.npy", np.ascontiguousarray(u.transpose([AXES.split().index(role) for role in axes.split()])))
    data = hnwm.read(tmp_path / "u.npy", axes=axes, memory=0)
    rows, times = rng.integers(sizes[0], size=12), rng.integers(sizes[1], size=(2, 12))
    assert np.array_equal(data.read(rows, times)[:, :, 0], u[rows, times])
    assert np.array_equal(data.states[:][:, :, 0], u)
    assert np.array_equal(data.read(np.array(1), np.arange(3, 9))[:, 0], u[1, 3:9])


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and the peak resident size")
@pytest.mark.parametrize("axes", ["time x y", "x y time"])
def test_memory_does_not_grow_with_the_file(tmp_path, axes):
    shape = (8192, 128, 96) if axes.startswith("time") else (128, 96, 8192)
    np.lib.format.open_memmap(tmp_path / "u.npy", "w+", np.float32, shape)  # 403 MB of holes
    script = f"""
import hnwm
read, peak = hnwm.read, lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024
before, data = peak(), read({str(tmp_path / "u.npy")!r}, axes={axes!r})
for first in range(0, 8192, 256) if {axes!r}[0] == 't' else [0, 4000]:
    data.states[0, first : first + 256]
print(peak() - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 2e8


def test_suggested_calls_work(tmp_path):
    np.savez(path := tmp_path / "runs.npz", u=U, v=U, t=np.arange(6) / 4)
    with pytest.raises(ValueError, match=r"u \(3, 6, 200\), v \(3, 6, 200\), t \(6,\)") as error:
        hnwm.read(path)
    calls = [ast.parse(line.strip(), mode="eval").body for line in str(error.value).splitlines()[1:]]
    options = [{word.arg: ast.literal_eval(word.value) for word in call.keywords} for call in calls]
    assert {"key": "u", "axes": AXES} in options
    assert all(hnwm.read(path, **one).dt == 0.25 for one in options)
    with pytest.raises(ValueError, match="which array"):
        hnwm.read(path, axes=AXES)


def test_keys_make_channels_and_parameters(tmp_path):
    np.savez(path := tmp_path / "runs.npz", u=U, mask=U[0, 0] > 0.5, visc=[[1], [2], [3]], clock=np.arange(6) * 2)
    data = hnwm.read(path, ["u", "mask"], {"u": AXES, "mask": "x"}, params={"nu": "visc", "g": 9.8}, time="clock")
    assert data.spec.channels == ("u", "mask") and data.dt == 2 and (data.states[:, :, 1] == (U[0, 0] > 0.5)).all()
    assert data.params["nu"].tolist() == [1, 2, 3] and data.params["g"].tolist() == [9.8] * 3
    with pytest.warns(ReadWarning, match="mask, visc, clock"):
        hnwm.read(path, axes=AXES)


@pytest.mark.parametrize("kind", ["cells.mat", "cells73.mat", "structs.mat", "list.pt", "groups.h5", "folder"])
@pytest.mark.parametrize("memory", [0, 1e8])
def test_unequal_runs_in_natural_order(tmp_path, kind, memory):
    runs, path, key = [np.random.default_rng(n).random((4, n)) for n in range(3, 15)], tmp_path / kind, "runs"
    if kind == "cells.mat":
        cells = np.empty(len(runs), object)
        for at, run in enumerate(runs):
            cells[at] = run
        scipy.io.savemat(path, {"runs": cells})
    elif kind == "structs.mat":
        scipy.io.savemat(path, {"runs": np.array([(run, "a") for run in runs], [("u", object), ("by", object)])})
        key = "runs/*/u"
    elif kind == "cells73.mat":
        save_mat73(path, runs=runs)
    elif kind == "list.pt":
        torch.save(list(map(torch.tensor, runs)), path)
        key = None
    elif kind == "groups.h5":
        with h5py.File(path, "w") as file:
            file.update({f"run{at}/u": run for at, run in enumerate(runs)})
        key = "run*/u"
    else:
        path.mkdir()
        for at, run in enumerate(runs):
            np.save(path / f"run{at}.npy", run)
        key = None
    data = hnwm.read(path, key, "x time", memory=memory)
    assert data.lengths.tolist() == list(range(3, 15))
    assert all(np.array_equal(data.states[at, : run.shape[1], 0], run.T) for at, run in enumerate(runs))


def test_folders_hide_nothing(tmp_path):
    np.save(tmp_path / "a.npy", U)
    (tmp_path / "README.txt").write_text("about")
    with pytest.warns(ReadWarning, match="README.txt"):
        hnwm.read(tmp_path, axes=AXES)
    (tmp_path / "params.csv").write_text("nu\n1\n")
    with pytest.raises(ValueError, match=r"mixes .csv, .npy"):
        hnwm.read(tmp_path, axes=AXES)
    assert len(hnwm.read([tmp_path / "a.npy", tmp_path / "*.npy"], axes=AXES)) == 6
    np.save(tmp_path / "b.npy", U[..., :9])
    with pytest.raises(ValueError, match=r"b.npy has grid \(9,\)"):
        hnwm.read(tmp_path / "*.npy", axes=AXES)
    with pytest.raises(FileNotFoundError):
        hnwm.read(tmp_path / "c.npy")


class Marker:
    "Makes a file if it is ever unpickled."

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pt", "a.pkl"])
def test_nothing_unpickles(tmp_path, name):
    item, path = Marker(tmp_path / "ran"), tmp_path / name
    save = {".npy": np.save, ".npz": np.savez, ".pt": lambda p, x: torch.save(x, p)}
    save.get(path.suffix, lambda p, x: p.write_bytes(pickle.dumps(x)))(path, item)
    with pytest.raises(ValueError, match="run code"):
        hnwm.read(path, axes="time")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int32])
def test_large_tensors_of_other_types(tmp_path, dtype):
    u = (torch.rand(400, 50, 30, generator=torch.Generator().manual_seed(0)) * 100).to(dtype)
    torch.save({"z": torch.zeros(0), "a": torch.ones(7), "u": u.permute(2, 1, 0)[1:]}, tmp_path / "u.pt")
    data = hnwm.read(tmp_path / "u.pt", "u", AXES, memory=0)
    assert np.array_equal(data.states[:][:, :, 0], u.permute(2, 1, 0)[1:].double())


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (-9999, "fill value"), (1e20, "fill value")]
)
def test_missing_cells(tmp_path, value, cause):
    u = U.astype(np.float32)
    u[1, 4, 7] = value
    np.save(path := tmp_path / "u.npy", u)
    with pytest.raises(ValueError, match=cause):
        hnwm.read(path, axes=AXES)
    assert hnwm.read(path, axes=AXES, missing=value, fill=-1).states[1, 4, 0, 7] == -1
    if np.isfinite(value):
        assert hnwm.read(path, axes=AXES, missing=[]).states[1, 4, 0, 7] == u[1, 4, 7]


def test_hdf5_conventions(tmp_path):
    with h5py.File(path := tmp_path / "u.h5", "w") as file:
        file["u"] = np.array([[2, 4], [6, -1], [8, 10]], np.int16)
        file["u"].attrs.update({"_FillValue": -1, "scale_factor": 0.5, "add_offset": 1})
    with pytest.raises(ValueError, match="frame 1 of u.h5 has a missing value"):
        hnwm.read(path, axes="time x")
    assert hnwm.read(path, axes="time x", fill=0).states[0, :, 0].tolist() == [[2, 3], [4, 0], [5, 6]]


def test_complex_values(tmp_path):
    np.save(tmp_path / "u.npy", U + 2j * U)
    save_mat73(tmp_path / "u.mat", u=np.rec.fromarrays([U, 2 * U], names="real,imag"))
    for path in (tmp_path / "u.npy", tmp_path / "u.mat"):
        with pytest.raises(ValueError, match="complex"):
            hnwm.read(path, axes=AXES)
        assert np.array_equal(hnwm.read(path, axes=AXES, complex_parts="both").states, np.stack([U, 2 * U], 2))
        assert np.array_equal(hnwm.read(path, axes=AXES, complex_parts="real").states[:, :, 0], U)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([0, 1, 2, 4, 5, 6], "uneven: 2 instead of 1 at frame 3"),
        ([0, 1, 2, 2, 3, 4], "repeated at frame 3"),
        ([0, 1, 2, 0, 1, 2], "goes back"),
        ([0, 1, np.nan, 3, 4, 5], "missing"),
        (np.arange(6) * [[1], [1], [2]], "time step is 1 .* but 2"),
    ],
)
def test_bad_times(tmp_path, times, cause):
    np.savez(path := tmp_path / "u.npz", u=U, t=times)
    with pytest.raises(ValueError, match=cause):
        hnwm.read(path, "u", AXES, dt=1)
    assert hnwm.read(path, "u", AXES, dt=3, time=False).dt == 3


def test_single_precision_times_and_a_different_dt(tmp_path):
    np.savez(path := tmp_path / "u.npz", u=U, t=np.arange(6, dtype=np.float32) / 10)
    assert hnwm.read(path, "u", AXES).dt == 0.1
    with pytest.warns(ReadWarning, match="0.1 apart"):
        assert hnwm.read(path, "u", AXES, dt=5).dt == 5


def test_a_repeated_frame_is_reported_but_rest_is_not(tmp_path):
    np.save(path := tmp_path / "u.npy", U[:, [0, 1, 2, 2, 3]])
    with pytest.warns(ReadWarning, match="frame 3 of trajectory 0"):
        hnwm.read(path, axes=AXES)
    np.save(path, U[:, [0, 1, 2, 2, 2]])
    hnwm.read(path, axes=AXES)


@pytest.mark.parametrize("memory", [0, 1e8])
def test_repeated_end_point(tmp_path, memory):
    def states(u, **options):
        np.save(tmp_path / "u.npy", u)
        return hnwm.read(tmp_path / "u.npy", axes=AXES, memory=memory, **options).states[:][:, :, 0]

    closed = np.concatenate([U, U[..., :1]], axis=2)
    with pytest.warns(ReadWarning, match="dropped, leaving 200"):
        assert np.array_equal(states(closed, periodic=True), U)
    assert np.array_equal(states(closed, periodic=True, endpoint="drop"), U)
    assert np.array_equal(states(closed, periodic=True, endpoint="keep"), closed)
    assert np.array_equal(states(closed), closed) and np.array_equal(states(U, periodic=True), U)
    quiet = np.pad(U, [(0, 0), (0, 0), (3, 3)])
    assert np.array_equal(states(quiet, periodic=True), quiet)
    with pytest.warns(ReadWarning, match="symmetry"):
        assert states(U + U[..., ::-1], periodic=True).shape == U.shape


def test_what_cannot_be_lazy_is_refused_before_loading(tmp_path, monkeypatch):
    np.savez_compressed(path := tmp_path / "u.npz", u=np.zeros((200, 700_000), np.uint8))
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1e8}))
    with pytest.raises(ValueError, match="GB of memory.*np.save"):
        hnwm.read(path, axes="time x")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": "batch time x"}, "axes must name"),
        ({"axes": "time x"}, "3 axes"),
        ({"key": "w"}, "no array of numbers under 'w'"),
        ({"key": 3}, "key must be"),
        ({"dt": -1}, "dt must be"),
        ({"dt": "0.1"}, "dt must be"),
        ({"periodic": (True, False)}, "periodic must be"),
        ({"periodic": "no"}, "periodic must be"),
        ({"params": {"nu": [1, 2]}}, "shape"),
        ({"endpoint": True}, "endpoint must be"),
        ({"endpoint": "drop"}, "periodic axes"),
        ({"time": ""}, "time must be"),
        ({"time": 0}, "has no 0"),
        ({"trajectory": "run"}, "has no 'run'"),
        ({"actions": "force"}, "has no 'force'"),
        ({"logs": "array"}, "'logs'"),
    ],
)
def test_bad_arguments(tmp_path, options, cause):
    np.save(tmp_path / "u.npy", U)
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match=cause):
        hnwm.read(tmp_path / "u.npy", **{"axes": AXES} | options)
