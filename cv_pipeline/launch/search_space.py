"""The options that a sweep varies."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cv_pipeline.config.conf_folder import flattened
from cv_pipeline.config.overrides import literal
from cv_pipeline.config.sections import Sweep, keys_that
from cv_pipeline.errors import InputError

if TYPE_CHECKING:
    import optuna

_RANGE_KEYS = {"low", "high", "log", "step"}


def as_text(choice: Any) -> str:
    """As the value of an override. A name stays bare, since it may choose a config group."""
    return choice if isinstance(choice, str) and choice.isidentifier() else literal(choice)


def search_space(sweep: Sweep) -> dict[str, Any]:
    """Each option with a list of choices, or a range. Options may be written with dots or nested."""
    space: dict[str, Any] = {}
    for key, value in flattened(sweep.space if isinstance(sweep.space, Mapping) else {}).items():
        option, _, last = key.rpartition(".")
        if last in _RANGE_KEYS:
            space.setdefault(option, {})[last] = value
        elif value is not None:
            space[key] = value
    for option, values in space.items():
        is_range = isinstance(values, dict) and all(type(values.get(end)) in (int, float) for end in ("low", "high"))
        if not (
            (is_range and (0 if values.get("log") else -1e300) < values["low"] < values["high"])
            or (isinstance(values, list) and values)
        ):
            raise InputError(
                f"sweep.space gives {values} for {option}. Give a list of choices, "
                f"or {{low: 0.001, high: 0.01, log: true}}."
            )
        if option in keys_that("fixed_in_sweep"):
            raise InputError(f"sweep.space cannot vary {option}: the trials' scores would not compare.")
    if not space:
        raise InputError("sweep.space is empty. See docs/sweeps.md for how to write one.")
    return space


def suggest(trial: "optuna.Trial", option: str, values: Any) -> None:
    if isinstance(values, list):
        trial.suggest_categorical(option, list(map(as_text, values)))
    elif type(values["low"]) is type(values["high"]) is int:
        trial.suggest_int(option, **values)
    else:
        trial.suggest_float(option, **values)


def as_overrides(parameters: Mapping[str, Any]) -> list[str]:
    return [
        f"{option}={value:.4g}" if isinstance(value, float) else f"{option}={value}"
        for option, value in parameters.items()
    ]
