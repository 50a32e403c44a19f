"""Neural surrogates of physics simulators that say when to trust them."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checking import check_system
    from .data import Trajectories
    from .fallback import Result, SolverError
    from .gate import Gate
    from .learning import learn, load_gate
    from .network import Architecture
    from .parallel import threads
    from .readers.read import read
    from .simulation import simulate
    from .surrogate import Surrogate, load
    from .symmetry import Symmetry
    from .systems.balls import Balls
    from .systems.base import System, from_step
    from .systems.euler import Euler
    from .systems.oregonator import Oregonator
    from .training import Recipe, fit
    from .trust import Trust, probe

__version__ = version("hnwm")
__all__ = [
    "Architecture", "Balls", "Euler", "Gate", "Oregonator", "Recipe", "Result", "SolverError", "Surrogate", "Symmetry",
    "System", "Trajectories", "Trust", "check_system", "fit", "from_step", "learn", "load", "load_gate", "probe",
    "read", "simulate", "threads",
]  # fmt: skip

# Modules are imported on first use, so that a worker that only runs a solver does not wait for torch.
_HOMES = {
    "checking": "check_system",
    "data": "Trajectories",
    "fallback": "Result SolverError",
    "gate": "Gate",
    "learning": "learn load_gate",
    "network": "Architecture",
    "parallel": "threads",
    "readers.read": "read",
    "simulation": "simulate",
    "surrogate": "Surrogate load",
    "symmetry": "Symmetry",
    "systems.balls": "Balls",
    "systems.base": "System from_step",
    "systems.euler": "Euler",
    "systems.oregonator": "Oregonator",
    "training": "Recipe fit",
    "trust": "Trust probe",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f".{home}", __name__), name)
    raise AttributeError(f"module 'hnwm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
