"""Small models and systems whose errors are known, for testing a gate."""

import numpy as np

import hnwm


class Wrapped:
    """Anything with `advance`: here, another stepper, perhaps with its answers tampered with."""

    def __init__(self, inner, tamper=lambda state, later: later):
        self.inner, self.tamper = inner, tamper

    def advance(self, state, horizon, params=None):
        return self.tamper(np.array(state), self.inner.advance(state, horizon, params))


class Drift(hnwm.System):
    """Each step adds `speed` to the first channel. The second is a label from 0 to 1 that never changes."""

    channels, defaults, frames = ("x", "label"), {"speed": 1.0}, 9

    def start(self, rng, split):
        return np.array([rng.integers(1000), rng.random()])

    def solve(self, state, horizon, params):
        state[:, 0] += horizon * params["speed"]
        return state


class Blind:
    """A model of `Drift` that is wrong on labels below `rate`. Its mistake is consistent, so no probe sees it."""

    def __init__(self, rate):
        self.rate = rate

    def advance(self, state, horizon, params=None):
        later = Drift().advance(state, horizon, params)
        later[:, 0] += horizon * np.where(later[:, 1] < self.rate, 0.125, 2.0**-10)
        return later
