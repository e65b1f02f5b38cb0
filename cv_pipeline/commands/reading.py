"""The typed arguments that several verbs read from the config."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from platformdirs import user_cache_path

from cv_pipeline.commands.building import own_network
from cv_pipeline.commands.compose import CHECKOUT
from cv_pipeline.commands.settings import Settings
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.synthetic import built_in_data
from cv_pipeline.errors import InputError
from cv_pipeline.inference.loading import load_predictor
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.targets import KIND_OF_TASK

if TYPE_CHECKING:
    from cv_pipeline.scoring.scores import ScoringOptions

_SPLIT_DEFAULTS = {"split_seed": 0, "val_share": 0.15, "test_share": 0.15}


def chosen_task(settings: Settings) -> str | None:
    return settings.choice("task", KIND_OF_TASK) if settings.is_set("task") else None


def data_options(settings: Settings, task: str | None, stored: Mapping[str, Any] | None = None) -> DataOptions:
    """`stored` are a model's own options, which `auto` follows so that its test images stay test images."""
    for name, default in _SPLIT_DEFAULTS.items():
        settings.settle(f"data.{name}", (stored or {}).get(name, default))
    if stored:
        settings.settle("data.void", stored["void"])
        settings["data.classes"] = settings["data.classes"] or stored["classes"]
    cache_dir = settings.path("cache_dir") or user_cache_path("cv-pipeline")
    root = settings.path("data.root")
    return DataOptions(
        cache_dir=cache_dir,
        format=str(settings["data.format"]) if settings.is_set("data.format") else None,
        classes=settings.texts("data.classes"),
        void=settings.texts("data.void"),
        split_seed=settings.integer("data.split_seed", high=2**63),
        val_share=settings.number("data.val_share", 0.01, 0.5),
        test_share=settings.number("data.test_share", 0, 0.45),
        max_lost_share=settings.number("data.max_lost_share", 0, 1),
        root=root or built_in_data(_built_in_home(cache_dir), task or "classification"),
    )


def _built_in_home(cache_dir: Path) -> Path:
    return CHECKOUT / "data" if CHECKOUT and Path.cwd().resolve().is_relative_to(CHECKOUT) else cache_dir / "data"


def options_to_store(options: DataOptions) -> dict[str, Any]:
    return {name: getattr(options, name) for name in (*_SPLIT_DEFAULTS, "classes", "void")}


def chosen_size(settings: Settings) -> int | None:
    return settings.integer("data.size", 16, 4096) if settings.is_set("data.size") else None


def chosen_threshold(settings: Settings) -> float | Literal["auto"]:
    return settings.number("threshold", 0, 1) if settings.is_set("threshold") else "auto"


def predictor_for(settings: Settings, key: str) -> Predictor:
    return load_predictor(settings.file(key), own_network(settings), str(settings["trainer.accelerator"]))


def scoring_options(settings: Settings) -> "ScoringOptions":
    precision, recall = (
        settings.number(key, 0, 1) if settings.is_set(key) else None
        for key in ("scoring.min_precision", "scoring.min_recall")
    )
    if precision is not None and recall is not None:
        raise InputError(
            "Give scoring.min_precision or scoring.min_recall, not both: one threshold cannot promise both."
        )
    ious = settings.numbers("scoring.iou", 0.01, 1)
    from cv_pipeline.scoring.scores import ScoringOptions

    return ScoringOptions(ious=ious, min_precision=precision, min_recall=recall)
