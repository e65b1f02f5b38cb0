"""Finished training runs, as their folders describe them."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cv_pipeline.build.history import history_of
from cv_pipeline.config.conf_folder import flattened
from cv_pipeline.config.request import Request
from cv_pipeline.config.sections import Config
from cv_pipeline.data.dataset.history import History
from cv_pipeline.errors import InputError
from cv_pipeline.files import OUTPUT_MARKER, parse_json, read_text
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.loading import read_card
from cv_pipeline.launch.run_folder import TIME_FILE
from cv_pipeline.records import OwnScore

_PARTS = (OUTPUT_MARKER, "config.yaml", "dataset.json", "metrics.json", "model.safetensors")
_NOT_COMPARED = ("cache_dir", "cache_gb", "logger.", "report.", "trainer.enable_")


@dataclass(frozen=True)
class PastRun:
    folder: Path
    name: str
    cache_dir: Path

    def _json(self, name: str) -> Any:
        return parse_json(read_text(self.folder / name), self.folder / name)

    @property
    def weights(self) -> Path:
        return self.folder / "model.safetensors"

    @cached_property
    def card(self) -> ModelCard:
        return read_card(self.weights)

    @cached_property
    def history(self) -> History:
        return history_of(self.weights, self.card, self.cache_dir)

    @cached_property
    def config(self) -> Config:
        return Request(config_path=self.folder).config

    @property
    def options(self) -> dict[str, str]:
        values = flattened(self.config.to_values()).items()
        return {
            key: json.dumps(one, ensure_ascii=False).strip('"')
            for key, one in values
            if not key.startswith(_NOT_COMPARED)
        }

    @property
    def data(self) -> dict[str, str]:
        """What it had of each split."""
        described, facts = self._json("dataset.json"), {}
        for split, one in described["splits"].items():
            facts[f"{split} images"] = f"{one['images']:,}"
            facts |= {f"{split} labels of {name}": f"{count:,}" for name, count in one["labels"].items()}
        return facts | {
            f"corrected {split} images": f"{count:,}"
            for split, count in described.get("corrected", {}).items()
            if count
        }

    @property
    def seconds(self) -> float | None:
        """None for a run that was resumed, or that is of release 0.1."""
        took = self._json(TIME_FILE) if (self.folder / TIME_FILE).exists() else None
        return None if took is None or took["resumed"] else float(took["seconds"])

    @property
    def own_score(self) -> OwnScore:
        split, scores = list(self._json("metrics.json").items())[-1]
        name, value = next(iter(scores.items()))
        return OwnScore(split, name, value, scores.get("intervals", {}).get(name, []))

    def shares_images_with(self, other: "PastRun") -> bool:
        ours, theirs = (frozenset().union(*one.history.prints.values()) for one in (self, other))
        return self.card.task == other.card.task and not ours.isdisjoint(theirs)


def _is_finished(folder: Path) -> bool:
    """`evaluate` may leave all the same files, but no verb to resume."""
    return all((folder / name).is_file() for name in _PARTS) and '"train"' in read_text(folder / OUTPUT_MARKER)


def _runs_in(folder: Path) -> Iterator[Path]:
    """Itself, or those in it, which may be the jobs of a multirun."""
    found = (path.parent for pattern in ("", "*/", "*/*/") for path in folder.glob(f"{pattern}model.safetensors"))
    return filter(_is_finished, found)


def find_runs(named: Sequence[Path], cache_dir: Path) -> list[PastRun]:
    """Those named, in their order, or else all under `runs/`, the oldest first."""
    folders: list[Path] = []
    for one in named or [Path("runs")]:
        if not (found := sorted(_runs_in(one), key=lambda folder: ((folder / "metrics.json").stat().st_mtime, folder))):
            raise InputError(f"{one} holds no finished training run. Name the folders that `train` printed.")
        folders += (folder.resolve() for folder in found)
    folders = list(dict.fromkeys(folders))
    top = Path(os.path.commonpath([folder.parent for folder in folders]))
    return [PastRun(folder, folder.relative_to(top).as_posix(), cache_dir) for folder in folders]


def comparable_groups(runs: Sequence[PastRun]) -> list[list[PastRun]]:
    """Runs for one task on data that overlaps."""
    groups: list[list[PastRun]] = []
    for run in runs:
        if group := next((one for one in groups if any(map(run.shares_images_with, one))), None):
            group.append(run)
        else:
            groups.append([run])
    return groups
