"""Importing timm."""

import sys
import threading
from typing import Any

_IMPORTING = threading.Lock()


def import_timm() -> Any:
    """timm imports wandb if it can, for its own training script. That takes half a second and wraps stdout."""
    with _IMPORTING:
        hidden = "timm" not in sys.modules and "wandb" not in sys.modules
        if hidden:
            sys.modules["wandb"] = None  # type: ignore[assignment]
        try:
            import timm
        finally:
            if hidden:
                del sys.modules["wandb"]
    return timm
