"""Learning from deferrals widens what a gate accepts, and nothing else."""

import pytest
from physics import Heat, RoughHeat

import hnwm
from hnwm.cli import main
from hnwm.metrics import rmse

BALLS = hnwm.Balls()
QUICK = {"steps": 120, "progress": False}


def ask(gate, split, count, seed):
    cases = hnwm.simulate(BALLS, count, split, seed, progress=False).cases(64)
    result = gate.run(cases.state, 64, cases.params)
    return result, rmse(result.state, cases.truth)[~result.deferred]


@pytest.fixture(scope="module")
def data():
    return hnwm.simulate(BALLS, 1500, "train"), hnwm.simulate(BALLS, 500, "val")


@pytest.fixture(scope="module")
def gate(data):
    return hnwm.Gate(hnwm.load("balls"), BALLS, reopen=False).calibrate(data[1], tolerance=0.1, horizons=[16, 64])


@pytest.fixture(scope="module")
def served(gate):
    return ask(gate, "ood_near", 6000, 0)[0]


@pytest.fixture(scope="module")
def learned(gate, served, data):
    return hnwm.learn(gate, served, *data, steps=300, progress=False)


@pytest.mark.parametrize("split", ["ood_near", "test"])
def test_the_promise_holds_on_the_stream_and_on_the_old_cases(served, learned, split):
    result, error = ask(learned, split, 3000, 1)
    assert served.deferred.mean() > 0.95 and len(error) > 900
    assert (error > 0.1).mean() <= 0.05 and (error <= result.bound[~result.deferred]).mean() >= 0.85
    assert learned.calibration.open_horizons == [16, 64]


def test_what_neither_set_showed_is_still_deferred(learned):
    assert ask(learned, "ood_far", 500, 1)[0].deferred.all()
    usual, fresh = learned.calibration.limits[64].distances[1], hnwm.simulate(BALLS, 500, "test", 2).cases(64)
    measures = learned.survey(learned.rule).examiner.inspect(fresh.state, fresh.params)[0]
    assert usual < 2 * learned.calibration.recogniser(measures)[0][:, 0].max()


def test_learning_again_keeps_the_same_rate_even_through_a_file(gate, learned, data, tmp_path):
    learned.save(tmp_path / "gate")
    loaded = hnwm.load_gate(tmp_path / "gate", BALLS)
    again = hnwm.learn(loaded, ask(loaded, "ood_near", 3000, 3)[0], data[0], steps=40, progress=False)
    rates = [one.model.recipe["learning_rate"] for one in (gate, learned, again)]
    assert rates[1] == rates[2] == rates[0] / 8


def test_the_labels_count_as_training_data(learned, served, data):
    with pytest.raises(ValueError, match="trained on"):
        hnwm.Gate(learned.model, BALLS).calibrate(served.start, tolerance=0.1, params=served.params)


def test_repeated_questions_count_once(gate, data):
    few = ask(gate, "ood_near", 100, 4)[0]
    with pytest.raises(ValueError, match="at least 138 new ones"):
        hnwm.learn(gate, [few] * 50, data[0], **QUICK)


def test_a_guide_goes_through_the_command_line_a_gate_file_and_learning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, solver = ["--guide", "physics:RoughHeat"], ["--solver", "physics:Heat"]
    train, _ = (hnwm.simulate(Heat(), 60, split, path=f"{split}.h5") for split in ("train", "val"))
    assert main(["fit", "train.h5", "--steps", "30", "--horizon", "4", "--out", "model", *guide]) == 0
    assert main(["calibrate", "model", "val.h5", "--keep", "0.5", "--horizons", "4", "--out", "gate", *solver]) == 2
    assert (
        main(["calibrate", "model", "val.h5", "--keep", "0.5", "--horizons", "4", "--out", "gate", *solver, *guide])
        == 0
    )
    assert main(["predict", "gate", "val.h5", "--horizon", "4", "--out", "later.npz", *solver, *guide]) == 0

    gate, cases = hnwm.load_gate("gate", Heat(), guide=RoughHeat()), hnwm.simulate(Heat(), 200, "test").cases(4)
    learned = hnwm.learn(gate, gate.run(cases.state, 4, cases.params), train, steps=20, progress=False)
    errors = [
        rmse(one.advance(cases.state, 4, cases.params), cases.truth).mean() for one in (learned.model, RoughHeat())
    ]
    assert errors[0] < errors[1] and 0.3 < learned.run(cases.state, 4, cases.params).deferred.mean() < 0.7
