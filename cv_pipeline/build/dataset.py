"""From the config to the options that read a data set."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from cv_pipeline.config.conf_folder import CHECKOUT
from cv_pipeline.config.data_section import Data
from cv_pipeline.config.section import AUTO, Auto, Value, refusal, settled
from cv_pipeline.config.sections import Config, keys_that
from cv_pipeline.data.cache import using_cache
from cv_pipeline.data.options import DataOptions, Part
from cv_pipeline.data.sources.public import PUBLIC_SETS, public_data
from cv_pipeline.data.sources.synthetic import built_in_data
from cv_pipeline.errors import InputError
from cv_pipeline.records import SPLITS, Dataset

_SPLIT_DEFAULTS = {"split_seed": 0, "val_share": 0.15, "test_share": 0.15}
_IN_MODEL = [key.removeprefix("data.") for key in keys_that("in_model")]


def _parts(data: Data) -> tuple[Part, ...]:
    def part(split: str | None, images: str | None, labels: str | None, format_name: str | None) -> Part:
        labels = labels or data.labels
        return Part(split, Path(images or data.images or "."), Path(labels) if labels else None, format_name)

    given = {split: files for split in SPLITS if (files := data.get(split)).images or files.labels}
    parts = tuple(part(split, files.images, files.labels, files.format) for split, files in given.items())
    return parts or ((part(None, None, None, None),) if data.images or data.labels else ())


def _root(data: Data, task: str | None, cache_dir: Path) -> Path:
    if data.root:
        return data.root
    home = CHECKOUT / "data" if CHECKOUT and Path.cwd().resolve().is_relative_to(CHECKOUT) else cache_dir / "data"
    if data.download:
        if data.download not in PUBLIC_SETS:
            raise refusal("data.download", data.download, f"one of: {', '.join(PUBLIC_SETS)}")
        return public_data(home, data.download)
    if _parts(data):
        raise InputError("Paths of images and labels start at data.root, so give that too.")
    return built_in_data(home, "detection" if data.crops else task or "classification")


def _listed(names: tuple[Value, ...] | str | None) -> list[Value] | None:
    return list(names) if isinstance(names, tuple) else None


def _given(value: Value | Auto) -> Value | None:
    return None if value == AUTO else value


def cache_dir_of(config: Config) -> Path:
    return config.cache_dir or user_cache_path("cv-pipeline")


def holding_cache(config: Config) -> AbstractContextManager[None]:
    return using_cache(cache_dir_of(config), 1e9 * config.cache_gb)


def data_options(config: Config, task: str | None, stored: Mapping[str, Any] | None = None) -> DataOptions:
    """`stored` are a model's own. They fill in for those left out, so that its test images stay test images."""
    stored = stored or {}
    left_out = (name for name in _IN_MODEL if config.data.get(name) in (None, AUTO))
    inherited = {name: stored[name] for name in left_out if stored.get(name) is not None}
    changes = {f"data.{name}": value for name, value in inherited.items()}
    if task in ("regression", "multilabel") and config.data.columns.label is None:
        changes["data.columns.label"] = stored.get("label_columns")
    defaults = {f"data.{name}": value for name, value in {**_SPLIT_DEFAULTS, "crops": False, "strict": True}.items()}
    data, cache_dir = config.updated(changes).settle(defaults).data, cache_dir_of(config)
    if not all(map(str.strip, data.classes or ())):
        raise InputError(f"data.classes={list(data.classes or ())} has an empty name. Give each class one.")
    return DataOptions(
        cache_dir=cache_dir,
        split_seed=settled(data.split_seed),
        val_share=settled(data.val_share),
        test_share=settled(data.test_share),
        max_lost_share=data.max_lost_share,
        format=data.format,
        strict=settled(data.strict),
        parts=_parts(data),
        columns={name: headers for name, headers in data.columns.to_values().items() if headers},
        delimiter=data.delimiter,
        fields=data.fields or {},
        flip_pairs=data.flip_pairs,
        crops=settled(data.crops),
        class_folders=_given(data.class_folders),
        mask_classes=_given(data.mask_classes),
        classes=_listed(data.classes),
        good=_given(data.good),
        colours=_listed(data.colours),
        void=_listed(data.void),
        levels=_listed(data.levels),
        background=_given(data.background),
        bands=_listed(data.bands),
        page=data.page,
        rename=data.rename or {},
        drop=_listed(data.drop),
        inherited=frozenset(inherited),
        exclude=data.exclude and config.file("data.exclude"),
        corrections=data.corrections and config.file("data.corrections"),
        groups=data.groups,
        splits=data.splits and config.file("data.splits"),
        root=_root(data, task, cache_dir),
    )


def as_read(options: DataOptions, dataset: Dataset) -> DataOptions:
    """With what the files settled, so that a model reads other data as it read its own."""
    return replace(options, **dataset.settled)


def with_reading(config: Config, options: DataOptions) -> Config:
    """The config that reads the data in the same way by itself, with no model to fill in for it."""
    used = {f"data.{name}": getattr(options, name) for name in (*options.inherited, *_SPLIT_DEFAULTS, "crops")}
    return config.updated(used | {"data.columns.label": options.columns.get("label")})


def options_to_store(options: DataOptions) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _IN_MODEL} | {"label_columns": options.columns.get("label")}


def split_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a model's options that carry over to training on other data."""
    return {name: stored[name] for name in (*_SPLIT_DEFAULTS, "groups") if name in stored}
