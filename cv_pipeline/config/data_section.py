"""The `data.*` options: each one's type, its limits, and what else is true of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cv_pipeline.config.section import Auto, Names, Section, option
from cv_pipeline.rendering import PER_IMAGE


@dataclass(frozen=True, kw_only=True)
class SplitFiles(Section):
    images: str | None = option(as_typed=True)
    labels: str | None = option(as_typed=True)
    format: str | None


@dataclass(frozen=True, kw_only=True)
class Columns(Section):
    image: Names | None = option(as_typed=True)
    label: Names | None = option(as_typed=True)
    box: Names | None = option(as_typed=True)


@dataclass(frozen=True, kw_only=True)
class Data(Section):
    root: Path | None = option(may_change_on_resume=True, fixed_in_sweep=True)
    unlabelled: Path | None = option(may_change_on_resume=True, if_absent=None)
    download: str | None = option(fixed_in_sweep=True)
    size: int | Auto = option(low=16, high=2**17)
    crop: int | Auto | None = option(
        low=32, high=4096, hint="a window's side from 32 to 4096, or null. To classify boxes, write data.crops=true"
    )
    crops: bool | Auto = option(in_model=True, fixed_in_sweep=True)
    batch_size: int | Auto = option(low=2)

    format: str | None = option(fixed_in_sweep=True)
    strict: bool | Auto = option(in_model=True, fixed_in_sweep=True, if_absent=False)
    images: str | None = option(as_typed=True)
    labels: str | None = option(as_typed=True)
    train: SplitFiles
    val: SplitFiles
    test: SplitFiles
    columns: Columns
    delimiter: str | None = option(as_typed=True, in_model=True)
    class_folders: str | Auto = option(
        choices=("top", "leaf", "path"), in_model=True, fixed_in_sweep=True, if_absent="top"
    )
    mask_classes: str | Auto = option(
        choices=("values", "folders", "instances"), in_model=True, fixed_in_sweep=True, if_absent="values"
    )
    classes: Names | None = option(as_typed=True, in_model=True)
    good: str | Auto = option(as_typed=True, in_model=True, fixed_in_sweep=True, if_absent="auto")
    colours: Names | None = option(as_typed=True, in_model=True)
    void: Names | Auto = option(as_typed=True, in_model=True)
    flip_pairs: Mapping[str, str] | None = option(
        as_typed=True, fixed_in_sweep=True, if_absent=None, hint="pairs of keypoints, as {left_eye:right_eye}"
    )
    fields: Mapping[str, Literal["number", "point"]] | None = option(
        as_typed=True, in_model=True, if_absent=None, hint="keys with their kinds, as {weight:number,tip:point}"
    )

    levels: tuple[Any, ...] | Auto = option(in_model=True, fixed_in_sweep=True, if_absent=[PER_IMAGE])
    background: str | Auto = option(
        choices=("white", "black", "grey"), in_model=True, fixed_in_sweep=True, if_absent="white"
    )
    bands: tuple[int, ...] | None = option(low=1, in_model=True, fixed_in_sweep=True, if_absent=None)
    page: int | None = option(low=1, in_model=True, fixed_in_sweep=True, if_absent=None)

    rename: Mapping[str, str] | None = option(
        as_typed=True, in_model=True, fixed_in_sweep=True, hint="old and new names, as {puppy:dog,kitten:cat}"
    )
    drop: Names | None = option(as_typed=True, in_model=True, fixed_in_sweep=True)
    exclude: Path | None = option(fixed_in_sweep=True)
    corrections: Path | None = option(fixed_in_sweep=True, if_absent=None)
    max_lost_share: float = option(high=1)

    split_seed: int | Auto = option(high=2**63, in_model=True, fixed_in_sweep=True)
    val_share: float | Auto = option(low=0.01, high=0.5, in_model=True, fixed_in_sweep=True)
    test_share: float | Auto = option(high=0.45, in_model=True, fixed_in_sweep=True)
    groups: str | None = option(as_typed=True, in_model=True, fixed_in_sweep=True)
    splits: Path | None = option(fixed_in_sweep=True)

    @property
    def is_built_in(self) -> bool:
        return self.root is None and self.download is None
