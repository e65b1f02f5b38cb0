"""Typed sections of the config. A wrong value gets a message that names its key."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Final, Literal, NamedTuple, Self, TypeVar, Union, get_args, get_origin

from cv_pipeline.errors import InputError

Auto = Literal["auto"]
AUTO: Final = "auto"
Names = tuple[str, ...]
Value = TypeVar("Value")

_UNBOUNDED = 2**31 - 1
_LIVE = re.compile(r"[0-9]{1,2}|[a-zA-Z][a-zA-Z0-9+]+://.+")


class Traits(NamedTuple):
    """What is true of a key, besides its type."""

    low: float = 0
    high: float = _UNBOUNDED
    choices: Collection[Any] = ()
    hint: str = ""
    """What to give, where the type does not say it well."""
    as_typed: bool = False
    """The user's text, which Hydra's grammar must not touch. Paths always are."""
    may_be_live: bool = False
    """For a path: a camera's number or a URL stays text, unless a file has that name."""
    typed_keys: tuple[str, ...] = ()
    """The keys under this one that map names, taken as typed, to values."""
    text_keys: tuple[str, ...] = ()
    list_keys: tuple[str, ...] = ()
    """The keys under this one that are the user's text, and lists of it."""
    open_ended: bool = False
    """Keys can be added under this one without a `+`."""
    saved: bool = True
    """Whether a run's `config.yaml` keeps it."""
    in_model: bool = False
    """The model file keeps it, and it fills in for a later command that leaves it out."""
    may_change_on_resume: bool = False
    fixed_in_sweep: bool = False
    """It would change what the trials are scored on, or where they run."""
    if_absent: Any = MISSING
    """What is meant by a config that was stored before this key existed."""
    is_rest: bool = False


def option(**traits: Any) -> Any:
    return field(metadata={"traits": Traits(**traits)})


def rest() -> Any:
    """For a section's other keys, which are the arguments of a class that checks them itself."""
    return option(is_rest=True)


class Option(NamedTuple):
    types: tuple[Any, ...]
    traits: Traits

    @property
    def section(self) -> "type[Section] | None":
        return next((one for one in self.types if isinstance(one, type) and issubclass(one, Section)), None)

    def has(self, origin: type) -> bool:
        return any((get_origin(one) or one) is origin for one in self.types)


class UnknownKey(InputError):
    """Its argument is the key. Whoever knows all the keys gives the message."""


def refusal(key: str, value: Any, wanted: str) -> InputError:
    return InputError(f"{key}={'null' if value is None else value} is not valid. Give {wanted}.")


def settled(value: Value | Auto) -> Value:
    """An option of a plan's config, where planning has replaced `auto` with a value."""
    assert value != AUTO
    return value


def _wanted(kind: Any, traits: Traits) -> str:
    limits = f"from {traits.low:g}" + (f" to {traits.high:g}" if traits.high < _UNBOUNDED else " up")
    if choices := traits.choices or get_args(kind) * (get_origin(kind) is Literal):
        return f"one of: {', '.join(map(str, choices))}"
    if get_origin(kind) is tuple:
        return f"a list as [a,b], each {_wanted(get_args(kind)[0], traits)}"
    described = {bool: "true or false", int: f"a whole number {limits}", float: f"a number {limits}", Path: "a path"}
    return described.get(kind, "a section" if get_origin(kind) is Mapping else "text")


def _converted(kind: Any, value: Any, traits: Traits) -> Any:
    """Raises ValueError or TypeError if `value` is no `kind`."""
    origin, inner = get_origin(kind), get_args(kind)
    if (kind is Any and not traits.choices) or (kind is bool and isinstance(value, bool)):
        return value
    if origin is tuple and value is not None and (value != [] or inner[0] not in (float, int)):
        return tuple(_converted(inner[0], one, traits) for one in (value if isinstance(value, list) else [value]))
    if origin is Mapping:
        return {str(name): _converted(inner[1], one, traits) for name, one in dict(value).items()}
    if choices := traits.choices or inner * (origin is Literal):
        return [*choices][[*choices].index(value)]
    if kind is int and type(value) is float and value.is_integer():
        value = int(value)
    if kind in (int, float) and type(value) in (int, kind) and traits.low <= value and math.isfinite(value):
        if value <= traits.high or (kind is float and traits.high == _UNBOUNDED):
            return kind(value)
    elif kind in (str, Path) and not isinstance(value, list | dict | NoneType) and (kind is str or value != ""):
        is_live = traits.may_be_live and _LIVE.fullmatch(str(value)) and not os.path.exists(str(value))
        return str(value) if kind is str or is_live else Path(str(value)).absolute()
    raise ValueError(value)


def _parsed(key: str, value: Any, option: Option) -> Any:
    if Auto in option.types and (value == AUTO or (value is None and NoneType not in option.types)):
        return AUTO
    if value is None and NoneType in option.types:
        return None
    if section := option.section:
        return section.parse(value, key)
    kind = next(one for one in option.types if one not in (Auto, NoneType))
    try:
        return _converted(kind, value, option.traits)
    except (TypeError, ValueError, OverflowError):
        raise refusal(key, value, option.traits.hint or _wanted(kind, option.traits)) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Section):
        return value.to_values()
    return list(value) if isinstance(value, tuple) else str(value) if isinstance(value, Path) else value


@dataclass(frozen=True)
class Section:
    @classmethod
    def own_options(cls) -> dict[str, Option]:
        def members(kind: Any) -> tuple[Any, ...]:
            return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)

        return {one.name: Option(members(one.type), one.metadata.get("traits", Traits())) for one in fields(cls)}

    @classmethod
    def all_options(cls, prefix: str = "") -> Iterator[tuple[str, Option]]:
        """By their dotted keys, with those of inner sections. A `rest` has its section's key, with a dot."""
        for name, option in cls.own_options().items():
            yield prefix + name * (not option.traits.is_rest), option
            if section := option.section:
                yield from section.all_options(f"{prefix}{name}.")

    @classmethod
    def parse(cls, values: Any, key: str = "") -> Self:
        if not isinstance(values, Mapping):
            raise refusal(key, values, "a section")
        options, prefix = cls.own_options(), f"{key}." if key else ""
        named = {name: option for name, option in options.items() if not option.traits.is_rest}
        others = {name: value for name, value in values.items() if name not in named}
        if others and len(named) == len(options):
            raise UnknownKey(f"{prefix}{next(iter(others))}")
        if lacking := [name for name in named if name not in values]:
            raise InputError(
                f"The config lacks {prefix}{lacking[0]}. "
                "Start a file of your own from a built-in one, with `defaults:`."
            )
        parsed = {name: _parsed(prefix + name, values[name], option) for name, option in named.items()}
        return cls(**parsed, **dict.fromkeys(options.keys() - named.keys(), others))

    def to_values(self) -> dict[str, Any]:
        """As `parse` takes them."""
        values: dict[str, Any] = {}
        for name, option in self.own_options().items():
            values |= getattr(self, name) if option.traits.is_rest else {name: _plain(getattr(self, name))}
        return values

    def get(self, key: str) -> Any:
        name, _, inner = key.partition(".")
        return getattr(self, name).get(inner) if inner else getattr(self, name)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other values for these dotted keys, which are checked as the user's are."""
        return self._updated(changes, "")

    def _updated(self, changes: Mapping[str, Any], prefix: str) -> Self:
        new, options = dict[str, Any](), self.own_options()
        for key, value in changes.items():
            name, _, inner = key.partition(".")
            if inner:
                new[name] = new.get(name, getattr(self, name))._updated({inner: value}, f"{prefix}{name}.")
            else:
                new[name] = _parsed(prefix + name, value, options[name])
        return replace(self, **new)

    def settle(self, values: Mapping[str, Any]) -> Self:
        """A copy in which those of the keys that are `auto` have these values."""
        return self.updated({key: value for key, value in values.items() if self.get(key) == AUTO})
