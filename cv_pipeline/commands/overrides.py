"""Hydra overrides from the command line and from Python, with users' text kept as text."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from cv_pipeline.errors import InputError

PATH_KEYS = (
    "data.root",
    "data.exclude",
    "data.splits",
    "model.weights",
    "weights",
    "predictions",
    "against",
    "classifier",
    "source",
    "run_dir",
    "resume",
    "cache_dir",
)
_TEXT_KEY = re.compile(
    r"scoring\.(positive|background)|data\.(groups|delimiter|columns\.(image|label)|((train|val|test)\.)?(images|labels))"
)
_NAME_LISTS = ("data.classes", "data.colours", "data.drop", "data.void", "data.columns.box", "data.columns.label")
_NAME_MAPS = ("data.rename", "loss.class_weights")


def without_interpolation(text: str) -> str:
    """Escape `${`, which OmegaConf would replace with a config value or an environment variable."""
    return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", text)


def literal(value: Any) -> str:
    """A Python value in Hydra's grammar."""
    if isinstance(value, str | os.PathLike):
        return QuotedString(without_interpolation(os.fspath(value)), Quote.single).with_quotes()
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
        elif isinstance(value, Mapping) and prefix + name != "model.network":
            yield from from_options(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}={literal(value)}"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def with_paths_quoted(override: str, *, sweeping: bool = False) -> str:
    """Paths and names are taken as typed, where Hydra would want quotes or see numbers."""
    left, equals, value = override.partition("=")
    if not equals and not override.startswith("~"):
        raise InputError(f"'{override}' is not an option. Write options as KEY=VALUE, such as data.root={override}.")
    key = key_of(override)
    if re.fullmatch(r"[\[{][^'\"]+[\]}]", value) and key in (*_NAME_LISTS, *_NAME_MAPS) and "],[" not in value:
        names = [name.strip() for name in value[1:-1].split(",")]
        pairs = [[side.strip() for side in name.split(":")] for name in names]
        return f"{left}={literal(names if key in _NAME_LISTS else pairs)}"
    if not (key in PATH_KEYS or _TEXT_KEY.fullmatch(key)) or value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return override
    if key not in PATH_KEYS:
        return f"{left}={literal(value)}"
    paths = value.split(",") if sweeping and not os.path.exists(value) else [value]
    return f"{left}={','.join(literal(os.path.expanduser(path)) for path in paths)}"


def sweep(overrides: Sequence[str]) -> list[list[str]]:
    """The overrides of each job of a multirun."""
    try:
        return BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(list(overrides)), None)[0]
    except HydraException as error:
        raise InputError(f"Cannot read the options: {str(error).splitlines()[0]}") from None
