"""Importing and building the things that a config names."""

import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from cv_pipeline.config.composition import instantiate, locate
from cv_pipeline.config.section import refusal
from cv_pipeline.config.sections import Component
from cv_pipeline.errors import InputError


@contextmanager
def _importing(name: object, key: str) -> Iterator[None]:
    # The console script, unlike `python -m`, would not find a user's module in the working directory.
    sys.path.append(folder := os.getcwd())
    try:
        yield
    except InputError:
        raise
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot import {name} for {key}: {error.__cause__ or error}") from None
    finally:
        del sys.path[-1 - sys.path[::-1].index(folder)]


def subclass(name: str, key: str, base: type) -> Any:
    """The class that the option `key` names by its import path."""
    with _importing(name, key):
        found = locate(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise refusal(key, name, f"a subclass of {base.__module__}.{base.__name__}")
    return found


def factory(component: Component, key: str) -> "partial[Any]":
    """The class or function that the section `key` names, with the section's other keys as its arguments."""
    with _importing(component._target_, key):
        target = locate(component._target_)
        arguments = {name: built(value) for name, value in component.to_values().items() if name != "_target_"}
    try:
        inspect.signature(target).bind_partial(**arguments)
    except TypeError as error:
        raise InputError(f"{key} does not suit {component._target_}: {error}.") from None
    return partial(target, **arguments)


def built(value: Any) -> Any:
    """An option's value, with any `_target_` in it instantiated."""
    if isinstance(value, list):
        return [built(item) for item in value]
    return instantiate(value) if isinstance(value, Mapping) and "_target_" in value else value


def own_arguments(own: type, built_in: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `options` that a constructor of a user's class names, and that of the built-in one does not."""
    classes = [one for one in own.__mro__ if one not in built_in.__mro__]
    named = {name for one in classes for name in inspect.signature(one).parameters}
    return {name: built(options[name]) for name in options if name in named - {*inspect.signature(built_in).parameters}}
