"""`read` on files that name their own axes, written here to the published layouts."""

import pickle

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import hnwm
from hnwm.data.readers.read import ReadWarning

pytestmark = pytest.mark.filterwarnings("error::hnwm.data.readers.read.ReadWarning")


def noise(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def write_well(path, reynolds):
    with h5py.File(path, "w") as file:
        file.attrs.update({"simulation_parameters": ["Re"], "Re": reynolds, "n_trajectories": 2})
        file.update(
            {"dimensions/time": np.arange(5) / 2, "dimensions/x": np.arange(6) / 8, "dimensions/y": np.arange(4) / 8}
        )
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        for dim, kind in [("x", "WALL"), ("y", "Periodic")]:
            file.create_group(f"boundary_conditions/{dim}").attrs.update({"bc_type": kind, "associated_dims": dim})
        for name, values, sample, time in [
            ("scalars/angle", np.array([0.1, 0.2]), True, False),
            ("t0_fields/depth", noise(6, 1), False, False),
            ("t0_fields/density", noise(2, 5, 6, 4), True, True),
            ("t1_fields/velocity", noise(2, 5, 6, 4, 2), True, True),
            ("t2_fields/stress", noise(2, 5, 6, 4, 2, 2), True, True),
        ]:
            file[name] = values
            file[name].attrs.update({"sample_varying": sample, "time_varying": time})
        for group in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
            file[group].attrs["field_names"] = list(file[group])


@pytest.mark.parametrize("memory", [0, 1e8])
def test_a_split_of_the_well(tmp_path, memory):
    write_well(tmp_path / "Re_100.hdf5", 100)
    write_well(tmp_path / "Re_20.hdf5", 20)
    data = hnwm.read(tmp_path, memory=memory)
    stress = ("stress_xx", "stress_xy", "stress_yx", "stress_yy")
    assert data.spec.channels == ("density", "velocity_x", "velocity_y", *stress, "depth")
    assert (data.dt, data.spec.spacing, data.spec.periodic) == (0.5, 0.125, (False, True))
    assert data.params["Re"].tolist() == [20, 20, 100, 100] and data.params["angle"].tolist() == [0.1, 0.2] * 2
    frame = data.states[3, 2]
    assert np.array_equal(frame[2], noise(2, 5, 6, 4, 2)[1, 2, ..., 1]) and (frame[7] == noise(6, 1)).all()
    assert np.array_equal(frame[4], noise(2, 5, 6, 4, 2, 2)[1, 2, ..., 0, 1])
    assert hnwm.read(tmp_path, key="density").spec.channels == ("density",)


def write(path, arrays, **attrs):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attrs)
    return path


def test_pdebench_in_one_dimension(tmp_path):
    arrays = {"tensor": noise(3, 5, 8), "x-coordinate": np.arange(8) / 8, "t-coordinate": np.arange(6) / 100}
    with pytest.warns(ReadWarning, match="periodic"):
        data = hnwm.read(write(tmp_path / "a.hdf5", arrays, Nu=0.01))
    assert np.array_equal(data.states[:, :, 0], arrays["tensor"]) and data.dt == 0.01 and data.params["Nu"][2] == 0.01


def test_pdebench_compressible(tmp_path):
    fields = {name: noise(2, 3, 4, 5) + at for at, name in enumerate(["density", "pressure", "Vx", "Vy"])}
    grid = {"x-coordinate": np.arange(4), "y-coordinate": np.arange(5), "t-coordinate": np.arange(4) / 20}
    data = hnwm.read(write(tmp_path / "a.hdf5", fields | grid, eta=0.1, zeta=0.2, M=1.0), periodic=True)
    assert np.array_equal(data.states, np.stack(list(fields.values()), 2)) and set(data.params) == {"eta", "zeta", "M"}


@pytest.mark.parametrize("channels", [1, 2])
def test_pdebench_groups(tmp_path, channels):
    stored = noise(3, 4, 6, 5, channels)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for at, sample in enumerate(stored):
            x, y = (5, 6) if channels == 2 else (6, 5)
            group = file.create_group(f"{at:04}")
            group.update({"data": sample, "grid/x": np.arange(x), "grid/y": np.arange(y), "grid/t": np.arange(4) / 2})
            group.attrs["config"] = f"name: run\nsim:\n  Du: 1e-3\n  seed: {at}\n  xdim: 5\n"
    data = hnwm.read(tmp_path / "a.h5", periodic=False)
    assert np.array_equal(data.states, stored.transpose((0, 1, 4, 3, 2) if channels == 2 else (0, 1, 4, 2, 3)))
    assert list(data.params) == ["Du"] and data.params["Du"][1] == 0.001 and data.dt == 0.5


def test_pdebench_incompressible(tmp_path):
    arrays = {"velocity": noise(2, 3, 4, 5, 2), "particles": noise(2, 3, 4, 5, 1), "force": noise(2, 4, 5, 2)}
    path = write(tmp_path / "a.h5", arrays | {"t": np.tile(np.arange(3) / 4, (2, 1))}, config="NU: 0.01\nseed: 4")
    data = hnwm.read(path, periodic=False)
    assert data.states.shape == (2, 3, 5, 4, 5) and data.dt == 0.25 and list(data.params) == ["NU"]
    assert np.array_equal(data.states[:, 2, 4], arrays["force"][..., 1])


def test_pdebench_darcy(tmp_path):
    arrays = {"tensor": noise(3, 1, 4, 4), "nu": noise(3, 4, 4), "x-coordinate": noise(4), "y-coordinate": noise(4)}
    with pytest.raises(ValueError, match="Darcy.*steady"):
        hnwm.read(write(tmp_path / "a.hdf5", arrays, beta=1.0))


@pytest.mark.parametrize("memory", [0, 1e8])
def test_own_archive(tmp_path, memory):
    made = hnwm.simulate(hnwm.Balls(), 3, path=tmp_path / "balls.h5")
    data = hnwm.read(tmp_path / "balls.h5", memory=memory)
    assert data.spec == made.spec and np.array_equal(data.states[:], made.states[:])
    assert np.array_equal(data.params["gravity"], made.params["gravity"])


def ocean(calendar="standard"):
    variables = {
        "heat": (("member", "time", "level", "lat", "lon"), noise(2, 4, 1, 3, 5), {"grid_mapping": "crs"}),
        "depth": (("lat", "lon"), noise(3, 5)),
        "wind": ("member", [3.0, 4.0]),
        "lat_bounds": (("lat", "side"), noise(3, 2)),
        "crs": ((), 0),
    }
    times = xr.date_range("2001-02-27", periods=4, freq="D", calendar=calendar)
    return xr.Dataset(variables, {"time": times, "lat": ("lat", [0.0, 1, 2], {"bounds": "lat_bounds"})})


SAVERS = {
    "a.nc": lambda data, path, **options: data.to_netcdf(path, **options),
    "classic.nc": lambda data, path, **options: data.to_netcdf(path, format="NETCDF3_64BIT", **options),
    "a.zarr": lambda data, path, **options: data.to_zarr(path, consolidated=False, **options),
    "two.zarr": lambda data, path, **options: data.to_zarr(path, zarr_format=2, **options),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_xarray(tmp_path, name, calendar):
    packing = {"heat": {"dtype": "int16", "scale_factor": 1e-4, "add_offset": 0.5, "_FillValue": -32768}}
    SAVERS[name](ocean(calendar), tmp_path / name, encoding=packing)
    data = pickle.loads(pickle.dumps(hnwm.read(tmp_path / name, memory=0)))
    assert data.spec.channels == ("heat", "depth") and data.dt == 86400
    assert {key: value.tolist() for key, value in data.params.items()} == {"wind": [3, 4]}
    assert np.allclose(
        data.states[:],
        np.stack(np.broadcast_arrays(noise(2, 4, 1, 3, 5)[:, :, 0], noise(3, 5)), 2).swapaxes(3, 4),
        atol=1e-4,
    )


@pytest.mark.parametrize("name", SAVERS)
def test_xarray_fill_values_and_unknown_dimensions(tmp_path, name):
    dataset = ocean().rename(member="m")
    dataset["heat"][1, 2, 0, 0, 0] = np.nan
    SAVERS[name](dataset, path := tmp_path / name, encoding={"heat": {"_FillValue": -5.0}})
    with pytest.raises(ValueError, match=r"m \(2\), time \(4\)"):
        hnwm.read(path)
    with pytest.raises(ValueError, match="frame 2 of trajectory 1.*NaN"):
        hnwm.read(path, axes="trajectory time y x")
    assert hnwm.read(path, trajectory="m", fill=7, params={"u": "wind"}).states[1, 2, 0, 0, 0] == 7


@pytest.mark.parametrize("name", ["a.nc", "classic.nc"])
def test_cut_off_netcdf(tmp_path, name):
    SAVERS[name](ocean(), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="cut off"):
        hnwm.read(path)


def test_xarray_reports_what_it_leaves_out(tmp_path):
    ocean().assign(mean=("time", noise(4)), spectrum=("k", noise(7))).to_netcdf(tmp_path / "a.nc")
    with pytest.warns(ReadWarning) as caught:
        hnwm.read(tmp_path / "a.nc")
    assert all(name in " ".join(str(one.message) for one in caught) for name in ("mean", "spectrum"))


def test_zarr_without_names(tmp_path):
    zarr.save(tmp_path / "a.zarr", noise(4, 6))
    assert np.array_equal(hnwm.read(tmp_path / "a.zarr", axes="x time", memory=0).states[0, :, 0], noise(4, 6).T)
