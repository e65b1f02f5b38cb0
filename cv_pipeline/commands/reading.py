"""The typed arguments that several verbs read from the config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from cv_pipeline.commands.building import own_network
from cv_pipeline.commands.compose import CHECKOUT
from cv_pipeline.commands.settings import Settings
from cv_pipeline.data.options import DataOptions, Part
from cv_pipeline.data.public import PUBLIC_SETS, public_data
from cv_pipeline.data.sizing import Crop
from cv_pipeline.data.synthetic import built_in_data
from cv_pipeline.errors import InputError
from cv_pipeline.inference.loading import load_predictor
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.records import SPLITS
from cv_pipeline.targets import KIND_OF_TASK, Threshold

_SPLIT_DEFAULTS = {"split_seed": 0, "val_share": 0.15, "test_share": 0.15}
_STORED = (*_SPLIT_DEFAULTS, "classes", "colours", "void", "rename", "drop", "groups", "delimiter", "crops")


def chosen_task(settings: Settings) -> str | None:
    return settings.choice("task", KIND_OF_TASK) if settings.is_set("task") else None


def is_built_in(settings: Settings) -> bool:
    return not (settings.is_set("data.root") or settings.is_set("data.download"))


def _parts(settings: Settings) -> tuple[Part, ...]:
    def given(prefix: str, name: str) -> str | None:
        return str(settings[f"{prefix}.{name}"]) if settings[f"{prefix}.{name}"] is not None else None

    parts = []
    for split in SPLITS:
        if any(given(f"data.{split}", name) for name in ("images", "labels")):
            images, labels = (given(f"data.{split}", name) or given("data", name) for name in ("images", "labels"))
            parts.append(
                Part(split, Path(images or "."), Path(labels) if labels else None, given(f"data.{split}", "format"))
            )
    images, labels = given("data", "images"), given("data", "labels")
    if not parts and (images or labels):
        parts.append(Part(None, Path(images or "."), Path(labels) if labels else None, None))
    return tuple(parts)


def _renaming(settings: Settings) -> dict[str, str]:
    try:
        return {str(old): str(new) for old, new in dict(settings["data.rename"] or {}).items()}
    except (TypeError, ValueError):
        raise settings.refuse("data.rename", "old and new names, as {puppy:dog,kitten:cat}") from None


def _root(settings: Settings, task: str | None, cache_dir: Path) -> Path:
    if root := settings.path("data.root"):
        return root
    home = CHECKOUT / "data" if CHECKOUT and Path.cwd().resolve().is_relative_to(CHECKOUT) else cache_dir / "data"
    if settings.is_set("data.download"):
        return public_data(home, settings.choice("data.download", PUBLIC_SETS))
    if _parts(settings):
        raise InputError("Paths of images and labels start at data.root, so give that too.")
    return built_in_data(home, "detection" if settings.flag("data.crops") else task or "classification")


def data_options(settings: Settings, task: str | None, stored: Mapping[str, Any] | None = None) -> DataOptions:
    """`stored` are a model's own options. They fill in for those left out, so that its test images stay test images."""
    inherited = frozenset(
        name for name in _STORED if not settings.is_set(f"data.{name}") and (stored or {}).get(name) is not None
    )
    for name in inherited:
        settings[f"data.{name}"] = (stored or {})[name]
    if task in ("regression", "multilabel") and not settings.is_set("data.columns.label"):
        settings["data.columns.label"] = (stored or {}).get("label_columns")
    for name, default in {**_SPLIT_DEFAULTS, "crops": False}.items():
        settings.settle(f"data.{name}", default)
    cache_dir = settings.path("cache_dir") or user_cache_path("cv-pipeline")
    return DataOptions(
        cache_dir=cache_dir,
        split_seed=settings.integer("data.split_seed", high=2**63),
        val_share=settings.number("data.val_share", 0.01, 0.5),
        test_share=settings.number("data.test_share", 0, 0.45),
        max_lost_share=settings.number("data.max_lost_share", 0, 1),
        format=str(settings["data.format"]) if settings.is_set("data.format") else None,
        parts=_parts(settings),
        columns={
            name: headers for name in ("image", "label", "box") if (headers := settings.texts(f"data.columns.{name}"))
        },
        delimiter=str(settings["data.delimiter"]) if settings.is_set("data.delimiter") else None,
        crops=settings.flag("data.crops"),
        classes=settings.texts("data.classes"),
        colours=settings.texts("data.colours"),
        void=settings.texts("data.void"),
        rename=_renaming(settings),
        drop=settings.texts("data.drop"),
        inherited=inherited,
        exclude=settings.file("data.exclude") if settings.is_set("data.exclude") else None,
        groups=str(settings["data.groups"]) if settings.is_set("data.groups") else None,
        splits=settings.file("data.splits") if settings.is_set("data.splits") else None,
        root=_root(settings, task, cache_dir),
    )


def options_to_store(options: DataOptions) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _STORED} | {
        "had_splits_table": options.splits is not None,
        "label_columns": options.columns.get("label"),
    }


def split_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a model's options that carry over to training on other data."""
    return {name: stored[name] for name in _SPLIT_DEFAULTS}


def chosen_size(settings: Settings) -> int | None:
    return (
        settings.integer("data.size", 16, 4096 if not settings.is_set("data.crop") else 2**17)
        if settings.is_set("data.size")
        else None
    )


def chosen_crop(settings: Settings) -> Crop:
    if isinstance(settings["data.crop"], bool):
        raise settings.refuse(
            "data.crop", "a window's side in pixels, or null. To classify boxes, write data.crops=true"
        )
    return settings.integer("data.crop", 32, 4096) if settings.is_set("data.crop") else settings["data.crop"]


def chosen_threshold(settings: Settings) -> Threshold:
    return settings.number("threshold", 0, 1) if settings.is_set("threshold") else "auto"


def predictor_for(settings: Settings, key: str) -> Predictor:
    own = own_network(settings) if key != "classifier" else None
    return load_predictor(settings.file(key), own, str(settings["trainer.accelerator"]))
