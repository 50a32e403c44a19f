"""A user's own system, importable by other processes, that can stop its process at a chosen moment."""

import os
import signal
from pathlib import Path

import numpy as np

import hnwm


class Heat(hnwm.System):
    dt, frames, periodic = 0.1, 12, True

    def __init__(self, fuse=None):
        self.fuse = fuse

    def start(self, rng, split):
        return rng.normal(size=(1, 16)), {"nu": rng.uniform(0.1, 0.4)}

    def step(self, state, params):
        if self.fuse and params["nu"] < 0.13 and Path(self.fuse).exists():
            Path(self.fuse).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return state + params["nu"] * (np.roll(state, 1, -1) - 2 * state + np.roll(state, -1, -1))


class Fused(Heat):
    def __init__(self):
        super().__init__(fuse="fuse")


class RoughHeat(Heat):
    def step(self, state, params):
        return super().step(state, {"nu": 0.8 * params["nu"]})


def diffuse(state, rate):
    "Heat in a rod of 11 cells, beside a channel that never changes."
    state[0] += np.diff(rate * np.diff(state[0]), prepend=0, append=0)
    return state


def warm_rod(rng):
    heat = np.exp(-np.square(np.arange(11) - rng.uniform(3, 7)) / 3)
    return np.stack([heat, np.full(11, rng.random())]), {"rate": rng.uniform(0.1, 0.4)}


ROD = hnwm.from_step(diffuse, warm_rod, frames=6, channels=["heat", "label"], conserved=["heat"])
