"""Composing the config with Hydra, without its global state, output folders or logging."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cv_pipeline.commands.overrides import key_of
from cv_pipeline.commands.settings import Settings, flattened
from cv_pipeline.errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent
CHECKOUT = None if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
"""The repository, unless this is an installed copy."""
CONF = (CHECKOUT or _PACKAGE) / "conf"

_CHOSEN_BY_TASK = ("loss", "augment", "recipe")
_OPEN_SECTIONS = ("loss", "optimizer", "trainer", "logger", "model.network", "sweep.space", "data.rename")
"""Their keys are the arguments of a class, which checks them itself."""


def groups() -> dict[str, list[str]]:
    return {
        folder.name: sorted(file.stem for file in folder.glob("*.yaml"))
        for folder in sorted(CONF.iterdir())
        if folder.is_dir()
    }


@cache
def _known_keys() -> set[str]:
    keys: set[str] = set()
    for file in CONF.rglob("*.yaml"):
        text = file.read_text(encoding="utf-8")
        content = yaml.load(text, yaml.CSafeLoader) or {}
        is_global = file.parent == CONF or text.startswith("# @package _global_")
        content.pop("defaults", None)
        keys.update(flattened(content if is_global else {file.parent.name: content}))
    return keys


def _unknown_key(key: str) -> InputError:
    close = difflib.get_close_matches(key, {*_known_keys(), *groups()} - {key}, 1, 0.7)
    hints = [f"Did you mean {close[0]}?"] if close else ["--cfg job lists the options."]
    if key.startswith(_OPEN_SECTIONS):
        hints.append(f"To pass it on all the same, write +{key}=.")
    return InputError(" ".join([f"There is no option {key}.", *hints]))


@dataclass(frozen=True)
class Composer:
    overrides: Sequence[str] = ()
    config_dirs: Sequence[Path] = field(default_factory=tuple)
    """The user's own folders of config groups."""
    config_name: str = "config"
    config_path: Path | None = None
    """A folder whose files come before the built-in ones."""

    def before_task(self) -> Settings:
        """All that can be known before the data has told the task."""
        return Settings(self._without_task.values)

    @cached_property
    def _without_task(self) -> Settings:
        return self._compose([one for one in self.overrides if key_of(one).partition(".")[0] not in _CHOSEN_BY_TASK])

    def for_task(self, task: str) -> Settings:
        if "recipe" in self._without_task.values:
            # The task's file is in already, as it is in a run's saved config, which has no groups to choose from.
            return self._compose(list(self.overrides))
        return self._compose([*(one for one in self.overrides if key_of(one) != "task"), f"task={task}"])

    def _loader(self) -> ConfigLoaderImpl:
        search_path = create_config_search_path(str(CONF))
        for folder in (*self.config_dirs, *filter(None, [self.config_path])):
            if not folder.is_dir():
                raise InputError(f"The config folder {folder} does not exist.")
        for folder in self.config_dirs:
            search_path.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery(provider="schema"))
        if self.config_path:
            search_path.prepend("command-line", f"file://{self.config_path.resolve()}")
        return ConfigLoaderImpl(search_path)

    def _compose(self, overrides: list[str]) -> Settings:
        setup_globals()
        try:
            for parsed in OverridesParser.create().parse_overrides(overrides):
                if parsed.key_or_group.partition(".")[0].partition("/")[0] == "hydra":
                    raise InputError(f"{parsed.input_line} would have no effect. run_dir= chooses the output folder.")
                if parsed.is_sweep_override():
                    raise InputError(
                        f"{parsed.input_line} gives several values. Add --multirun, or write a list as [a,b]."
                    )
            config = self._loader().load_configuration(self.config_name, overrides, RunMode.RUN)
            OmegaConf.set_struct(config, False)
            del config["hydra"]
            values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        except OverrideParseException as error:
            raise InputError(
                f"Cannot read {error.override}. Put text with special characters in quotes: \"key='value'\"."
            ) from None
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            choices = f" Choose one of: {', '.join(error.options)}." if error.options else ""
            raise InputError(f"There is no {group + '=' if group else 'config called '}{name}.{choices}") from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            if unknown := re.match(r"Could not override '([^']+)'\.\s+To append to your config", str(error)):
                raise _unknown_key(unknown[1]) from None
            raise InputError(
                f"Cannot compose the config: {' '.join(f'{error} {error.__cause__ or str()}'.split())[:400]}"
            ) from None
        # `+key=` and users' YAML files can add keys that nothing would read.
        for key in flattened(values):
            if key not in _known_keys() and not key.startswith(_OPEN_SECTIONS):
                raise _unknown_key(key)
        return Settings(values)
