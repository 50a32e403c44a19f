"""Neural surrogates of physics simulators that say when to trust them."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `name as name` tells a type checker that the name is public
    from .systems.checking import check_system as check_system
    from .data.trajectories import Trajectories as Trajectories
    from .trust.fallback import Result as Result, SolverError as SolverError
    from .trust.gate import Gate as Gate
    from .trust.learning import learn as learn, load_gate as load_gate
    from .models.network import Architecture as Architecture
    from .core.parallel import threads as threads
    from .data.readers.read import read as read
    from .training.recipe import Recipe as Recipe
    from .rl.episodes import record as record
    from .data.simulation import simulate as simulate
    from .models.surrogate import Surrogate as Surrogate, load as load
    from .core.symmetry import Scaling as Scaling, Symmetry as Symmetry
    from .systems.balls import Balls as Balls
    from .systems.base import System as System, from_step as from_step
    from .systems.euler import Euler as Euler
    from .systems.lorenz import Lorenz as Lorenz
    from .systems.oregonator import Oregonator as Oregonator
    from .systems.pendulum import Pendulum as Pendulum
    from .training.fit import fit as fit
    from .trust.probe import Trust as Trust, probe as probe
    from .widgets import dial as dial, explorer as explorer

# Modules are imported on first use, so that a worker that only runs a solver does not wait for torch.
_HOMES = {
    "systems.checking": "check_system",
    "data.trajectories": "Trajectories",
    "trust.fallback": "Result SolverError",
    "trust.gate": "Gate",
    "trust.learning": "learn load_gate",
    "models.network": "Architecture",
    "core.parallel": "threads",
    "data.readers.read": "read",
    "training.recipe": "Recipe",
    "rl.episodes": "record",
    "data.simulation": "simulate",
    "models.surrogate": "Surrogate load",
    "core.symmetry": "Scaling Symmetry",
    "systems.balls": "Balls",
    "systems.base": "System from_step",
    "systems.euler": "Euler",
    "systems.lorenz": "Lorenz",
    "systems.oregonator": "Oregonator",
    "systems.pendulum": "Pendulum",
    "training.fit": "fit",
    "trust.probe": "Trust probe",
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
