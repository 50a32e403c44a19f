import pytest

import hnwm
from hnwm.training.shipped import SHIPPED


@pytest.fixture(scope="session", params=list(SHIPPED))
def shipped(request):
    """A shipped system's name, its solver, its model, and fresh test cases at h=64."""
    system = SHIPPED[request.param].system()
    cases = hnwm.simulate(system, 48 if system.spec.shape else 1000, "test", seed=7, progress=False).cases(64)
    return request.param, system, hnwm.load(request.param), cases
