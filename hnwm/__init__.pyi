# The public names. `name as name` tells a type checker that a name is public.
from .core.cells import Solid as Solid
from .core.constraints import Constraint as Constraint
from .core.parallel import threads as threads
from .core.symmetry import Scaling as Scaling, Symmetry as Symmetry
from .data.readers.read import read as read
from .data.simulation import simulate as simulate
from .data.trajectories import Cases as Cases, Trajectories as Trajectories
from .models.network import Architecture as Architecture
from .models.surrogate import Surrogate as Surrogate, load as load
from .rl.episodes import record as record
from .systems.balls import Balls as Balls
from .systems.base import System as System, from_step as from_step
from .systems.checking import check_system as check_system
from .systems.euler import Euler as Euler
from .systems.lorenz import Lorenz as Lorenz
from .systems.oregonator import Oregonator as Oregonator
from .systems.pendulum import Pendulum as Pendulum
from .training.fit import fit as fit
from .training.recipe import Recipe as Recipe
from .trust.fallback import Result as Result, SolverError as SolverError
from .trust.gate import Gate as Gate
from .trust.calibration import Calibration as Calibration
from .trust.learning import learn as learn
from .trust.loading import load_gate as load_gate
from .trust.probe import Trust as Trust, probe as probe
from .trust.thresholds import Rule as Rule
from .uses.animation import animate as animate
from .uses.estimates import Estimate as Estimate
from .uses.invert import Inversion as Inversion, invert as invert
from .uses.propagate import FailedSolves as FailedSolves, propagate as propagate
from .uses.rollout import rollout as rollout
from .widgets import dial as dial, explorer as explorer

__version__: str
