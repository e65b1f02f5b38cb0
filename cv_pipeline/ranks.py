"""The processes of a distributed job. In a job of one, each of these is trivial and torch is not imported."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from cv_pipeline.errors import InputError

Value = TypeVar("Value")


def _distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def count() -> int:
    return int(_distributed().get_world_size()) if _distributed() else 1


def rank() -> int:
    return int(_distributed().get_rank()) if _distributed() else 0


def is_first() -> bool:
    """Only the first rank prints and writes."""
    return rank() == 0


def gather(value: Value) -> list[Value]:
    """Every rank's value, on every rank."""
    values = [value] * count()
    if count() > 1:
        _distributed().all_gather_object(values, value)
    return values


def from_first(decide: Callable[[], Value]) -> Value:
    """Call `decide` on the first rank alone. Every rank gets its result, or its `InputError`."""
    if count() == 1:
        return decide()
    outcome: list[Any] = [None]
    if is_first():
        try:
            outcome = [decide()]
        except InputError as error:
            outcome = [error]
    _distributed().broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    result: Value = outcome[0]
    return result
