"""`train`: check and pack the data, fit a model on one device or several, and score the best one."""

from functools import partial
from pathlib import Path

from cv_pipeline.commands.launching import join_other_ranks, on_each_device
from cv_pipeline.commands.planning import Plan, plan
from cv_pipeline.commands.request import Request, Run
from cv_pipeline.commands.resuming import resumable


def _fit(request: Request, planned: Plan, folder: Path) -> Run:
    from cv_pipeline.commands.fitting import fit_and_score

    return fit_and_score(request, planned, folder)


def run(request: Request) -> Run:
    join_other_ranks()
    with resumable(request, "train") as (request, folder):
        planned = plan(request)
        return on_each_device(partial(_fit, request, planned, folder), len(planned.devices))
