"""What a verb is given."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cv_pipeline.config.composition import compose, to_yaml
from cv_pipeline.config.overrides import PATH_KEYS, key_of, literal
from cv_pipeline.config.sections import OPTIONS, Config
from cv_pipeline.files import write_text


@dataclass(frozen=True)
class Request:
    overrides: Sequence[str] = ()
    config_dirs: Sequence[Path] = ()
    """The user's own folders of config groups."""
    config_name: str = "config"
    config_path: Path | None = None
    """A folder whose files come before the built-in ones."""
    group: str | None = None
    """The multirun or the sweep that this job belongs to."""
    started: float = field(default_factory=time.monotonic)
    """When the budget's clock began."""
    owns_process: bool = False
    """Whether it may change the whole process's settings, as the command line may."""
    verb: str | None = None
    """Where the overrides are the user's, and each must have an effect on this verb."""
    earlier_splits: Path | None = None
    """The `splits.csv` of the run that is resumed."""

    @cached_property
    def config(self) -> Config:
        return compose(self.overrides, self.config_dirs, self.config_name, self.config_path)

    def with_overrides(self, *overrides: str) -> Self:
        """In place of any for the same keys."""
        keys = set(map(key_of, overrides))
        return replace(self, overrides=[*(one for one in self.overrides if key_of(one) not in keys), *overrides])

    def for_task(self, task: str) -> Self:
        """With the task that the labels are for, unless one is chosen already."""
        return self if self.config.recipe else self.with_overrides(f"task={task}")

    def to_json(self) -> dict[str, Any]:
        """Such that it means the same from any directory."""
        paths = (f"{key}={literal(path)}" for key in PATH_KEYS if (path := self.config.get(key)))
        return {
            "overrides": self.with_overrides(*paths).overrides,
            "config_dirs": [str(one.absolute()) for one in self.config_dirs],
            "config_name": self.config_name,
            "config_path": self.config_path and str(self.config_path.absolute()),
            "group": self.group,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        folders, path = list(map(Path, stored["config_dirs"])), stored["config_path"] and Path(stored["config_path"])
        return cls(stored["overrides"], folders, stored["config_name"], path, stored["group"])


def save_config(config: Config, folder: Path) -> str:
    """Write `config.yaml` so that it repeats the run from any directory, into a new folder, and return its text."""
    saved = config.updated({key: None for key, option in OPTIONS.items() if not option.traits.saved})
    write_text(folder / "config.yaml", text := to_yaml(saved.to_values()))
    return text
