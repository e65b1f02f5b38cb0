"""All of Hydra and OmegaConf: composing, the grammar of overrides, and instantiating.

Hydra's own entry points bring global state, output folders and logging, so this uses its internals instead.
"""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import hydra.utils
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import _locate, create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, InstantiationException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from cv_pipeline.config.conf_folder import CONF, flattened, groups, keys_in_files
from cv_pipeline.config.section import UnknownKey
from cv_pipeline.config.sections import CHOSEN_BY_TASK, OPTIONS, Config
from cv_pipeline.errors import InputError

_LARGEST = 2**63


def _escaped(value: Any) -> Any:
    """OmegaConf would replace `${…}` with a config value or an environment variable."""
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(item) for item in value]
    return re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", value) if isinstance(value, str) else value


def quoted(text: str) -> str:
    """As the value of an override, in which it stays text."""
    return QuotedString(_escaped(text), Quote.single).with_quotes()


def to_yaml(values: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(_escaped(values))


def combinations(overrides: Sequence[str]) -> list[list[str]]:
    """The overrides of each job of a multirun."""
    try:
        return BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(list(overrides)), None)[0]
    except HydraException as error:
        raise InputError(f"Cannot read the options: {str(error).splitlines()[0]}") from None


def locate(import_path: str) -> Any:
    """Raises ImportError or ValueError."""
    return _locate(import_path)


def instantiate(section: Mapping[str, Any]) -> Any:
    try:
        return hydra.utils.instantiate(_escaped(section), _convert_="all")
    except InstantiationException as error:
        raise InputError(f"Cannot build {section['_target_']}: {error.__cause__ or error}") from None


def _unknown_key(key: str) -> InputError:
    close = difflib.get_close_matches(key, {*keys_in_files(), *groups()} - {key}, 1, 0.7)
    hints = [f"Did you mean {close[0]}?"] if close else ["--cfg job lists the options."]
    if key.startswith(("sweep.space", *(name for name, option in OPTIONS.items() if option.traits.is_rest))):
        hints.append(f"To pass it on all the same, write +{key}=.")
    return InputError(" ".join([f"There is no option {key}.", *hints]))


def _loader(config_dirs: Sequence[Path], config_path: Path | None) -> ConfigLoaderImpl:
    search_path = create_config_search_path(str(CONF))
    for folder in (*config_dirs, *filter(None, [config_path])):
        if not folder.is_dir():
            raise InputError(f"The config folder {folder} does not exist.")
    for folder in config_dirs:
        search_path.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery(provider="schema"))
    if config_path:
        search_path.prepend("command-line", f"file://{config_path.resolve()}")
    return ConfigLoaderImpl(search_path)


def _parsed(overrides: Sequence[str]) -> list[Override]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    for one in parsed:
        if one.key_or_group.partition(".")[0].partition("/")[0] == "hydra":
            raise InputError(f"{one.input_line} would have no effect. run_dir= chooses the output folder.")
        if one.is_sweep_override():
            raise InputError(f"{one.input_line} gives several values. Add --multirun, or write a list as [a,b].")
    return parsed


def _from_files(loader: ConfigLoaderImpl, name: str, choices: list[str]) -> DictConfig:
    """The YAML files for these choices of groups, ready for single values to be overridden."""
    config = loader.load_configuration(name, choices, RunMode.RUN)
    with open_dict(config):
        del config["hydra"]
        for key, option in OPTIONS.items():
            if option.traits.if_absent is not MISSING and OmegaConf.select(config, key, default=MISSING) is MISSING:
                OmegaConf.update(config, key, option.traits.if_absent)
        if "recipe" in config and config.model.loss is not None:
            # An architecture's own loss takes the place of the task's, but not of one that the user chose.
            chosen = loader.compute_defaults_list(name, choices, RunMode.RUN).overrides.override_metadata.get("loss")
            if chosen is None or str(chosen.containing_config_path).startswith("task/"):
                config.loss = config.model.loss
            config.model.loss = None
    for key, option in OPTIONS.items():
        if option.traits.open_ended and isinstance(node := OmegaConf.select(config, key), DictConfig):
            OmegaConf.set_struct(node, False)
    return config


def _values(loader: ConfigLoaderImpl, name: str, overrides: Sequence[str]) -> dict[str, Any]:
    choices, changes = [], []
    for one in _parsed(overrides):
        if loader.repository.group_exists(one.key_or_group) and not isinstance(one.value(), dict):
            if isinstance(one.value(), list) and not all(isinstance(name, str) for name in one.value()):  # type: ignore[union-attr]
                raise InputError(f"{one.input_line} is not valid. Give the name of a file of that group.")
            choices.append(str(one.input_line))
        else:
            changes.append(one)
    config = _from_files(loader, name, choices)
    has_task = OmegaConf.select(config, "recipe.module") is not None
    changes = [one for one in changes if has_task or one.key_or_group.partition(".")[0] not in CHOSEN_BY_TASK]
    ConfigLoaderImpl._apply_overrides_to_config(changes, config)
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for key, value in flattened(values).items():
        if any(type(one) is int and abs(one) > _LARGEST for one in (value if isinstance(value, list) else [value])):
            raise InputError(f"{key} is too large a number. Give one under {_LARGEST:.0e}.")
    return dict(values) | ({} if has_task else dict.fromkeys(CHOSEN_BY_TASK))


def compose(
    overrides: Sequence[str], config_dirs: Sequence[Path], config_name: str, config_path: Path | None
) -> Config:
    """Until a task is chosen, the sections that come with it are None, and overrides of their keys wait."""
    setup_globals()
    if (
        config_path
        and config_path.is_dir()
        and not (config_path / f"{config_name.removesuffix('.yaml')}.yaml").is_file()
    ):
        raise InputError(
            f"--config-path {config_path} holds no {config_name.removesuffix('.yaml')}.yaml. Give a run's folder, "
            "or use --config-dir for a folder of config groups."
        )
    try:
        return Config.parse(_values(_loader(config_dirs, config_path), config_name, overrides))
    except UnknownKey as error:
        # `+key=` and users' YAML files can add keys that nothing would read.
        raise _unknown_key(str(error)) from None
    except InputError:
        raise
    except OverrideParseException as error:
        raise InputError(
            f"Cannot read {error.override}. Put text with special characters in quotes: \"key='value'\"."
        ) from None
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        choices = f" Choose one of: {', '.join(error.options)}." if error.options else ""
        raise InputError(f"There is no {group + '=' if group else 'config called '}{name}.{choices}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        if unknown := re.match(r"Could not override '([^']+)'\.\s+To append to your config", str(error)):
            raise _unknown_key(unknown[1]) from None
        if config_path and (chosen := re.match(r"Could not override '([^']+)'\. No match in the defaults", str(error))):
            raise InputError(
                f"{chosen[1]}= chooses a file of a config group, and --config-path has that group's values already. "
                f"Change them one by one, as {chosen[1]}.KEY=VALUE, or leave out --config-path."
            ) from None
        raise InputError(
            f"Cannot compose the config: {' '.join(f'{error} {error.__cause__ or str()}'.split())[:400]}"
        ) from None
