from importlib import import_module

from swarmlet.worker.harnesses.base import Harness
from swarmlet.worker.models import HarnessName


def load_harness_class(name: HarnessName) -> type[Harness]:
    """Import and return only the class of the harness `name`."""
    harness_class: type[Harness] = getattr(import_module(f"{__name__}.{name}"), name.capitalize())
    return harness_class
