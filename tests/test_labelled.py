"""xarray and pandas go in and come out."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hnwm
from hnwm.rl.rollouts import Polynomial, rollout

RNG = np.random.default_rng(0)
DIMS = ("member", "time", "lat", "lon")


@pytest.fixture(scope="module")
def sea():
    heat = RNG.random((6, 5, 4, 8))
    heat[..., 0, :2] = np.nan
    variables = {"heat": (DIMS, heat, {"units": "K"}), "salt": (DIMS, RNG.random(heat.shape))}
    variables |= {"depth": (DIMS[2:], RNG.random((4, 8))), "wind": ("member", np.arange(6.0))}
    coords = {"member": list("abcdef"), "time": pd.date_range("2001-01-01", periods=5, freq="MS")}
    return xr.Dataset(variables, coords | {"lat": ("lat", [3.0, 2, 1, 0], {"units": "deg"}), "lon": np.arange(8.0)})


@pytest.fixture(scope="module")
def model(sea):
    return hnwm.fit(hnwm.Trajectories(sea), steps=3, progress=False).to("cpu")


def test_a_dataset_comes_back_as_it_was(sea):
    data = hnwm.Trajectories(sea)
    assert np.array_equal(data.states[:, :, 1], sea.salt.transpose(..., "lon", "lat"))
    xr.testing.assert_identical(data.to_xarray(), sea)
    part = data.part(np.array([4]), np.array([2]), np.array([3]))
    xr.testing.assert_identical(part.to_xarray(), sea.isel(member=[4], time=slice(2, 5)))
    one = sea[["salt"]].isel(member=0, drop=True).transpose("lon", "time", "lat")
    xr.testing.assert_identical(hnwm.Trajectories(one.salt).to_xarray(), one)


def test_a_frame_with_unequal_runs_and_actions():
    index = pd.MultiIndex.from_tuples([("a", 0.0), ("a", 0.5), ("a", 1.0), ("b", 4.0), ("b", 4.5)], names=["run", "t"])
    data = hnwm.Trajectories(pd.DataFrame({"x": [1, 2, 3, 4, 5], "push": [6, 7, 8, 9, 0]}, index), actions="push")
    dataset = data.to_xarray()
    np.testing.assert_array_equal(dataset.x, [[1, 2, 3], [4, 5, np.nan]])
    np.testing.assert_array_equal(dataset.push, [[6, 7, np.nan], [9, np.nan, np.nan]])
    again = hnwm.Trajectories(dataset, actions="push")
    assert again.lengths.tolist() == [3, 2] and again.dt == 0.5 and np.array_equal(again.actions, data.actions)


def test_frames_with_dates_or_cells(sea):
    days = pd.date_range("2001-01-01", periods=4, tz="Europe/Paris")
    data = hnwm.Trajectories(pd.DataFrame({"T": [1.0, 3, 2, 5]}, days))
    assert data.dt == 86400 and str(data.dates[0, 0]).startswith("2000-12-31T23")
    salt = sea.salt.isel(member=0, drop=True).sortby("lat")
    assert np.array_equal(hnwm.Trajectories(salt.to_dataframe()).states, hnwm.Trajectories(salt).states)


def test_a_model_finds_its_axes_by_name(sea, model):
    data, now = hnwm.Trajectories(sea), sea.isel(time=1)
    plain = model.advance(data.states[:, 1], 2, data.params)
    later = model.advance(now, 2)
    assert later.heat.dims == now.heat.dims and later.heat.units == "K" and later.time == sea.time[3]
    np.testing.assert_array_equal(later.heat.transpose(..., "lon", "lat"), plain[:, 0])
    xr.testing.assert_identical(later.depth, sea.depth.assign_coords(time=later.time))
    other = now[["wind", "salt", "depth", "heat"]].sortby("lat").transpose("lon", "member", "lat")
    xr.testing.assert_identical(model.advance(other, 2), later.sortby("lat").transpose("lon", "member", "lat"))
    xr.testing.assert_allclose(model.advance(now.sel(member="c"), 2), later.sel(member="c"), atol=1e-5)
    xr.testing.assert_allclose(model.advance(sea, 2).isel(time=1), later, atol=1e-5)
    backwards = {"wind": sea.wind[::-1]}
    xr.testing.assert_identical(model.advance(now.drop_vars("wind"), 2, backwards), later.drop_vars("wind"))


def test_a_state_that_does_not_fit_is_refused(sea, model):
    now = sea.isel(time=0)
    for state, cause in [
        (now.drop_vars("salt"), "must have the channels"),
        (now.assign(heat=now.heat.assign_attrs(units="degC")), "must be in K"),
        (now.assign_coords(lon=2 * now.lon), "2 wide"),
        (now.rename(lat="j"), "name those of the grid"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.advance(state, 1)


def test_a_solver_takes_tables_and_arrays():
    system, start = hnwm.Lorenz(), RNG.random((4, 3))
    names, plain = list(system.spec.channels), system.advance(start, 5)
    table = pd.DataFrame(start, pd.Index(list("abcd"), name="case"), names)[names[::-1]].assign(t=1.0, note="hi")
    later = system.advance(table, 5)
    assert list(later) == list(table) and later.index.identical(table.index) and np.array_equal(later[names], plain)
    assert (later.t == 1 + 5 * system.dt).all()
    pd.testing.assert_series_equal(system.advance(table.loc["b", names].astype(float), 5), later[names].loc["b"])
    pd.testing.assert_frame_equal(system.advance(pd.DataFrame(start), 5), pd.DataFrame(plain))
    timed = system.advance(pd.DataFrame(start, pd.Index(np.arange(4.0), name="time"), names), 5)
    assert np.allclose(timed.index, np.arange(4) + 5 * system.dt)
    array = xr.DataArray(start.T[::-1], {"channel": names[::-1]}, ("channel", "case"))
    xr.testing.assert_identical(system.advance(array, 5), array.copy(data=plain.T[::-1]))
    xr.testing.assert_identical(system.advance(xr.DataArray(start), 5), xr.DataArray(plain))


def test_errors_name_the_trajectory_as_the_user_numbered_it(tmp_path):
    states = np.lib.format.open_memmap(tmp_path / "u.npy", "w+", float, (9, 6, 2))
    states[7, 4, 1] = np.nan
    with pytest.raises(ValueError, match="frame 4 of trajectory 7"):
        hnwm.Trajectories(states)[5:].split(0.4)[1].to_xarray()


def test_a_prediction_does_not_import_xarray():
    script = """
import sys, numpy, hnwm
start, _ = hnwm.Balls().draw(numpy.random.default_rng(0))
hnwm.load("balls").to("cpu").advance(hnwm.Trajectories(start[None, None]).states[0], 4)
sys.exit("xarray" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_world_model_rolls_out_unequal_runs():
    runs = [start * 0.9 ** np.arange(length)[:, None] for start, length in [([1.0, 2], 5), ([3.0, -1], 3)]]
    path = rollout(Polynomial(hnwm.Trajectories(runs), 1), hnwm.Trajectories(runs))
    assert np.allclose(path[0], runs[0][1:]) and np.allclose(path[1, :2], runs[1][1:]) and np.isnan(path[1, 2:]).all()


def test_a_gate_answers_with_labels():
    system = hnwm.Balls()
    val = hnwm.simulate(system, 60, "val", frames=6)
    gate = hnwm.Gate(hnwm.load("balls"), system).calibrate(val, keep=0.5, horizons=[4])
    now, names = val.to_xarray().isel(time=1), list(system.spec.channels)
    plain, result = gate.run(val.states[:, 1], 4, val.params), gate.run(now, 4)
    assert repr(result) == repr(plain) and 0 < result.deferred.sum() < 60
    assert np.array_equal(result.state[names].to_dataarray().T, plain.state)
    xr.testing.assert_identical(gate.advance(now, 4), result.state)
    assert np.array_equal(result.plain.state, plain.state)
