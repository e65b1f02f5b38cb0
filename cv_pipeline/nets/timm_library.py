"""Importing timm."""

import sys
from typing import Any


def import_timm() -> Any:
    """timm imports wandb if it can, for its own training script. That takes half a second and wraps stdout."""
    hidden = "wandb" not in sys.modules
    if hidden:
        sys.modules["wandb"] = None  # type: ignore[assignment]
    try:
        import timm
    finally:
        if hidden:
            del sys.modules["wandb"]
    return timm
