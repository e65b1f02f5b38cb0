"""Each module here defines one `Network`, which is chosen by the module's name as `model.architecture`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cv_pipeline.nets.network import Network

BUILT_IN = tuple(module.name for module in pkgutil.iter_modules(__path__))


def architecture_class(name: str) -> "type[Network]":
    from cv_pipeline.nets.network import Network

    module = importlib.import_module(f"{__name__}.{name}")
    classes = (one for one in vars(module).values() if isinstance(one, type) and one.__module__ == module.__name__)
    [found] = (one for one in classes if issubclass(one, Network))
    return found
