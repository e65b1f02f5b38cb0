"""The per-image stage: any Albumentations transforms, between the pack and the batch augmentation."""

import inspect
import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from PIL import Image

from cv_pipeline.data.batches import Batch
from cv_pipeline.errors import InputError
from cv_pipeline.images import PAD_GREY, Pixels, Resize, padded
from cv_pipeline.targets import VOID, Boxes, Mask, Target

_NEAREST_EXACT = 6
"""cv2.INTER_NEAREST_EXACT"""


def _library() -> Any:
    # Importing it would otherwise ask a server for updates.
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations

    return albumentations


def _build(description: Any) -> Any:
    """A transform from `{_target_: albumentations.Blur, p: 0.5}`. Those in a `transforms` list are built too."""
    if not isinstance(description, Mapping) or "_target_" not in description:
        raise InputError(
            f"Each entry of augment.transforms needs a _target_, such as albumentations.Blur: {description}"
        )
    arguments = dict(description)
    name = str(arguments.pop("_target_"))
    try:
        transform = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        raise InputError(
            f"augment.transforms names {name}, which does not exist. Write it like albumentations.Blur."
        ) from None
    parameters = inspect.signature(transform).parameters
    # Albumentations itself would only warn.
    if unknown := set(arguments) - set(parameters):
        raise InputError(
            f"{name} takes no {', '.join(sorted(unknown))} in augment.transforms. It takes: {', '.join(parameters)}."
        )
    if "transforms" in arguments:
        arguments["transforms"] = [_build(inner) for inner in arguments["transforms"]]
    if "fill_mask" in parameters and parameters["fill_mask"].default is not None:
        arguments.setdefault("fill_mask", VOID)
    if "area_for_downscale" in parameters:
        # The transforms that resize. OpenCV's plain nearest filter would shift masks by half a pixel.
        arguments.setdefault("mask_interpolation", _NEAREST_EXACT)
    try:
        return transform(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} in augment.transforms: {' '.join(str(error).split())[:300]}") from None


@singledispatch
def _inputs(target: Target, width: int, height: int) -> dict[str, Any]:
    return {}


@_inputs.register
def _(target: Boxes, width: int, height: int) -> dict[str, Any]:
    return {"bboxes": np.column_stack([target.xyxy, np.arange(len(target))]).astype(np.float32)}


@_inputs.register
def _(target: Mask, width: int, height: int) -> dict[str, Any]:
    return {"mask": np.ascontiguousarray(target.pixels()[:height, :width])}


@singledispatch
def _result(target: Target, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
    return target


@_result.register
def _(target: Boxes, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
    rows = np.reshape(outputs["bboxes"], (-1, 5))
    scale = fit.place(outputs["image"].shape[1::-1]).scale
    return replace(target[rows[:, 4].astype(np.int64)], xyxy=rows[:, :4] * scale)


@_result.register
def _(target: Mask, outputs: Mapping[str, Any], fit: Resize, canvas: Resize) -> Target:
    return Mask.of(padded(fit.mask(outputs["mask"], VOID), canvas.height, canvas.width, VOID))


class PerImageStage:
    """Transforms see each picture without its padding. What they return is fitted back into the pack's shape."""

    def __init__(self, transforms: Sequence[Any], kind: type[Target], canvas: Resize) -> None:
        library = _library()
        boxes = library.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True, min_visibility=0.3)
        self.pipeline = library.Compose(
            [_build(one) for one in transforms], bbox_params=boxes if kind is Boxes else None
        )
        self.canvas = canvas

    def __call__(self, batch: Batch) -> Batch:
        # Albumentations keeps generators of its own, which would repeat the same draws in every worker.
        self.pipeline.set_random_seed(int(np.random.SeedSequence(batch.draw.seed).generate_state(1)[0]))
        images, targets, extents = [], [], []
        for pixels, target, (width, height) in zip(
            batch.images.numpy(), batch.targets.unstack(), batch.extents, strict=True
        ):
            outputs = self._transform(np.ascontiguousarray(pixels[:height, :width]), _inputs(target, width, height))
            picture, fit = Image.fromarray(outputs["image"]).convert("RGB"), self.canvas
            if fit.mode == "pad":
                # Never enlarged, so that a crop leaves objects at their size.
                fit = Resize("pad", min(fit.height, picture.height), min(fit.width, picture.width))
            images.append(padded(fit.image(picture), self.canvas.height, self.canvas.width, PAD_GREY))
            targets.append(_result(target, outputs, fit, self.canvas))
            extents.append(fit.place(picture.size).resized)
        stacked = torch.from_numpy(np.stack(images)), type(batch.targets).stack(targets)
        return Batch(*stacked, np.array(extents), batch.draw, batch.centres)

    def _transform(self, image: Pixels, targets: dict[str, Any]) -> Mapping[str, Any]:
        try:
            outputs: Mapping[str, Any] = self.pipeline(image=image, **targets)
        except Exception as error:
            raise InputError(
                f"augment.transforms failed on a {image.shape[1]}×{image.shape[0]} image: {error}"
            ) from error
        if not isinstance(outputs["image"], np.ndarray) or outputs["image"].dtype != np.uint8:
            raise InputError(
                "augment.transforms must return uint8 images. Remove Normalize, ToFloat and ToTensorV2: "
                "the model normalises."
            )
        return outputs
