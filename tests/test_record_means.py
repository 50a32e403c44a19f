"A record's mean and seasonal mean, as rivals to a model."

import numpy as np
import pytest

import hnwm
from hnwm.data.climate import Climate
from hnwm.evaluation import evaluate, write_report

DAYS = np.arange("2001", "2007", dtype="datetime64[D]")


def errors(table):
    return table.query("metric == 'rmse'").set_index("method")["value"]


def test_a_sea_with_land_and_depth(tmp_path):
    season = 10 + 4 * np.sin(2 * np.pi * np.arange(len(DAYS)) / 365.25)
    states = np.full((1, len(DAYS), 2, 6, 6), 50.0)
    states[0, :, 1] = season[:, None, None] + np.random.default_rng(0).normal(size=(len(DAYS), 6, 6))
    states[..., :2, :] = np.nan
    train, test = hnwm.Trajectories(states, dates=DAYS, channels=("depth", "heat"), static="depth").split(1 / 3)
    hnwm.fit(train, steps=1, validations=1, horizons=[1, 2]).save(tmp_path / "model")
    model = hnwm.load(tmp_path / "model")
    table = evaluate(model, test, [2])
    found = errors(table)
    assert found["seasonal mean"] == pytest.approx(1, abs=0.04)  # the noise
    assert found["no change"] == pytest.approx(np.sqrt(2), abs=0.06)
    assert found["mean"] == pytest.approx(np.sqrt(1 + (season - 10) ** 2).mean(), rel=0.1)
    assert table["value"].notna().all() and "seasonal mean" in write_report(model, test, table, tmp_path)


def test_the_scored_frames_are_not_in_the_mean():
    states = np.r_[np.resize([1.0, 3.0], 80), np.full(20, 7.0)][None, :, None]
    train, test = hnwm.Trajectories(states).split(0.2)
    found = errors(evaluate(hnwm.fit(train, steps=1, validations=1), test, [3]))
    assert found["mean"] == pytest.approx(5) and "seasonal mean" not in found


def test_many_runs_are_not_a_record():
    assert Climate.of(hnwm.simulate(hnwm.Lorenz(), 5, frames=4)) is None


@pytest.mark.parametrize(
    ("dates", "harmonics"),
    [
        (DAYS, (3, 0)),
        (DAYS[:200], (0, 0)),
        (np.arange("1950", "1980", dtype="datetime64[M]"), (3, 0)),
        (np.arange("1900", "2000", dtype="datetime64[Y]"), (0, 0)),
        (np.arange("2001-01-01", "2001-01-20", dtype="datetime64[h]"), (0, 3)),
        (np.arange("2001", "2003", 6, dtype="datetime64[h]").astype("datetime64[ns]"), (3, 2)),
    ],
)
def test_which_cycles_a_record_shows(dates, harmonics):
    hours = (dates.astype("datetime64[h]") - np.datetime64("2001", "h")).astype(float)
    cycles = np.cos(2 * np.pi * hours / 8765.82 + 1) * bool(harmonics[0])
    cycles += np.sin(2 * np.pi * hours / 24) * bool(harmonics[1])
    climate = Climate.of(hnwm.Trajectories((300 + cycles)[None, :, None], dates=dates))
    forecasts = climate.forecasts(len(dates), dates)
    assert climate.harmonics == harmonics
    np.testing.assert_allclose(forecasts["seasonal mean" if any(harmonics) else "mean"][:, 0], 300 + cycles, atol=0.03)


def test_a_calendar_of_360_days():
    cftime = pytest.importorskip("cftime")
    dates = cftime.num2date(np.arange(1440), "days since 0001-01-01", "360_day")
    season = np.sin(2 * np.pi * np.arange(1440) / 360)
    train, test = hnwm.Trajectories(season[None, :, None], dates=dates).split(0.25)
    np.testing.assert_allclose(
        Climate.of(train).forecasts(360, test.dates[0])["seasonal mean"], test.states[0], atol=1e-9
    )
