"""What a report advises doing next, as a command that can be run as it stands."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path

from cv_pipeline.build.plan import Plan
from cv_pipeline.build.recipe import usual_epochs
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.overrides import PATH_KEYS, from_options, key_of
from cv_pipeline.config.request import Request
from cv_pipeline.console import counted
from cv_pipeline.data.dataset.sizing import SIZES, native_size
from cv_pipeline.data.options import DataOptions
from cv_pipeline.errors import some
from cv_pipeline.files import OUTPUT_MARKER
from cv_pipeline.inference.loading import is_export
from cv_pipeline.report.page import NextStep, Training
from cv_pipeline.report.wording import named
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.targets import Anomaly

_LENGTH_KEYS = ("budget", "trainer.max_epochs", "trainer.max_steps")
_USUAL_SECONDS = 300
_READING = ("crops", "classes", "good", "colours", "void", "delimiter", "rename", "drop")


def _command(*words: str) -> str:
    return shlex.join(["cv-pipeline", *words])


def _as_typed(request: Request) -> Request:
    """A run that repeats or resumes another has that one's settled config. Its folder knows what the user gave."""
    try:
        first = Request.from_json(json.loads(((request.config_path or Path()) / OUTPUT_MARKER).read_bytes()))
    except (OSError, ValueError, KeyError):
        return request
    return first.with_overrides(*request.overrides) if request.config_path else request


def _again(verb: str, request: Request, keeps: Callable[[str], bool], *more: str) -> str:
    """With the user's own options, and not the settled ones, so that `auto` chooses afresh."""
    folders = [word for one in request.config_dirs for word in ("--config-dir", str(one.absolute()))]
    folders += ["--config-path", str(request.config_path.absolute())] if request.config_path else []
    folders += ["--config-name", request.config_name] * (request.config_name != "config")
    kept = {key: one for one in request.overrides if (key := key_of(one)) not in ("run_dir", "resume") and keeps(key)}
    paths = {key: f"{key}={path}" for key in kept if key in PATH_KEYS and (path := request.config.get(key))}
    return _command(verb, *folders, *(kept | paths).values(), *more)


def _check_labels(folder: Path) -> NextStep:
    reason = "The labels may not follow from the pictures, or not belong to them. Look at them as they were read."
    return NextStep(reason, _command("inspect", "--config-path", str(folder.absolute())))


def _is_flawless(evaluation: Evaluation) -> bool:
    is_unproven = evaluation.verdicts and not evaluation.verdicts.escapes.of
    return not (evaluation.scores.badness.any() or evaluation.costs or is_unproven)


def _use(model: Path) -> NextStep:
    command = _command("export", f"weights={model.absolute()}")
    return NextStep("These images show no mistake to mend. Export the model, and try it on harder ones.", command)


def _more_data(evaluation: Evaluation) -> str:
    """A sentence without its end."""
    worst = next((cost for cost in evaluation.costs if cost.cause == "class"), None)
    is_counted = worst and evaluation.scores.are_shares
    more = (
        f"more images of {named(evaluation.scores.classes, worst.classes[0])}"
        if worst and is_counted
        else "more images"
    )
    return f"Check the suspect labels below, and add {more}" if evaluation.suspects else f"Add {more}"


def _larger_size(plan: Plan, evaluation: Evaluation) -> int | None:
    """Where detail is among the two dearest kinds of mistake, and the input leaves some out."""
    causes = [cost.cause for cost in evaluation.costs if cost.cause != "class"][:2]
    size, native = plan.data.size.size, native_size(plan.data.dataset)
    if plan.data.size.resize.tiled or not {"small", "loose"}.intersection(causes) or native < 1.25 * size:
        return None
    return min(next((side for side in SIZES if side >= 1.25 * size), native), native) if size < SIZES[-1] else None


def _after_anomalies(request: Request, plan: Plan, evaluation: Evaluation, folder: Path) -> NextStep:
    size, native, verdicts = plan.data.size.size, native_size(plan.data.dataset), evaluation.verdicts
    if verdicts and verdicts.unmeasured:
        reason = "To measure the escapes, put some bad images in a folder called bad beside the good. Then train again."
        return NextStep(reason, _again("train", request, lambda key: True))
    if "model=light" in request.overrides and not plan.config.data.is_built_in:
        reason = "The default model finds far more than this small one, and predicts more slowly. Try it."
        return NextStep(reason, _again("train", request, lambda key: key.partition(".")[0] != "model"))
    if evaluation.doubt and native < 1.25 * size:
        return _check_labels(folder)
    if verdicts and verdicts.escapes.mistakes and native >= 1.25 * size:
        reason = f"Defects escape, and the images are shrunk to {size} pixels. If they are small, try the full size."
        return NextStep(reason, _again("train", request, lambda key: key != "data.size", f"data.size={native}"))
    reason = "Check the suspects below, and add good images like those that fail. Then train again."
    return NextStep(reason, _again("train", request, lambda key: True))


def after_training(request: Request, plan: Plan, training: Training, evaluation: Evaluation, folder: Path) -> NextStep:
    request = _as_typed(request)
    config, given, epochs = plan.config, {key_of(one): one for one in request.overrides}, len(training.epochs)
    assert config.recipe is not None
    if _is_flawless(evaluation):
        return _use(folder / "model.safetensors")
    if evaluation.dataset.kind is Anomaly:
        return _after_anomalies(request, plan, evaluation, folder)
    is_short = (
        config.budget < _USUAL_SECONDS and not config.data.is_built_in
        if config.budget
        else epochs < usual_epochs(config.recipe, plan.data.packs["train"].inputs_per_epoch)
    )
    if (limits := [given[key] for key in _LENGTH_KEYS if key in given]) and is_short and training.best_epoch == epochs:
        reason = f"{some(limits)} ended the run after {counted(epochs, 'epoch')}. Let it choose its own length."
        return NextStep(reason, _again("train", request, lambda key: key not in _LENGTH_KEYS))
    if evaluation.doubt:
        return _check_labels(folder)
    is_small = given.get("model") in ("model=light", "model=linear", "model=mlp", "model=convnet")
    if is_small and not config.data.is_built_in and not config.weights:
        reason = "The default model usually scores higher than this small one, and predicts more slowly. Try it."
        return NextStep(reason, _again("train", request, lambda key: key.partition(".")[0] != "model"))
    if size := _larger_size(plan, evaluation):
        reason = (
            f"Fine detail costs much, and the images are shrunk to {plan.data.size.size} pixels. Try a larger input."
        )
        return NextStep(reason, _again("train", request, lambda key: key != "data.size", f"data.size={size}"))
    return NextStep(f"{_more_data(evaluation)}. Then train again.", _again("train", request, lambda key: True))


def after_evaluating(request: Request, options: DataOptions, evaluation: Evaluation) -> NextStep:
    request = _as_typed(request)
    weights = request.config.weights
    trainable = weights if weights and not is_export(weights) and TASKS[evaluation.dataset.task].trains_layers else None
    if evaluation.split == "train":
        reason = "Scores on the training split say little of new images. Score the held-out ones."
        if weights and (held_out := [one for one in ("test", "val") if one in evaluation.dataset.splits]):
            return NextStep(reason, _again("evaluate", request, lambda key: key != "split", f"split={held_out[0]}"))
    elif trainable and _is_flawless(evaluation):
        return _use(trainable)

    def keeps(key: str) -> bool:
        return key.startswith("data.") or (key == "weights" and trainable is not None)

    # What the model remembers of how to read the data, training has to be told.
    stored = {name: value for name in _READING if name in options.inherited and (value := getattr(options, name))}
    more = [*from_options({"data": stored}), *[f"task={evaluation.dataset.task}"] * (not request.config_path)]
    command = _again("train", request, keeps, *more)
    if not trainable:
        return NextStep(
            "To see what this data allows, train a model on it, and compare the two with against=.", command
        )
    if evaluation.doubt:
        return NextStep("The model has not learnt this data. Fine-tune it.", command)
    return NextStep(f"{_more_data(evaluation)}. Then fine-tune the model on this data.", command)
