"""The backbones that need no download. Each module here is one, under its own name as `model.encoder`.

It defines `Encoder(architecture, size)`, which takes (B, 3, H, W) normalised images and gives a list of (B, C, h, w)
maps, fine to coarse. One that has no spatial feature maps sets `flat = True`, and serves only whole-image tasks.
"""

import importlib
import pkgutil
from typing import Any

BUILT_IN = tuple(module.name for module in pkgutil.iter_modules(__path__))


def encoder_class(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}").Encoder
