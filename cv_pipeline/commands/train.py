"""`train`: check and pack the data, fit a model on one device or several, and score the best one."""

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cv_pipeline import ranks
from cv_pipeline.build.plan import Plan, plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.launch.distributed import join_other_ranks, on_each_device
from cv_pipeline.launch.processes import run_in_processes
from cv_pipeline.launch.resuming import resumable
from cv_pipeline.launch.run_folder import Run
from cv_pipeline.launch.threads import Load, share_cores
from cv_pipeline.nets.timm_library import import_timm
from cv_pipeline.parallel import CORES


def _import_in_steps() -> Iterator[object]:
    """Between two steps, a mistake in the data can be answered."""
    yield from map(importlib.import_module, ("torch", "torchvision", "lightning", "cv_pipeline.launch.training_run"))
    yield import_timm()


def _plan_while_importing(request: Request) -> Plan:
    """Reading a small data set and importing torch take seconds each, and one process can do only one at a time."""
    plan = partial(plan_training, request, may_spread=True)
    # A notebook would not show what another process prints.
    pointless = "torch" in sys.modules or CORES == 1 or sys.stdout is not sys.__stdout__
    if pointless or request.config.trainer.devices not in (None, 1):
        return plan()
    return run_in_processes(plan, [{}], _import_in_steps())


def _fit(request: Request, plan: Plan, folder: Path) -> Run:
    from cv_pipeline.launch.training_run import fit_and_score

    return fit_and_score(request, plan, folder)


def run(request: Request) -> Run:
    load = Load.now()
    join_other_ranks()
    with resumable(request, "train") as (request, folder):
        plan = _plan_while_importing(request)
        if request.owns_process and len(plan.devices) == ranks.count() == 1:
            share_cores(load, may_vary=plan.config.budget is not None)
        return on_each_device(partial(_fit, request, plan, folder), len(plan.devices))
