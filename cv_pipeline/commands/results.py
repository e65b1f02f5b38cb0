"""What the verbs that score have in common at their end."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cv_pipeline.commands.overrides import PATH_KEYS
from cv_pipeline.commands.settings import Settings
from cv_pipeline.console import say
from cv_pipeline.files import write_text

if TYPE_CHECKING:
    from cv_pipeline.scoring.evaluation import Evaluation


def save_config(settings: Settings, folder: Path) -> str:
    """Write `config.yaml` so that it repeats the run from any directory, into a new folder, and return its text."""
    saved = Settings(settings.values)
    for key in PATH_KEYS:
        saved[key] = str(path) if (path := saved.path(key)) and key not in ("run_dir", "resume") else None
    write_text(folder / "config.yaml", text := saved.to_yaml())
    return text


def show_scores(evaluations: Mapping[str, "Evaluation"]) -> None:
    say(f"\n{list(evaluations.values())[-1].table_text()}\n")
    for evaluation in evaluations.values():
        say(evaluation.headline_text())
