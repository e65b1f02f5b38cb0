"""Encoders. Each takes (B, 3, H, W) normalised images and gives a list of (B, C, h, w) maps, fine to coarse."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.errors import InputError
from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.timm_library import import_timm


class ConvNet(nn.Module):
    """Plain residual stages. From random weights it learns far more in a second than the mobile networks do."""

    def __init__(self, max_stride: int, width: int) -> None:
        super().__init__()
        channels = [
            max(8, round(width * share / 8) * 8) for share in (0.25, 0.5, 1, 2, 3)[: int(math.log2(max_stride))]
        ]
        self.steps = nn.ModuleList(conv_block(a, b, stride=2) for a, b in zip([3, *channels], channels, strict=False))
        self.blocks = nn.ModuleList(
            nn.Sequential(conv_block(size, size), conv_block(size, size)) for size in channels[1:]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.steps[0](images)]
        for step, block in zip(self.steps[1:], self.blocks, strict=True):
            coarser = step(maps[-1])
            maps.append(coarser + block(coarser))
        return maps


class TimmEncoder(nn.Module):
    """Any timm model that gives feature maps, without its stages beyond `max_stride`."""

    def __init__(self, name: str, max_stride: int, size: tuple[int, int], weights: str | None = None) -> None:
        """`size` is the input's (height, width), and `weights` a local file of the whole model's."""
        super().__init__()
        timm = import_timm()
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

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.size is not None and self.size != images.shape[2:]:
            images = F.interpolate(images, self.size, mode="bilinear")
        maps = self.body(images)
        return [one.permute(0, 3, 1, 2) if self.channels_come_last else one for one in maps]
