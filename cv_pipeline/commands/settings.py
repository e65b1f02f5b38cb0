"""Typed access to a composed config. A wrong value gets a message that names its key."""

import copy
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import OmegaConf

from cv_pipeline.commands.overrides import without_interpolation
from cv_pipeline.errors import InputError

AUTO = "auto"
Value = TypeVar("Value")


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= (
            flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) and value else {f"{prefix}{name}": value}
        )
    return flat


def _escaped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return without_interpolation(value) if isinstance(value, str) else value


class Settings:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = copy.deepcopy(dict(values))

    def __getitem__(self, key: str) -> Any:
        value: Any = self.values
        for name in key.split("."):
            if not isinstance(value, Mapping) or name not in value:
                raise InputError(
                    f"The config lacks {key}. Start a file of your own from a built-in one, with `defaults:`."
                )
            value = value[name]
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        parent, _, name = key.rpartition(".")
        (self[parent] if parent else self.values)[name] = value

    def settle(self, key: str, value: Any) -> None:
        """Give an `auto` its value, so that the saved config says what was really used."""
        if self[key] == AUTO:
            self[key] = value

    def is_set(self, key: str) -> bool:
        return self[key] not in (None, AUTO)

    def refuse(self, key: str, wanted: str) -> InputError:
        return InputError(f"{key}={'null' if self[key] is None else self[key]} is not valid. Give {wanted}.")

    def integer(self, key: str, low: int = 0, high: int = 2**31 - 1) -> int:
        value = self[key]
        if type(value) is not int or not low <= value <= high:
            raise self.refuse(key, f"a whole number from {low}" + (f" to {high}" if high < 2**31 - 1 else " up"))
        return value

    def number(self, key: str, low: float = 0, high: float = math.inf) -> float:
        value = self[key]
        if type(value) not in (int, float) or not (low <= value <= high and math.isfinite(value)):
            raise self.refuse(key, f"a number from {low:g}" + (f" to {high:g}" if high < math.inf else " up"))
        return float(value)

    def numbers(self, key: str, low: float, high: float) -> tuple[float, ...]:
        """A list, or one number."""
        values = self[key] if isinstance(self[key], list) else [self[key]]
        if not values or not all(type(value) in (int, float) and low <= value <= high for value in values):
            raise self.refuse(key, f"numbers from {low:g} to {high:g}, as [a,b]")
        return tuple(map(float, values))

    def flag(self, key: str) -> bool:
        if not isinstance(self[key], bool):
            raise self.refuse(key, "true or false")
        return bool(self[key])

    def choice(self, key: str, choices: Collection[Value]) -> Value:
        for choice in choices:
            if self[key] == choice:
                return choice
        raise self.refuse(key, f"one of: {', '.join(map(str, choices))}")

    def texts(self, key: str) -> list[str] | None:
        """A list, or one value."""
        if not self.is_set(key):
            return None
        return [str(value) for value in (self[key] if isinstance(self[key], list) else [self[key]])]

    def path(self, key: str) -> Path | None:
        if self[key] == "" or isinstance(self[key], list | dict):
            raise self.refuse(key, "a path")
        return None if self[key] is None else Path(str(self[key])).absolute()

    def file(self, key: str) -> Path:
        path = self.path(key)
        if path is None:
            raise InputError(f"This command needs {key}=FILE.")
        if not path.is_file():
            raise InputError(
                f"{key}={self[key]} {'is a folder; give a file in it' if path.is_dir() else 'does not exist'}."
            )
        return path

    def to_yaml(self) -> str:
        return OmegaConf.to_yaml(_escaped(self.values))
