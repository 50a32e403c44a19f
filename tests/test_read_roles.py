"""Each role comes from the file's own labels or from the user, and the values are the ones that were saved."""

import warnings

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from test_read_described import write, write_well

import hnwm
from hnwm.data.readers.read import ReadWarning

pytestmark = pytest.mark.filterwarnings("error::hnwm.data.readers.read.ReadWarning")
U = np.random.default_rng(0).random((3, 6, 8))  # trajectory, time, x
V = U[0, :, :2].round(4)  # time, channel
T = np.arange(6) / 4


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(content, name="a.txt", **options):
    with open(name, "w") as file:
        file.write(content)
    return hnwm.read(name, **options)


def rows(separator, form="{}"):
    return "".join(f"{t}{separator}{form.format(separator.join(map(str, v)))}\n" for t, v in zip(T, V, strict=True))


def field(values=U[0], times=T, **attrs):
    return xr.Dataset({"u": (("time", "x"), values, attrs)}, {"time": times, "x": np.arange(8.0)})


def save(*datasets):
    for index, dataset in enumerate(datasets):
        dataset.to_netcdf(f"{index}.nc")
    return "*.nc"


@pytest.mark.parametrize("name", ["T", "T (K)", "T[degC]"])
def test_a_temperature_is_not_the_clock(name):
    table = pd.DataFrame({"c": V[:, 0], name: 300 + 8 * T}).to_csv(index=False)
    assert np.array_equal(text(table, dt=0.5).states[0, :, 1], 300 + 8 * T)
    with pytest.raises(ValueError, match="no time column.*pass the time between"):
        text(table)
    assert text(table, time=name).dt == 2


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (rows(" "), {"time": 0}),
        (rows(","), {"time": "0", "axes": "time channel"}),
        ("T (s),a,b\n" + rows(","), {}),
        ("Zeit,a,b\n" + rows(","), {"time": 0}),
        ("sim_time,a,b\n" + rows(","), {"dt": 0.25}),
        ("% Model,box\n% Time (s),a (V),b (V)\n" + rows(","), {}),
        ("% Table:  Probes \n% Time (s)    Heat (K), Point 1    Load (Pa), Point 1\n" + rows("    "), {}),
        ("# Probe 0 (0 0 1)\n#  Probe 0\n#   Time\n" + rows(" ", "({})"), {}),
        ("Box\nChannels\t2\nTime\t09:00\t09:00\nStep\t0.1\t0.1\nEnd\nX_Value\ta\tb\n" + rows("\t"), {}),
        ("Box\nTime\t09:00\t09:00\nStep\t0.1\t0.1\nZeit\ta\tb\n" + rows("\t"), {"time": "Zeit"}),
    ],
)
def test_the_clock_is_found_and_is_no_channel(content, options):
    warnings.filterwarnings("ignore", "left out of.*title")
    data = text(content, "probes", **options)
    assert data.dt == 0.25 and np.array_equal(data.states[0], V)


def test_a_column_that_may_be_the_clock_is_asked_about():
    np.save("a.npy", np.column_stack([T, V]))
    with pytest.raises(ValueError, match="time=0"):
        hnwm.read("a.npy", axes="time channel")
    with pytest.raises(ValueError, match="'Zeit'.*time=0"):
        text("Zeit,a,b\n" + rows(","), dt=0.25)
    assert np.array_equal(hnwm.read("a.npy", axes="time channel", time=0).states[0], V)
    assert hnwm.read("a.npy", axes="time channel", time=False).states.shape == (1, 6, 3)


def test_a_second_clock_and_unused_duplicates_are_no_channels():
    with pytest.warns(ReadWarning, match="wall_time"):
        assert text(pd.DataFrame({"t": T, "wall_time": 9 + T**2, "a": V[:, 0]}).to_csv()).spec.channels == ("a",)
    assert text("t,a,a,b\n0,1,1,5\n1,1,1,7\n", key="b").states.ravel().tolist() == [5, 7]


@pytest.mark.parametrize("memory", [0, 1e8])
def test_files_are_brought_to_one_direction_and_order(memory):
    first = field().assign(v=(("time", "x"), U[1]))
    data = hnwm.read(save(first, first[["v", "u"]].isel(x=slice(None, None, -1)).transpose()), memory=memory)
    assert np.array_equal(data.states[:], [np.stack(U[:2], axis=1)] * 2)


def test_other_units_and_directions_are_refused():
    def timed(unit):
        return field(times=("time", T, {"units": unit}))

    with pytest.raises(ValueError, match="u in K but 1.nc has u in degC"):
        hnwm.read(save(field(units="K"), field(units="degC")))
    with pytest.raises(ValueError, match="the time in s but 1.nc has the time in hours"):
        hnwm.read(save(timed("s"), timed("hours")))
    assert len(hnwm.read(save(timed("s"), timed("seconds")))) == 2
    spec = hnwm.Trajectories(field(units="K")).spec
    for other, cause in (field(units="degC"), "degC"), (field().isel(x=slice(None, None, -1)), "falling"):
        with pytest.raises(ValueError, match=cause):
            spec.require(hnwm.Trajectories(other).spec, ("model", "data"))


def test_the_times_and_positions_beside_an_array_count():
    np.savez("a.npz", u=U[0], t=np.arange(7) / 4, x=np.arange(8) / 2)
    data = hnwm.read("a.npz", "u", "time x")
    assert (data.dt, data.spec.spacing) == (0.25, 0.5)
    np.savez("a.npz", u=U[0], t=T, x=np.arange(8) ** 2)
    with pytest.raises(ValueError, match=r"entries along"):
        hnwm.read("a.npz", "u", "x time")
    with pytest.warns(ReadWarning, match="cell sizes"):
        hnwm.read("a.npz", "u", "time x")
    with h5py.File("a.h5", "w") as file:
        file.update({"scales/clock": 3 * T, "tasks/u": U[0]})
        file["scales/clock"].make_scale()
        file["tasks/u"].dims[0].attach_scale(file["scales/clock"])
    assert hnwm.read("a.h5", "tasks/u", "time x").dt == 0.75
    with pytest.raises(ValueError, match="is the time"):
        hnwm.read(save(field()), axes="x time")


@pytest.mark.parametrize("memory", [0, 1e8])
@pytest.mark.parametrize(
    ("kind", "attrs", "mark"),
    [
        ("u1", {"valid_range": np.array([0, 100], "u1")}, 254),
        ("i2", {"scale_factor": 0.01, "add_offset": 285.0}, -32767),
        ("i2", {"scale_factor": 0.5, "valid_max": np.int16(100)}, 101),
        ("f4", {}, 9.969209968386869e36),
    ],
)
def test_cells_that_netcdf_calls_missing_are_a_mask(kind, attrs, mark, memory):
    stored = (100 * U[0]).round()
    stored[:, :3] = mark
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("time", 6), file.createDimension("x", 8)
        file.createVariable("u", kind, ("time", "x"))[:] = stored
        file["u"].setncatts(attrs)
    with netCDF4.Dataset("a.nc") as file:
        truth = file["u"][:].astype(float).filled(np.nan)
    data = hnwm.read("a.nc", memory=memory)
    assert np.allclose(data.states[0, :, 0], truth, equal_nan=True)
    assert np.asarray(data.spec.missing).tolist() == [[True] * 3 + [False] * 5]


def test_other_missing_cells_are_refused_by_name():
    holed = U[0].copy()
    holed[:, 0] = holed[4, 5] = np.nan
    with pytest.raises(ValueError, match="frame 4 of 0.nc has a missing value.* in 'u' at cell 5"):
        hnwm.read(save(field(holed)))
    with pytest.raises(ValueError, match="line 2 of a.txt has a missing value.* in '1'"):
        text("# Time 0 1\n0 1 -1.79769e+307\n1 2 -1.79769e+307\n")


@pytest.mark.parametrize("memory", [0, 1e8])
def test_a_run_split_over_files(memory):
    save(*(field().isel(time=[at]) for at in (3, 0, 1, 2, 5, 4)))
    for options in {}, {"axes": "x"}, {"axes": "time x"}:
        data = hnwm.read("*.nc", memory=memory, **options)
        assert data.dt == 0.25 and np.array_equal(data.states[:][:, :, 0], U[:1])
    assert len(hnwm.read("*.nc", trajectory=True)) == 6
    with pytest.raises(ValueError, match="uneven.* of 0.nc"):
        hnwm.read(["0.nc", "1.nc", "2.nc", "5.nc"])


@pytest.mark.parametrize("memory", [0, 1e8])
def test_an_ensemble_split_by_date(memory):
    days = pd.date_range("2001-01-01", periods=6)
    members = xr.Dataset({"u": (("member", "time", "x"), U)}, {"time": days})
    save(members.isel(time=slice(4, 6)), members.isel(time=slice(4)))
    data = hnwm.read(["0.nc", "1.nc"], memory=memory)
    assert np.array_equal(data.states[:][:, :, 0], U) and (data.dates == days.values).all()


def test_tables_with_a_row_for_each_cell():
    for at, frame in enumerate(U[0]):
        pd.DataFrame({"p": frame, "Points:0": np.arange(8), "Points:1": 0})[::-1].to_csv(f"{at}.csv", index=False)
    with pytest.warns(ReadWarning, match="frames of one run"):
        assert np.allclose(hnwm.read("*.csv").states[0, :, 0], U[0])
    data = text(field().to_dataframe().to_csv(), axes="time x channel")
    assert data.dt == 0.25 and np.allclose(data.states[0, :, 0], U[0])


@pytest.mark.parametrize("memory", [0, 1e8])
def test_episodes_laid_end_to_end(memory):
    states, step = U.reshape(18, 8), np.arange(18)
    write("a.h5", {"s": states, "actions": states[:, :2], "timeouts": step == 5, "terminals": 1.0 * (step == 14)})
    data = hnwm.read("a.h5", "s", "time channel", trajectory="timeouts", actions="actions", memory=memory)
    assert data.lengths.tolist() == [6, 9, 3] and data.terminated.tolist() == [False, True, False]
    assert np.array_equal(data.states[1, :9], states[6:15]) and np.array_equal(data.actions[1], states[6:14, :2])
    with pytest.warns(ReadWarning, match="cut into runs"):
        assert len(hnwm.read("a.h5", "s", "time channel")) == 3


@pytest.mark.parametrize("stored", [U[None], U[0], U[:1]])
@pytest.mark.parametrize("time", [None, False])
def test_pdebench_takes_its_rank_from_the_coordinates(stored, time):
    write("a.hdf5", {"density": stored, "x-coordinate": np.arange(8) / 8, "t-coordinate": np.arange(7) / 4})
    data = hnwm.read("a.hdf5", periodic=False, time=time)
    assert np.array_equal(data.states[:, :, 0], stored.reshape(-1, 6, 8))


def test_the_well_with_two_time_steps():
    write_well("1.hdf5", 1), write_well("2.hdf5", 1)
    with h5py.File("2.hdf5", "r+") as file:
        file["dimensions/time"][:] = np.arange(5) * 2
    with pytest.warns(ReadWarning, match="so it is a parameter"):
        data = hnwm.read("*.hdf5")
    assert data.params["dt"].tolist() == [0.5, 0.5, 2, 2] and data.spec.static == ("depth",)
    data.spec.require(hnwm.read("2.hdf5", params={"dt": "time"}).spec, ("training data", "test data"))


@pytest.mark.parametrize("memory", [0, 1e8])
def test_repeated_frames_are_counted(memory):
    u = np.random.default_rng(1).random((40, 6, 8))
    u[10:17, 3] = u[10:17, 2]
    np.save("a.npy", u)
    with pytest.warns(ReadWarning, match=r"frame 3 of trajectory 10 .*\(7 such in all"):
        hnwm.read("a.npy", axes="trajectory time x", memory=memory)


def test_zarr_channels_go_by_name():
    xr.Dataset({name: (("time", "x"), U[at]) for at, name in enumerate("vup")}).to_zarr("a.zarr", consolidated=False)
    assert np.array_equal(hnwm.read("a.zarr").states[0], U[[2, 1, 0]].swapaxes(0, 1))


@pytest.mark.parametrize(
    ("times", "months"),
    [
        (pd.date_range("2001-01-01", periods=6, freq="MS"), 1),
        (pd.date_range("2001-01-31", periods=6, freq="QE"), 3),
        (pd.date_range("2001-01-01", periods=6, freq="YS"), 12),
        (("time", np.arange(6) + 0.5, {"units": "months since 2001-01-01"}), 1),
        (xr.date_range("2001-01-01", periods=6, freq="MS", calendar="noleap"), 1),
    ],
)
def test_calendar_months(times, months):
    data = hnwm.read(save(field(times=times)))
    assert (data.dt, data.spec.time_unit) == (months, "months") and str(data.dates[0, 0]).startswith("2001-0")


def test_actions_and_spec_fields():
    table = pd.DataFrame({"run": [1, 2] * 3, "t": [0, 0, 1, 1, 2, 2], "a": V[:, 0], "push": [1, 2, 3, 4, None, None]})
    data = text(table.to_csv(index=False), actions="push", channels=["b"], log="b")
    assert data.actions.tolist() == [[[1], [3]], [[2], [4]]] and list(data.spec.controls) == ["push"]
    assert data.spec.log == ("b",)
    np.savez("a.npz", u=U, push=U[:, :5, :2])
    data = hnwm.read("a.npz", "u", "trajectory time x", actions="push", conserved="u")
    assert np.array_equal(data.actions, U[:, :5, :2]) and data.spec.conserved == ({"u": 1},)


@pytest.mark.parametrize("memory", [0, 1e8])
def test_a_folder_of_our_own_files(memory):
    made = [hnwm.simulate(hnwm.Pendulum(), 2, frames=4 + at, seed=at, path=f"{at}.h5") for at in (0, 1)]
    data = hnwm.read("*.h5", memory=memory)
    assert data.lengths.tolist() == [4, 4, 5, 5] and np.array_equal(data.states[3], made[1].states[1])
    assert np.array_equal(data.actions[:2, :3], made[0].actions) and data.spec == made[0].spec
    with pytest.raises(ValueError, match="leave out time="):
        hnwm.read("0.h5", time="t")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": 9}, "has no 9"),
        ({"axes": "channel time"}, "come last"),
        ({"dt": 1, "trajectory": "end"}, "whole runs"),
    ],
)
def test_no_argument_is_ignored_or_bent(options, cause):
    with pytest.raises(ValueError, match=cause):
        text("a,end\n1.5,0\n2.1,1\n3,0\n4.7,0\n1,1\n", **options)


def test_names_that_only_look_special():
    data = text("t,lifetime,done\n0,1.5,0.2\n1,2.5,1\n2,4,0\n")
    assert data.states.tolist() == [[[1.5, 0.2], [2.5, 1], [4, 0]]]
    np.savez("a.npz", u=U[0], t=np.arange(6).astype("datetime64[D]"))
    assert hnwm.read("a.npz", "u", "time x").dt == 86400


@pytest.mark.parametrize("memory", [0, 1e8])
def test_a_reversed_file_loses_the_same_end_point(memory):
    closed, x = np.concatenate([U, U[..., :1]], axis=2), np.arange(9) / 8
    np.savez("0.npz", u=closed[0], x=x)
    np.savez("1.npz", u=closed[1, :, ::-1], x=x[::-1])
    data = hnwm.read("*.npz", "u", "time x", periodic=True, endpoint="drop", memory=memory)
    assert np.array_equal(data.states[:][:, :, 0], U[:2]) and np.array_equal(data.to_xarray().x, x[:8])
    assert np.array_equal(data.states[1, 4, 0], U[1, 4])


def test_decimal_commas_between_commas():
    content = 't,a,b\n0,"1,250",1.250\n"0,5",2,"2.500,5"\n1,"3,5",7\n'
    assert text(content, decimal=",").states.tolist() == [[[1.25, 1250], [2, 2500.5], [3.5, 7]]]
    with pytest.raises(ValueError, match="line 3 .*'2.5'"):
        text("t;a\n0;1,5\n1;2.5\n", decimal=",")
