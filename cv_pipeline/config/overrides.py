"""Hydra overrides from the command line and from Python, with users' text kept as text."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cv_pipeline.config.composition import quoted
from cv_pipeline.config.sections import OPTIONS, Component, keys_that
from cv_pipeline.errors import InputError

PATH_KEYS = [key for key, option in OPTIONS.items() if option.has(Path)]


def _inner_keys(trait: str) -> list[str]:
    return [f"{key}.{inner}" for key, option in OPTIONS.items() for inner in getattr(option.traits, trait)]


_AS_TYPED = [*keys_that("as_typed"), *_inner_keys("list_keys")]
_FREE_TEXT = _inner_keys("text_keys")
_NAME_LISTS = [*(key for key in keys_that("as_typed") if OPTIONS[key].has(tuple)), *_inner_keys("list_keys")]
_NAME_MAPS = [*(key for key in keys_that("as_typed") if OPTIONS[key].has(Mapping)), *_inner_keys("typed_keys")]
_GIVEN_WHOLE = [key for key, option in OPTIONS.items() if option.section is Component and "." in key]
"""These are null by default, so there is no section whose keys could be set one by one."""


def literal(value: Any) -> str:
    """A Python value in Hydra's grammar."""
    if isinstance(value, str | os.PathLike):
        return quoted(os.fspath(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return "[" + ",".join(map(literal, value)) + "]"
    return "null" if value is None else str(value)


def from_options(options: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """`{"data": {"size": 96}}` gives `data.size=96`."""
    for name, value in options.items():
        if isinstance(value, Mapping) and prefix + name in _NAME_MAPS:
            # As pairs, because Hydra's keys cannot hold any text.
            yield f"{prefix}{name}={literal(list(value.items()))}"
        elif isinstance(value, Mapping) and prefix + name not in _GIVEN_WHOLE:
            yield from from_options(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={literal(value)}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_override(argument: str) -> bool:
    """As against a run's folder, whose name may hold `=` too."""
    return "=" in argument and not Path(argument).is_dir()


def with_text_quoted(override: str, *, sweeping: bool = False) -> str:
    """Paths and names are taken as typed, where Hydra would want quotes or see numbers."""
    left, equals, value = override.partition("=")
    if not equals and not override.startswith("~"):
        raise InputError(f"'{override}' is not an option. Write options as KEY=VALUE, such as data.root={override}.")
    key = key_of(override)
    if value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return override
    if key in (*_NAME_LISTS, *_NAME_MAPS) and re.fullmatch(r"[\[{].*[\]}]", value):
        if re.search(r"['\"]|\],\[", value) or not value[1:-1]:
            return override
        names = [name.strip() for name in value[1:-1].split(",")]
        pairs = [[side.strip() for side in name.split(":")] for name in names]
        # A bare null is no name. A class may still be called so, in quotes.
        pairs = [[*pair[:-1], "" if pair[-1] in ("null", "~") else pair[-1]] for pair in pairs]
        return f"{left}={literal(names if key in _NAME_LISTS else pairs)}"
    if key in PATH_KEYS:
        paths = value.split(",") if sweeping and not os.path.exists(value) else [value]
        return f"{left}={','.join(literal(os.path.expanduser(path)) for path in paths)}"
    if key in _FREE_TEXT and "${" not in value and not (sweeping and "," in value):
        # A run's name may be made of other options, as in logger.name=seed-${seed}.
        return f"{left}={literal(value)}"
    is_several = key in _NAME_LISTS and "," in value and not key.startswith("data.columns.")
    return f"{left}={literal(value)}" if key in _AS_TYPED and not is_several else override
