"""The Python API. Each verb calls the same function as the command line.

Options are keywords, with dicts for sections (`data={"size": 96}`), and are taken literally. Strings after the first
argument are Hydra overrides, as on the command line. Bad input raises `InputError`.
"""

import importlib
import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cv_pipeline.config.overrides import from_options, is_override, with_text_quoted
from cv_pipeline.config.request import Request
from cv_pipeline.errors import explained
from cv_pipeline.launch.run_folder import Run
from cv_pipeline.model import Box, Instance, Model, Prediction, load

if TYPE_CHECKING:
    from cv_pipeline.data.loading.datamodule import PackDataModule
    from cv_pipeline.tasks.fitted import FittedModule

__all__ = [
    "Box",
    "Instance",
    "Model",
    "Prediction",
    "Run",
    "assemble",
    "compare",
    "evaluate",
    "export",
    "inspect",
    "load",
    "predict",
    "serve",
    "sweep",
    "train",
]

PathLike = str | os.PathLike[str]


def _request(first: dict[str, PathLike | None], overrides: Sequence[str], options: dict[str, Any]) -> Request:
    folders = [Path(options.pop("config_dir"))] if "config_dir" in options else []
    given = {key: value for key, value in first.items() if value is not None}
    return Request([*from_options(given), *map(with_text_quoted, overrides), *from_options(options)], folders)


def _run(verb: str, request: Request) -> Run:
    with explained():
        run: Run = importlib.import_module(f"cv_pipeline.commands.{verb}").run(request)
    return run


def train(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Train on the data set in `root`, or on the built-in one."""
    return _run("train", _request({"data.root": root}, overrides, options))


def sweep(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Search for better options. The best trial's model is the result's `weights`."""
    return _run("sweep", _request({"data.root": root}, overrides, options))


def inspect(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Check and describe the data set in `root`."""
    return _run("inspect", _request({"data.root": root}, overrides, options))


def evaluate(root: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Score `weights=` or `predictions=` on a split of the data set in `root`."""
    return _run("evaluate", _request({"data.root": root}, overrides, options))


def predict(weights: PathLike | None = None, *overrides: str, **options: Any) -> Run:
    """Write predictions for `source=` to files. `load` gives them in memory instead."""
    return _run("predict", _request({"weights": weights}, overrides, options))


def compare(*runs: PathLike, **options: Any) -> Run:
    """Compare these training runs, or else all under `runs/`."""
    overrides = [one for one in runs if isinstance(one, str) and is_override(one)]
    folders = [one for one in runs if one not in overrides]
    return _run("compare", _request({}, overrides, options | ({"runs": folders} if folders else {})))


def serve(weights: PathLike, *overrides: str, **options: Any) -> None:
    """Answer over HTTP until Ctrl-C or SIGTERM."""
    _run("serve", _request({"weights": weights}, overrides, options))


def export(weights: PathLike, *overrides: str, **options: Any) -> Run:
    """Write the model for onnxruntime or OpenVINO. The file is the result's `weights`."""
    return _run("export", _request({"weights": weights}, overrides, options))


def assemble(root: PathLike | None = None, *overrides: str, **options: Any) -> "tuple[FittedModule, PackDataModule]":
    """The LightningModule and DataModule that `train` would fit, for a `Trainer` of your own."""
    from cv_pipeline.build.dataset import holding_cache
    from cv_pipeline.build.plan import plan_training
    from cv_pipeline.build.usage import for_verb

    request = for_verb(_request({"data.root": root}, overrides, options), "train")
    with ExitStack() as stack:
        stack.enter_context(holding_cache(request.config))
        plan = plan_training(request)
        from cv_pipeline.build import modules

        module, data = modules.assemble(plan)
        weakref.finalize(data, stack.pop_all().close)
    return module, data
