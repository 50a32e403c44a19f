"""`propagate` against distributions whose mean and quantiles are known in closed form."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from scipy import stats

import hnwm


class Map:
    """A stepper that applies a function to the state, and counts its cases."""

    def __init__(self, function):
        self.function, self.cases = function, 0

    def advance(self, state, horizon, params=None):
        self.cases += len(state)
        return self.function(state, **{name: column[:, None] for name, column in (params or {}).items()})


def first(state):
    return state.reshape(len(state), -1)[:, 0]


def normal(seed, count=1000):
    return np.random.default_rng([seed, 7]).normal(size=(count, 1))


def scramble(state):
    return np.sin(1e6 * state)


MODELS = {
    "blurred": lambda x: 0.8 * np.exp(0.9 * x) + 0.05 * scramble(x),
    "useless": scramble,
    "partly NaN": lambda x: np.where(x > 1, np.nan, np.exp(x)),
    "wild": lambda x: np.where(scramble(x) > 0.99, 1e30 * x, np.exp(x)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_skewed_quantity_is_unbiased_and_covered(name):
    truth, solves, repeats = stats.lognorm(1), 40, 200
    answers = [
        hnwm.propagate(first, Map(MODELS[name]), Map(np.exp), normal(seed), 1, solves=solves, seed=seed)
        for seed in range(repeats)
    ]
    means, (low, high) = [one.mean for one in answers], np.transpose([one.interval for one in answers])
    assert abs(np.mean(means) - truth.mean()) < 3 * np.std(means) / np.sqrt(repeats)
    assert np.mean((low <= truth.mean()) & (truth.mean() <= high)) >= 0.92
    alone = 2 * stats.t.ppf(0.975, solves - 1) * truth.std() / np.sqrt(solves)
    assert np.mean(high - low) < (0.7 if name == "blurred" else 1.5) * alone
    low, high = np.transpose([one.quantile_interval(0.8) for one in answers])
    assert np.mean((low <= truth.ppf(0.8)) & (truth.ppf(0.8) <= high)) >= 0.92


def test_an_event_that_no_solve_saw_is_still_possible():
    answer = hnwm.propagate(lambda x: first(x) > 2.9, Map(np.zeros_like), Map(np.copy), normal(0), 1, solves=50)
    assert not answer.truth.any() and answer.interval[1] > stats.norm.sf(2.9)
    assert answer.quantile_interval(0.99)[1] == np.inf


def test_a_constant_and_a_model_that_is_never_finite():
    answer = hnwm.propagate(first, Map(lambda x: x * np.nan), Map(lambda x: 0 * x + 7), normal(0), 1, solves=20)
    assert answer.interval == (7, 7) and answer.quantile(0.3) == 7 and "no finite value for 1,000" in repr(answer)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    question = Map(MODELS["blurred"]), Map(np.exp), normal(0), 1
    plain, scaled = hnwm.propagate(first, *question), hnwm.propagate(lambda x: unit * first(x), *question)
    assert np.allclose(np.divide(scaled.interval, unit), plain.interval)
    assert np.isclose(scaled.quantile(0.9) / unit, plain.quantile(0.9))


def test_a_precision_is_reached_and_no_input_is_solved_twice():
    covered = []
    for seed in range(60):
        solver = Map(np.copy)
        model = Map(lambda x: x + 0.5 * scramble(x))
        answer = hnwm.propagate(first, model, solver, normal(seed, 3000), 1, precision=0.08, seed=seed)
        assert np.ptp(answer.interval) <= 0.16 and solver.cases == len(answer.solved) < 300
        covered.append(answer.interval[0] <= 0 <= answer.interval[1])
    assert np.mean(covered) >= 0.9


def test_a_precision_out_of_reach_wastes_no_solves():
    with pytest.warns(UserWarning, match="pass at least .* inputs"):
        assert len(hnwm.propagate(first, Map(scramble), Map(np.copy), normal(0), 1, precision=0.001).solved) == 40
    with pytest.warns(UserWarning, match="allow more solves"):
        answer = hnwm.propagate(first, Map(scramble), Map(np.copy), normal(0), 1, precision=0.1, solves=60)
    assert len(answer.solved) == 60


def test_a_file_and_an_executor_change_nothing(tmp_path):
    states = np.random.default_rng(0).normal(size=(300, 2, 5))
    question = first, Map(np.tanh), Map(np.exp)
    plain = hnwm.propagate(*question, states, 1, solves=30)
    with h5py.File(tmp_path / "states.h5", "w") as file, ThreadPoolExecutor(2) as executor:
        other = hnwm.propagate(*question, file.create_dataset("x", data=states), 1, solves=30, executor=executor)
    assert other.interval == plain.interval and np.array_equal(plain.truth, np.exp(states[plain.solved, 0, 0]))


def test_one_state_with_many_parameters_takes_little_memory():
    state, rate = np.ones((1, 1, 256, 256), np.float32), np.random.default_rng(0).random(3000)
    stepper = Map(lambda x, rate: np.multiply(x, rate[..., None, None].astype("f"), out=x))
    tracemalloc.start()
    answer = hnwm.propagate(first, stepper, stepper, state, 1, {"rate": rate}, solves=100)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 3000 * state.nbytes / 10 and abs(answer.mean - rate.mean()) < 1e-3 and (state == 1).all()


def test_a_coarser_solver_can_be_the_model():
    solver, f = hnwm.Oregonator(32, length=12), np.random.default_rng(0).uniform(0.5, 2, 400)
    state = hnwm.simulate(solver, 1, frames=2).states[:, 0]
    answer = hnwm.propagate(first, hnwm.Oregonator(16, length=12, dt=0.1), solver, state, 8, {"f": f}, solves=40)
    exact = first(solver.advance(state.repeat(400, axis=0), 8, {"f": f}))
    assert answer.interval[0] < exact.mean() < answer.interval[1]
    assert np.array_equal(answer.truth, exact[answer.solved])


def test_a_failed_solve_is_an_error_that_keeps_the_others():
    states = normal(0)
    with pytest.raises(hnwm.FailedSolves) as caught:
        hnwm.propagate(first, Map(np.copy), Map(lambda x: np.where(x > 1, np.nan, x)), states, 1)
    error = pickle.loads(pickle.dumps(caught.value))
    assert all(states[row, 0] > 1 for row in error.errors)
    assert error.values and all(states[row, 0] == value for row, value in error.values.items())


@pytest.mark.parametrize(
    "change, message",
    [
        ({"solves": 3}, "solves must be"),
        ({"precision": -1}, "precision must be"),
        ({"quantity": lambda x: x}, "one number for each"),
        ({"model": Map}, "model must be"),
        ({"params": {"a": np.ones(7)}}, "shape"),
        ({"state": np.vstack([normal(0), [np.nan]])}, "NaN"),
        ({"state": np.ones((0, 1))}, "at least 10"),
    ],
)
def test_bad_input_is_refused_before_any_solve(change, message):
    solver = Map(np.copy)
    question = {"quantity": first, "model": Map(np.copy), "solver": solver, "state": normal(0), "horizon": 1}
    with pytest.raises(ValueError, match=message):
        hnwm.propagate(**question | change)
    assert not solver.cases
