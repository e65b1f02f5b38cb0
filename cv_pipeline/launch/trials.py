"""Running a sweep's trials, in this process or in several workers."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cv_pipeline.build.devices import gpu_count
from cv_pipeline.build.plan import plan_training
from cv_pipeline.config.request import Request
from cv_pipeline.config.section import AUTO
from cv_pipeline.console import muted, say
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.launch.distributed import sharing_cores
from cv_pipeline.launch.processes import run_in_processes
from cv_pipeline.launch.run_folder import claim_folder
from cv_pipeline.launch.search_space import as_overrides, suggest
from cv_pipeline.launch.study import counted_trials, open_study

if TYPE_CHECKING:
    import optuna

_RUNGS = 10


def _run_trial(request: Request, folder: Path, study: "optuna.Study", trial: "optuna.Trial") -> str:
    import optuna

    from cv_pipeline.launch.training_run import fit_and_score

    def watch(progress: float, score: float) -> None:
        # By progress and not by epoch, since trials may differ in length.
        trial.report(score, min(_RUNGS, int(progress * _RUNGS)))
        if progress < 0.9 and trial.should_prune():
            raise optuna.TrialPruned(f"pruned at {progress:.0%}, scoring {score:.4f}")

    own = replace(
        request.with_overrides(*as_overrides(trial.params)), started=time.monotonic(), group=folder.name, verb=None
    )
    try:
        with muted():
            run = fit_and_score(
                own, plan_training(own), claim_folder(folder / str(trial.number), "train"), watcher=watch
            )
    except optuna.TrialPruned as pruned:
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        return str(pruned)
    except (InputError, RunError) as error:
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return f"failed: {error}"
    headline, score = next(iter(run.metrics["val"].items()))
    study.tell(trial, score)
    return f"val {headline} {score:.4f}"


def _work(request: Request, folder: Path, space: Mapping[str, Any], trials: int, seed: int) -> None:
    from filelock import FileLock

    while True:
        with FileLock(folder / ".trials.lock"):
            # Seeded by the trial's number, or each worker and each resume would begin with the same draws.
            study = open_study(folder, (1000 * seed + len(open_study(folder).trials)) % 2**32)
            if len(counted_trials(study)) >= trials:
                return
            trial = study.ask()
            for option, values in space.items():
                suggest(trial, option, values)
        say(
            f"Trial {trial.number}, {' '.join(as_overrides(trial.params))}: {_run_trial(request, folder, study, trial)}"
        )


def run_trials(request: Request, folder: Path, space: Mapping[str, Any]) -> None:
    config, gpus = request.config, gpu_count(request.config.trainer)
    work = partial(_work, request, folder, space, config.sweep.trials, config.seed)
    if (workers := max(1, gpus) if config.sweep.workers == AUTO else config.sweep.workers) == 1:
        return work()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    own_gpus = ({"CUDA_VISIBLE_DEVICES": visible[number % gpus]} if gpus else {} for number in range(workers))
    return run_in_processes(work, [{**sharing_cores(workers), **gpu} for gpu in own_gpus])
