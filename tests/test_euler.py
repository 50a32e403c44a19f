"""The Euler solver against the exact Riemann solution, a plain NumPy scheme, and the laws that it must keep."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnwm import check_system, simulate
from hnwm.plots import five_panels
from hnwm.systems.base import SPLITS
from hnwm.systems.coarse import Coarse
from hnwm.systems.euler import QUADRANTS, Euler, blast, octants, quadrants, shock_tube
from hnwm.systems.euler_scheme import march
from hnwm.systems.riemann import conserved, exact_riemann, primitive, star_state

quick = settings(derandomize=True, deadline=None, max_examples=25)
seeds = st.integers(0, 2**32 - 1)
gases = st.tuples(st.floats(0.2, 3), st.floats(-0.8, 0.8), st.floats(0.2, 3))


def rough(seed, shape, noise):
    "A possible state with independent noise in every cell."
    density, *velocity, pressure = noise * np.random.default_rng(seed).normal(size=(len(shape) + 2, *shape))
    return conserved([np.exp(density), *velocity, np.exp(pressure)]).astype(np.float32)


def flux(gas):
    return gas[1] * conserved(gas) + np.array([0 * gas[0], gas[-1], *0 * gas[2:-1], gas[-1] * gas[1]])


def textbook_sweep(state, ratio, order):
    "MUSCL-Hancock with HLL along the first space axis, in float64 and without shortcuts."
    gas = np.pad(primitive(state), [(0, 0), (2, 2), (0, 0)], "edge")
    back, ahead, gas = np.diff(gas, axis=1)[:, :-1], np.diff(gas, axis=1)[:, 1:], gas[:, 1:-1]
    slope = (order - 1) * np.where(back * ahead > 0, np.where(abs(back) < abs(ahead), back, ahead), 0)
    (r, u, *_, p), (dr, du, *across, dp) = gas, slope
    gas = gas - ratio / 2 * np.array([u * dr + r * du, u * du + dp / r, *(u * across), u * dp + 1.4 * p * du])
    left, right = (gas + slope / 2)[:, :-1], (gas - slope / 2)[:, 1:]
    waves = [side[1] + sign * np.sqrt(1.4 * side[-1] / side[0]) for side in (left, right) for sign in (-1, 1)]
    slow, fast = np.min(waves, axis=0), np.max(waves, axis=0)
    fan = (fast * flux(left) - slow * flux(right) + slow * fast * (conserved(right) - conserved(left))) / (fast - slow)
    return state - ratio * np.diff(np.where(slow > 0, flux(left), np.where(fast < 0, flux(right), fan)), axis=1)


@pytest.mark.parametrize(
    ("left", "right", "star"),
    [  # Toro, Riemann Solvers and Numerical Methods for Fluid Dynamics, chapter 4
        ((1, 0, 1), (0.125, 0, 0.1), (0.30313, 0.92745)),
        ((1, -2, 0.4), (1, 2, 0.4), (0.00189, 0)),
        ((1, 0, 1000), (1, 0, 0.01), (460.894, 19.5975)),
        ((1, 0, 0.01), (1, 0, 100), (46.0950, -6.19633)),
    ],
)
def test_star_states_match_the_published_ones(left, right, star):
    assert star_state(left, right) == pytest.approx(star, rel=1e-5, abs=1e-5)


@quick
@given(gases, gases)
def test_the_exact_solution_conserves(left, right):
    x = (np.arange(50_000) + 0.5) / 50_000 - 0.5
    expected = (conserved(left) + conserved(right)) / 2 + 0.05 * (flux(np.array(left)) - flux(np.array(right)))
    assert conserved(exact_riemann(left, right, x, 0.05)).mean(axis=1) == pytest.approx(expected, abs=3e-4)


@quick
@given(gases, gases, st.integers(0, 1))
def test_shock_tubes_match_the_exact_solution(left, right, axis):
    solved = primitive(Euler(160).advance(shock_tube(160, left, right, axis)[None], 30)[0])
    exact = exact_riemann(left, right, (np.arange(160) + 0.5) / 160 - 0.5, 0.06)
    assert np.abs(solved.take(0, axis=2 - axis)[[0, 1 + axis, 3]] - exact).mean() < 0.03
    assert not solved[2 - axis].any()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (21, 13), (6, 128), (5, 129), (4, 261)])
@pytest.mark.parametrize("calm", [0, 9])
def test_kernels_match_a_textbook_scheme(shape, order, calm):
    "`calm` identical rows at each end make the window of computed rows grow as the waves spread."
    state = np.pad(rough(0, shape, 0.2), [(0, 0), (calm, calm), (0, 0)], "edge")
    expected = state.astype(np.float64)
    for _ in range(6):
        for _ in "xy":
            expected = textbook_sweep(expected, 0.2, order)[[0, 2, 1, 3]].swapaxes(1, 2)
    assert march(state, 6, 0.2, 0.9, order, 1.4) == 6
    np.testing.assert_allclose(state, expected, atol=4e-6)


@pytest.mark.parametrize(("order", "rate"), [(1, 1), (2, 2)])
def test_order_of_convergence(order, rate):
    def front(size, time):
        x = (np.arange(size) + 0.5) / size - 0.45 - time
        density = 2 + np.outer(np.tanh(x / 0.08), np.tanh(x / 0.08))
        return conserved(np.broadcast_arrays(density, 1, 1, 1))[None]

    coarse, fine = (
        np.abs(Euler(size, order, dt=0.05).advance(front(size, 0), 1) - front(size, 0.05)).mean() for size in (96, 192)
    )
    assert np.log2(coarse / fine) == pytest.approx(rate, abs=0.25)


def test_a_blast_conserves_and_follows_sedov():
    start = blast(energy=1.5, density=1.2)
    end = Euler().advance(start[None], 64)[0]
    assert end.mean(axis=(1, 2), dtype=np.float64) == pytest.approx([1.2, 0, 0, 1.5 + 2.5e-5], abs=2e-6)
    shock = (np.diff(end[0, 64:, 64]).argmin() + 1) / 128
    assert shock == pytest.approx(1.004 * (1.5 * 0.128**2 / 1.2) ** 0.25, abs=2 / 128)


@quick
@given(seeds, st.sampled_from(SPLITS), st.integers(1, 40), st.integers(1, 20), st.integers(1, 20), st.integers(1, 2))
def test_horizons_add_up_bit_for_bit(seed, split, size, first, second, order):
    euler = Euler(size, order, dt=0.01)
    start = euler.start(np.random.default_rng(seed), split)[None]
    whole = euler.advance(start, first + second)
    assert euler.advance(euler.advance(start, first), second).tobytes() == whole.tobytes()


def test_a_case_is_the_same_alone_and_the_input_is_kept():
    euler, rng = Euler(32), np.random.default_rng(0)
    batch = np.stack([euler.start(rng, "train") for _ in range(5)])
    kept, together = batch.copy(), euler.advance(batch, 20)
    assert together.dtype == np.float32 and np.array_equal(batch, kept)
    assert np.array_equal(together, [euler.advance(state[None], 20)[0] for state in batch])
    assert euler.advance(batch[:0], 20).shape == (0, 4, 32, 32)


@pytest.mark.parametrize(("move", "tolerance"), [(0, 1e-5), (1, 1e-5), (2, 0.008)])
def test_symmetries(move, tolerance):
    euler, start = Euler(), quadrants(gases=6, crossing=(0.45, 0.57))[None]
    move = euler.symmetries[move]
    assert np.sqrt(np.mean((euler.advance(move(start), 64) - move(euler.advance(start, 64))) ** 2)) < tolerance


@pytest.mark.parametrize("split", SPLITS)
def test_every_split_stays_possible(split):
    euler, rng = Euler(), np.random.default_rng(SPLITS.index(split))
    state = np.stack([euler.start(rng, split) for _ in range(3)])
    for horizon in (1, 7, 56, 136):
        state = euler.spec.check(euler.advance(state, horizon))
        assert primitive(state.swapaxes(0, 1))[3].min() > 0


@quick
@given(seeds, st.floats(0.01, 2.5))
def test_rough_states_with_no_pressure_in_places_survive(seed, noise):
    euler, state = Euler(24, dt=0.01), rough(seed, (24, 24), noise)
    state[3, ::3] = (state[1, ::3] ** 2 + state[2, ::3] ** 2) / state[0, ::3] * 0.500001
    whole = euler.spec.check(euler.advance(state[None], 6))
    assert euler.advance(euler.advance(state[None], 2), 4).tobytes() == whole.tobytes()


def test_a_frame_that_fails_is_taken_at_first_order():
    state = rough(0, (64, 64), 0.5)
    state[3] = (state[1] ** 2 + state[2] ** 2) / state[0] * 0.500001  # no pressure anywhere
    assert march(state.copy(), 1, 0.128, 0.9, 2, 1.4) == 0
    assert np.array_equal(Euler(64).advance(state[None], 1), Euler(64, order=1, cfl=0.45).advance(state[None], 1))


@pytest.mark.parametrize("gas", [(1e-14, 0, 1), (1e-30, 0, 1e30)])
def test_a_hopeless_state_is_refused_not_run_for_ever(gas):
    with pytest.raises(ValueError, match="case 1 is too violent"):
        Euler(8).advance([shock_tube(8), shock_tube(8, gas, gas)], 1000)


@pytest.mark.parametrize(
    ("split", "share", "energy", "density"),
    [
        ("train", 3 / 7, (0.5, 1, 1, 2), (0.8, 1, 1, 1.2)),
        ("ood_near", 1, (0.3, 0.5, 2, 2.5), (0.6, 0.8, 1.2, 1.5)),
        ("ood_far", 3 / 5, (0.1, 0.3, 2.5, 5), (0.4, 0.6, 1.5, 2)),
    ],
)
def test_starts_follow_the_protocol(split, share, energy, density):
    euler, rng = Euler(16), np.random.default_rng(0)
    starts = np.stack([euler.start(rng, split) for _ in range(800)])
    blasts = starts[:, 3].min(axis=(1, 2)) < 1e-4
    assert np.array_equal(euler.family(starts), np.where(blasts, "blast", "quadrants"))
    assert blasts.mean() == pytest.approx(share, abs=0.05)
    assert len({start.tobytes() for start in starts}) == len(starts)
    for channel, edges in [(3, energy), (0, density)]:
        below, low, gap, high, above = np.bincount(
            np.digitize(starts[blasts, channel].mean((1, 2)), edges), minlength=5
        )
        assert low and high and not (below or gap or above)


def test_quadrants_are_the_right_way_round():
    corners = primitive(quadrants(10, 12, crossing=(0.3, 0.8)))[:, [3, 2, 2, 3], [8, 8, 7, 7]]
    np.testing.assert_allclose(corners.T, QUADRANTS[12], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Euler(0), "size"),
        (lambda: Euler(order=3), "order"),
        (lambda: Euler(cfl=1.1), "cfl"),
        (lambda: Euler(dt=0), "dt"),
        (lambda: Euler(dims=1), "dims"),
        (lambda: blast(centre=(0.5,)), "centre"),
        (lambda: octants(8, np.zeros((2, 2, 2, 5))), "gases"),
        (lambda: octants(8, np.ones((2, 2, 2, 5)), (0.5, 0.5)), "crossing"),
        (lambda: march(np.ones((4, 8, 8, 8), np.float32), 1, 0.2, 0.9, 2, 1.4), "shape"),
        (lambda: Euler(8).advance(-blast(8)[None], 1), "negative density"),
        (lambda: Euler(8).advance(blast(9)[None], 1), "shape"),
        (lambda: blast(energy=-1), "energy"),
        (lambda: quadrants(gases=5), "gases"),
        (lambda: shock_tube(axis=2), "axis"),
        (lambda: shock_tube(left=(1, 0, -1)), "pressure"),
        (lambda: star_state((1, -7, 1), (1, 7, 1)), "vacuum"),
        (lambda: exact_riemann((1, 0, 1), (1, 0, 2), [0], 0), "time"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 5, 9), (3, 2, 131), (4, 13, 32)])
def test_kernels_match_a_textbook_scheme_in_three_dimensions(shape, order):
    "One frame is two steps, which take the axes forwards and then backwards."
    state = np.pad(rough(0, shape, 0.1), [(0, 0), (6, 6), (0, 0), (0, 0)], "edge")
    expected = state.astype(np.float64)
    for axis in [0, 1, 2, 2, 1, 0] * 2:
        channels = [0, 1, 2, 3, 4]
        channels[1], channels[1 + axis] = 1 + axis, 1
        turned = expected[channels].swapaxes(1, 1 + axis)
        swept = textbook_sweep(turned.reshape(*turned.shape[:2], -1), 0.4, order)
        expected = swept.reshape(turned.shape).swapaxes(1, 1 + axis)[channels]
    assert march(state, 2, 0.8, 0.9, order, 1.4) == 2
    np.testing.assert_allclose(state, expected, atol=4e-6)


@pytest.mark.parametrize("axis", range(3))
def test_sods_tube_along_each_of_three_axes(axis):
    solved = primitive(Euler(48, dims=3, dt=0.15).advance(shock_tube(48, axis=axis, dims=3)[None], 1)[0])
    exact = exact_riemann((1, 0, 1), (0.125, 0, 0.1), (np.arange(48) + 0.5) / 48 - 0.5, 0.15)
    along_last = np.moveaxis(solved[[0, 1 + axis, 4]], 1 + axis, -1)
    assert np.abs(along_last - exact[:, None, None]).mean() < 0.02
    assert not np.delete(solved[1:4], axis, axis=0).any()


@pytest.mark.parametrize("still", range(3))
def test_a_gas_constant_along_one_axis_is_the_plane(still):
    def extrude(plane):
        return np.expand_dims(np.insert(plane, 1 + still, 0, axis=0), 1 + still).repeat(24, 1 + still)[None]

    plane = quadrants(24, 6, crossing=(0.45, 0.57))
    expected = extrude(Euler(24, dt=0.05).advance(plane[None], 3)[0])
    np.testing.assert_allclose(Euler(24, dt=0.05, dims=3).advance(extrude(plane), 3), expected, atol=2e-5)


def test_a_spherical_blast_conserves_and_follows_sedov():
    end = Euler(64, dims=3).advance(blast(64, 0.6, 1.2, (0.5, 0.5, 0.5))[None], 48)[0]
    assert end.mean(axis=(1, 2, 3), dtype=np.float64) == pytest.approx([1.2, 0, 0, 0, 0.6 + 2.5e-5], abs=2e-6)
    for ray in (end[0, 32:, 32, 32], end[0, 32, 32:, 32], end[0, 32, 32, 32:]):
        assert (np.diff(ray).argmin() + 1) / 64 == pytest.approx(1.033 * (0.6 * 0.096**2 / 1.2) ** 0.2, abs=2 / 64)


def test_the_cube_is_a_sound_system():
    cube = Euler(32, dims=3)
    check_system(cube)
    assert cube.halved().spec == Euler(16, dims=3).spec
    start = octants(32, np.random.default_rng(0).uniform(0.5, 1.5, (2, 2, 2, 5)), (0.4, 0.5, 0.6))[None]
    later = cube.advance(start, 16)
    assert len(cube.symmetries) == 5
    for move in cube.symmetries:
        assert np.abs(cube.advance(move(start), 16) - move(later)).mean() < (2e-3 if move.axes else 1e-6)


@pytest.mark.parametrize("split", SPLITS)
def test_every_split_of_the_cube_stays_possible_and_horizons_add_up(split):
    cube, rng = Euler(16, dims=3), np.random.default_rng(SPLITS.index(split))
    starts = np.stack([cube.start(rng, split) for _ in range(8)])
    blasts = starts[:, -1].min(axis=(1, 2, 3)) < 1e-4
    assert np.array_equal(cube.family(starts), np.where(blasts, "blast", "octants"))
    assert blasts.any() and blasts.all() == (split == "ood_near")
    whole = cube.spec.check(cube.advance(starts, 100))
    assert cube.advance(cube.advance(starts, 37), 63).tobytes() == whole.tobytes()


def test_octants_are_the_right_way_round():
    gases = np.random.default_rng(0).uniform(0.5, 1.5, (2, 2, 2, 5))
    corners = primitive(octants(10, gases, crossing=(0.3, 0.5, 0.8)))[:, 2:4, 4:6, 7:9]
    np.testing.assert_allclose(np.moveaxis(corners, 0, -1), gases, atol=1e-5)


def test_the_cube_can_be_simulated_coarsened_and_drawn():
    cube = Euler(16, dims=3)
    film = np.asarray(simulate(cube, 2, frames=9).states[0])
    assert np.array_equal(film[8], cube.advance(film[:1], 8)[0])
    guess = cube.spec.check(Coarse(cube, Euler(12, dims=3, dt=1.0)).advance(film[:1], 8))[0]
    np.testing.assert_allclose(guess[0].mean(), film[8, 0].mean(), rtol=0.01)
    figure = five_panels(cube.spec, film[0], guess, film[8], np.zeros(cube.shape), channel=4)
    assert np.array_equal(figure.axes[2].images[0].get_array(), film[8, 4, :, :, 8].T)


def test_march_writes_through_a_view():
    state = rough(0, (9, 12), 0.2)
    view = np.asfortranarray(state)
    assert march(state, 2, 0.2, 0.9, 2, 1.4) == march(view, 2, 0.2, 0.9, 2, 1.4) == 2
    assert np.array_equal(view, state)
