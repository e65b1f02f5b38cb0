"""Any Albumentations transforms, image by image, between the pack and the batch augmentation."""

import inspect
import os
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from cv_pipeline.data.augment.carriers import CARRIERS
from cv_pipeline.data.batch import Batch
from cv_pipeline.errors import InputError
from cv_pipeline.images import Pixels
from cv_pipeline.resizing import PAD_GREY, Resize, padded
from cv_pipeline.targets import VOID, Target

_NEAREST_EXACT = 6
"""cv2.INTER_NEAREST_EXACT"""
_MOST_TRIES = 8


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


class AlbumentationsStage:
    """Transforms see each picture without its padding. What they return is fitted back into the pack's shape."""

    def __init__(self, transforms: Sequence[Any], kind: type[Target], canvas: Resize) -> None:
        carrier = next((CARRIERS[base] for base in kind.__mro__ if base in CARRIERS), None)
        if carrier is None:
            raise TypeError(f"Nothing carries {kind.__name__} through Albumentations, so it would be left unmoved.")
        library = _library()
        boxes = library.BboxParams("pascal_voc", clip=True, filter_invalid_bboxes=True, min_visibility=0.3)
        points = library.KeypointParams("xy", remove_invisible=False)
        self.pipeline = library.Compose(
            [_build(one) for one in transforms],
            **({"bbox_params": boxes, "keypoint_params": points} if carrier.with_boxes else {}),
        )
        self.carrier, self.canvas = carrier, canvas

    def __call__(self, batch: Batch) -> Batch:
        # Albumentations keeps generators of its own, which would repeat the same draws in every worker.
        self.pipeline.set_random_seed(int(np.random.SeedSequence(batch.draw.seed).generate_state(1)[0]))
        images, targets, extents = [], [], []
        for pixels, target, (width, height) in zip(
            batch.images.numpy(), batch.targets.unstack(), batch.extents, strict=True
        ):
            carrier = self.carrier(target)
            image, inputs = np.ascontiguousarray(pixels[:height, :width]), carrier.inputs(width, height)
            # Drawn again where it must not be mirrored. After so many tries it is left as it is.
            tries = (self._transform(image, inputs) for _ in range(_MOST_TRIES))
            outputs = next(filter(carrier.allows, tries), {"image": image, **inputs})
            picture, fit = Image.fromarray(outputs["image"]).convert("RGB"), self.canvas
            if fit.mode == "pad":
                # Never enlarged, so that a crop leaves objects at their size.
                fit = Resize("pad", min(fit.height, picture.height), min(fit.width, picture.width))
            images.append(padded(fit.image(picture), self.canvas.height, self.canvas.width, PAD_GREY))
            targets.append(carrier.result(outputs, fit, self.canvas))
            extents.append(fit.place(picture.size).resized)
        stacked = torch.from_numpy(np.stack(images)), type(batch.targets).stack(targets)
        return Batch(*stacked, np.array(extents), batch.draw, batch.centres, parts=batch.parts)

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
