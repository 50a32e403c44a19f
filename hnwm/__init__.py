"""Neural surrogates of physics simulators that say when to trust them."""

from importlib.metadata import version

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that a worker that only runs a solver
# does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("hnwm")
