"""Supervised computer vision: classifiers, detectors and segmenters from a folder of labelled images."""

from typing import TYPE_CHECKING, Any

from cv_pipeline.errors import InputError, RunError

if TYPE_CHECKING:
    from cv_pipeline.api import (
        Box,
        Instance,
        Model,
        Prediction,
        Run,
        assemble,
        compare,
        evaluate,
        export,
        inspect,
        load,
        predict,
        serve,
        sweep,
        train,
    )

__all__ = [
    "Box", "InputError", "Instance", "Model", "Prediction", "Run", "RunError",
    "assemble", "compare", "evaluate", "export", "inspect", "load", "predict", "serve", "sweep", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    # Imported on first use, which keeps `cv-pipeline --help` quick.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cv_pipeline import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
