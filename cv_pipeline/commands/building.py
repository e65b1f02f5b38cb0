"""Building the things that a config names by `_target_`."""

import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from hydra.utils import get_object, instantiate

from cv_pipeline.commands.settings import Settings
from cv_pipeline.errors import InputError


@contextmanager
def _importing(name: object, key: str) -> Iterator[None]:
    # The console script, unlike `python -m`, would not find a user's module in the working directory.
    sys.path.append(os.getcwd())
    try:
        yield
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot import {name} for {key}: {error.__cause__ or error}") from None
    finally:
        sys.path.pop()


def subclass(settings: Settings, key: str, base: type) -> Any:
    """The class that an option names by its import path."""
    with _importing(settings[key], key):
        found = get_object(str(settings[key]))
    if not (isinstance(found, type) and issubclass(found, base)):
        raise settings.refuse(key, f"a subclass of {base.__module__}.{base.__name__}")
    return found


def factory(settings: Settings, key: str) -> "partial[Any]":
    """The class or function that a config section names, with the section's other keys as its arguments."""
    section = settings[key]
    if not isinstance(section, Mapping) or "_target_" not in section:
        raise settings.refuse(key, "a section with a _target_")
    with _importing(section["_target_"], key):
        target = get_object(str(section["_target_"]))
        arguments = {name: built(value) for name, value in section.items() if name != "_target_"}
    try:
        inspect.signature(target).bind_partial(**arguments)
    except TypeError as error:
        raise InputError(f"{key} does not suit {section['_target_']}: {error}.") from None
    return partial(target, **arguments)


def built(value: Any) -> Any:
    """An option's value, with any `_target_` in it instantiated."""
    if isinstance(value, list):
        return [built(item) for item in value]
    return instantiate(value, _convert_="all") if isinstance(value, Mapping) and "_target_" in value else value


def own_network(settings: Settings) -> "partial[Any] | None":
    return factory(settings, "model.network") if settings.is_set("model.network") else None
