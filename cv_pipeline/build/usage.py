"""Every option that a user gives either takes effect or is refused."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cv_pipeline.build.option_uses import USES, Situation, Use
from cv_pipeline.config.conf_folder import flattened, groups
from cv_pipeline.config.overrides import key_of
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import CHOSEN_BY_TASK
from cv_pipeline.console import say
from cv_pipeline.errors import InputError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.records import Dataset

_HONOURED_ANYWAY: dict[str, tuple[object, ...]] = {"logger.to": (None, []), "report.inside": (False,)}


def use_of(key: str) -> Use | None:
    while key and key not in USES:
        key = key.rpartition(".")[0]
    return USES.get(key)


def _objection(key: str, now: Situation) -> str | None:
    if (use := use_of(key)) is None:
        return None
    if now.verb not in use.verbs:
        verbs = " and ".join(filter(None, (", ".join(use.verbs[:-1]), use.verbs[-1])))
        return f"has no effect on {now.verb}: it is for {verbs}"
    needs = use.needs if now.dataset or now.card else ()
    return next((f"has no effect here: {need.reason}" for need in needs if not need.is_met(now, key)), None)


def _changed_keys(request: Request, override: str) -> list[str]:
    """What an override changes: its own key, unless that has the value anyway, or a config group's keys."""
    key, values = key_of(override), flattened(request.config.to_values())
    if key.partition(".")[0] in CHOSEN_BY_TASK:
        return [key]
    others = [one for one in request.overrides if one != override]
    if key in groups():
        # Overrides of the group's own keys might not compose without it.
        others = [one for one in others if not key_of(one).startswith(f"{key}.")]
    before = flattened(replace(request, overrides=others).config.to_values())
    changed = (name for name, value in values.items() if name not in before or before[name] != value)
    return [name for name in changed if values[name] not in _HONOURED_ANYWAY.get(name, ())]


def refuse_unused(request: Request, dataset: Dataset | None = None, card: ModelCard | None = None) -> None:
    """By the verb alone, or also by what is known of the data and the model.

    Files such as a run's `config.yaml` hold every option, so only overrides are judged.
    """
    if request.verb is None:
        return
    now = Situation(request.verb, request.config, dataset, card)
    for override in request.overrides:
        key = key_of(override)
        if _objection("model" if key == "experiment" else key, now):
            objections = [_objection(name, now) for name in _changed_keys(request, override)]
            if objections and all(objections):
                raise InputError(f"{key} {objections[0]}. Leave it out.")


def check_space(options: Collection[str], trials: Sequence[Request], dataset: Dataset, card: ModelCard | None) -> None:
    """Name a sweep's `options` that have no effect in any of the `trials`, and refuse it if that is all of them."""
    idle = []
    for option in options:
        objections = [_objection(option, Situation("train", one.config, dataset, card)) for one in trials]
        if all(objections):
            idle.append(f"sweep.space varies {option}, which {objections[0]}.")
    if len(idle) == len(options):
        raise InputError(f"{idle[0]} The trials would all be alike. Write another space: see docs/sweeps.md.")
    for line in idle:
        say(line)


def for_verb(request: Request, verb: str) -> Request:
    refuse_unused(request := replace(request, verb=verb))
    return request
