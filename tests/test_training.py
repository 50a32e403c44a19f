import numpy as np
import pytest
import torch

import hnwm
from hnwm.data.fingerprints import training_fingerprints
from hnwm.metrics import rmse


def diffusing(shape, count=12, frames=12, periodic=True):
    """Smooth random fields under the exact heat equation, with a rate for each trajectory."""
    rng, axes = np.random.default_rng(0), tuple(range(-len(shape), 0))
    k2 = sum(k**2 for k in np.meshgrid(*[np.fft.fftfreq(n) * 2 * np.pi for n in shape], indexing="ij"))
    nu, start = rng.uniform(0.1, 0.3, count), np.fft.fftn(rng.normal(size=(count, 1, 1, *shape)), axes=axes)
    decay = np.exp(-np.multiply.outer(np.multiply.outer(nu, 2 + np.arange(frames))[..., None], k2))
    return hnwm.Trajectories(np.fft.ifftn(start * decay, axes=axes).real, 0.1, {"nu": nu}, periodic=periodic)


def skill(model):
    (row,) = [row for row in model.history if row.get("kept")]
    return row["rmse"] / row["no_change"]


@pytest.mark.parametrize(("shape", "periodic"), [((19,), True), ((7, 10), (True, False)), ((4, 5, 3), False)])
def test_fit_learns_any_grid(shape, periodic):
    assert skill(hnwm.fit(diffusing(shape, 40, periodic=periodic), steps=60, batch=8)) < 0.6


def test_channels_of_any_scale_offset_or_constancy():
    heat = diffusing((16,), 60)
    u = heat.states
    data = hnwm.Trajectories(
        np.concatenate([1e9 * u, 1e-9 * u, 1e9 + u, 0 * u + 3.3], axis=2), params=heat.params, periodic=True
    )
    cases = data.cases(8)
    later = hnwm.fit(data, steps=100, batch=16).advance(cases.state, 8, cases.params)
    for channel in ([0], [1], [2]):
        truth = cases.truth[:, channel]
        assert rmse(later[:, channel], truth).mean() < 0.4 * rmse(cases.state[:, channel], truth).mean()
    assert (later[:, 3] == 3.3).all()


def test_one_trajectory_and_unequal_lengths():
    def circle(frames, phase):
        angle = phase + 0.2 * np.arange(frames)
        return np.stack([np.cos(angle), np.sin(angle)], axis=1)

    for states in circle(200, 0)[None], [circle(frames, frames) for frames in (1, 2, 9, 30, 31, 50, 17, 40, 44)]:
        assert skill(hnwm.fit(hnwm.Trajectories(states), steps=150, batch=64)) < 0.3


def test_a_step_budget_repeats_exactly_and_leaves_global_state_alone():
    data, before = diffusing((8,)), torch.get_rng_state()
    first, second, other = (hnwm.fit(data, steps=4, seed=seed).network.state_dict() for seed in (1, 1, 2))
    assert all(torch.equal(first[name], second[name]) for name in first) and torch.equal(before, torch.get_rng_state())
    assert not torch.equal(first["heads.hidden.weight"], other["heads.hidden.weight"])


def test_a_budget_in_minutes_gives_a_validated_model():
    assert np.isfinite(skill(hnwm.fit(diffusing((8,)), minutes=0.002)))


def test_self_consistency_alone_learns_nothing():
    data = diffusing((8,), 40)
    assert skill(hnwm.fit(data, steps=60, batch=8, consistency=1.0, keep_best=False)) > 0.9
    assert skill(hnwm.fit(data, steps=60, batch=8, chained=0.3)) < 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"minutes": 1, "steps": 1}, "not both"),
        ({"minutes": -1}, "positive"),
        ({"epochs": 3}, "unknown settings"),
        ({"horizons": [99]}, "horizons must lie"),
        ({"steps": 1, "device": "tpu"}, "device"),
        ({"batch": 10**11}, "memory"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        hnwm.fit(diffusing((8,)), **settings)


def test_bad_data():
    data = diffusing((8,))
    data.states[:, 5] = np.nan
    with pytest.raises(ValueError, match="frame 5 of trajectory"):
        hnwm.fit(data, steps=5)
    with pytest.raises(ValueError, match="never change"):
        hnwm.fit(hnwm.Trajectories(np.ones((9, 9, 2))), steps=5)


@pytest.mark.parametrize("size", [2.0**-100, 2.0**100])  # about 1e-30 and 1e30
@pytest.mark.parametrize("grid", [False, True])
def test_float32_data_of_any_size_gives_the_same_results(size, grid):
    heat = diffusing((8,), 30)
    states = (heat.states if grid else heat.states[:, :, 0]).astype(np.float32)

    def results(size):
        data = hnwm.Trajectories(states * np.float32(size), params=heat.params)
        model, cases = hnwm.fit(data, steps=10, batch=8, validations=2), data.cases(8)
        found = [model.history[-1]["rmse"]]
        for score in ("default", "doubled", "paper"):
            found += vars(hnwm.probe(model, cases.state, 8, cases.params, score)).values()
        return [np.asarray(values, float) / size for values in found if values is not None]

    for scaled, usual in zip(results(size), results(1), strict=True):
        assert np.abs(scaled - usual).max() < 0.01 * np.abs(usual).max()


def test_a_model_keeps_the_fingerprints_of_all_its_training_data(tmp_path):
    data = diffusing((8,))
    model = hnwm.fit(data, steps=2, checkpoint=tmp_path / "run")
    model.save(tmp_path / "model")
    for again in model.to("cpu"), model.resized((16,)), hnwm.load(tmp_path / "run"), hnwm.load(tmp_path / "model"):
        assert np.array_equal(again.fingerprints, training_fingerprints(data)) and len(again.fingerprints) == 12 * 12


def test_a_parameter_gets_a_log_scale_only_if_it_was_drawn_on_one(tmp_path):
    rng, heat = np.random.default_rng(0), diffusing((8,), 60)
    params = {"even": rng.uniform(0, 1, 60), "decades": 10 ** rng.uniform(-3, 0, 60), "signed": rng.normal(size=60)}
    hnwm.fit(hnwm.Trajectories(heat.states, params=params), steps=1).save(tmp_path / "model")
    assert hnwm.load(tmp_path / "model").logarithmic == ("decades",)


def test_plot_draws_the_history():
    model = hnwm.fit(diffusing((8,)), steps=4, validations=4)
    drawn = {line.get_label(): list(line.get_ydata()) for panel in model.plot().axes for line in panel.lines}
    assert drawn["surrogate"] == [row["rmse"] for row in model.history] and len(drawn["training"]) == 4


def test_a_gradient_that_is_not_finite_leaves_16_bit_training_as_it_was():
    from hnwm.training.recipe import Optimisers

    layer = torch.nn.Linear(16, 16)
    before, optimisers = layer.weight.clone(), Optimisers(layer, [layer.weight], hnwm.Recipe(bfloat16=True))
    optimisers(layer(torch.full((1, 16), torch.nan)).sum(), step=0, used=0.5)
    assert torch.equal(layer.weight, before)
    optimisers(layer(torch.ones(1, 16)).sum(), step=1, used=0.5)
    assert layer.weight.isfinite().all() and not torch.equal(layer.weight, before)
