"""Any timm model as a backbone, from (B, 3, H, W) normalised images to (B, C, h, w) maps, fine to coarse."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.errors import InputError
from cv_pipeline.nets.cpu_training import stand_in
from cv_pipeline.nets.timm_library import import_timm


class TimmEncoder(nn.Module):
    """Without the stages beyond `max_stride`."""

    _stand_in: tuple[nn.Module, ...] = ()
    """In a tuple, which keeps it out of the model file."""

    def __init__(self, name: str, max_stride: int, size: tuple[int, int], weights: str | None = None) -> None:
        """`size` is the input's (height, width), and `weights` a local file of the whole model's."""
        super().__init__()
        self.name, timm = name, import_timm()
        try:
            with torch.device("meta"):
                outline: Any = timm.create_model(name, features_only=True)
        except (RuntimeError, AssertionError, AttributeError, TypeError):
            raise InputError(f"timm gives no feature maps for model.encoder={name}. Choose another encoder.") from None
        stages = outline.feature_info.get_dicts()
        strides = [stage["reduction"] for stage in stages]
        # A transformer has one stride throughout, and only its last map is worth reading.
        last_of_stride = {
            stride: i
            for stride, i in zip(strides, outline.feature_info.out_indices, strict=True)
            if stride <= max(max_stride, strides[0])
        }
        options: dict[str, Any] = {"features_only": True, "out_indices": tuple(last_of_stride.values())}
        if weights:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": weights, "custom_load": False}}

        self.size: tuple[int, int] | None = None
        self.coarsest = max(strides)
        if outline.pretrained_cfg.get("fixed_input_size") or len(set(strides)) == 1:
            patch = max(strides)
            self.size = (-(-size[0] // patch) * patch, -(-size[1] // patch) * patch)
            try:
                self.body: Any = timm.create_model(name, img_size=self.size, **options)
            except (TypeError, AssertionError, ValueError):
                self.size = tuple(outline.pretrained_cfg["input_size"][1:])
                self.body = timm.create_model(name, **options)
        else:
            self.body = timm.create_model(name, **options)
        last = self.body.feature_info.get_dicts()[-1]
        if "stage" in last and hasattr(self.body, "blocks"):
            # The EfficientNet family would go on through the stages whose maps nobody reads.
            self.body.blocks = self.body.blocks[: last["stage"]]
        self.channels_come_last = "NHWC" in str(getattr(self.body, "output_fmt", ""))

    def train_through_stand_in(self, size: tuple[int, int]) -> None:
        """For a CPU, and inputs of this (height, width). Call it again if what is frozen changes."""
        self._stand_in = (stand_in(self.body, self.size or size),)

    def settle_size(self, images: Tensor) -> None:
        """Some, such as HRNet, join their stages' maps, and so need sides that every stride divides."""
        height, width = (-(-side // self.coarsest) * self.coarsest for side in images.shape[2:])
        for size in (self.size, (height, width)):
            self.size = size
            try:
                self(images)
                return
            except (RuntimeError, AssertionError, ValueError) as error:
                reason = " ".join(str(error).split())[:200]
        raise InputError(
            f"model.encoder={self.name} cannot take inputs of {width}×{height}: {reason}. Change data.size."
        )

    def no_weight_decay(self) -> set[str]:
        """The parameters that timm's whole model names, such as position embeddings, by their names here."""
        with torch.device("meta"):
            whole = import_timm().create_model(self.name)
        # The wrappers that give feature maps put the model under `model.`, or turn `layers.0` into `layers_0`.
        spared = {name.replace(".", "_") for name in getattr(whole, "no_weight_decay", set)()}
        return {
            f"body.{name}"
            for name, _ in self.body.named_parameters()
            if name.removeprefix("model.").replace(".", "_") in spared
        }

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.size is not None and self.size != images.shape[2:]:
            images = F.interpolate(images, self.size, mode="bilinear")
        maps = (self._stand_in[0] if self._stand_in and self.training else self.body)(images)
        return [one.permute(0, 3, 1, 2) if self.channels_come_last else one for one in maps]
