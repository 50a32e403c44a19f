"""Neural surrogates of physics simulators that say when to trust them."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `name as name` tells a type checker that the name is public
    from .checking import check_system as check_system
    from .data import Trajectories as Trajectories
    from .fallback import Result as Result, SolverError as SolverError
    from .gate import Gate as Gate
    from .learning import learn as learn, load_gate as load_gate
    from .network import Architecture as Architecture
    from .parallel import threads as threads
    from .readers.read import read as read
    from .recipe import Recipe as Recipe
    from .rl.episodes import record as record
    from .simulation import simulate as simulate
    from .surrogate import Surrogate as Surrogate, load as load
    from .symmetry import Scaling as Scaling, Symmetry as Symmetry
    from .systems.balls import Balls as Balls
    from .systems.base import System as System, from_step as from_step
    from .systems.euler import Euler as Euler
    from .systems.lorenz import Lorenz as Lorenz
    from .systems.oregonator import Oregonator as Oregonator
    from .systems.pendulum import Pendulum as Pendulum
    from .training import fit as fit
    from .trust import Trust as Trust, probe as probe
    from .widgets import dial as dial, explorer as explorer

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
    "recipe": "Recipe",
    "rl.episodes": "record",
    "simulation": "simulate",
    "surrogate": "Surrogate load",
    "symmetry": "Scaling Symmetry",
    "systems.balls": "Balls",
    "systems.base": "System from_step",
    "systems.euler": "Euler",
    "systems.lorenz": "Lorenz",
    "systems.oregonator": "Oregonator",
    "systems.pendulum": "Pendulum",
    "training": "fit",
    "trust": "Trust probe",
    "widgets": "dial explorer",
}
__all__ = sorted(" ".join(_HOMES.values()).split())
__version__ = version("hnwm")


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f".{home}", __name__), name)
    raise AttributeError(f"module 'hnwm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
