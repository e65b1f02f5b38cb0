"""A pretrained vision transformer as a backbone: frozen blocks, whose output can be cached, and then the rest."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cv_pipeline.nets.encoders import BUILT_IN, encoder_class
from cv_pipeline.nets.hardware import in_layout_for_device
from cv_pipeline.nets.layers import conv_block, resized
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.nets.timm_encoder import TimmEncoder
from cv_pipeline.nets.timm_library import import_timm

_KEPT_TOKENS = 0.5
"""The share of patches that the trained blocks see in training. It halves their cost, and stands in for crops."""
_LEAST_DROPPED_FROM = 36
_FUSED_CHANNELS = 128
_FUSED_FROM_STRIDE = 8
_FEATURE_DROPOUT = 0.1
_PATCH_DEPTHS = (1 / 3, 2 / 3, 5 / 6, 1)


class ViTEncoder(nn.Module):
    """For whole images. Its one map holds each patch's token behind the class token, so pooling it gives both."""

    def __init__(self, name: str, token_stride: int, size: tuple[int, int], weights: str | None = None) -> None:
        """`size` is the input's (height, width), and `weights` a local file of the whole model's."""
        super().__init__()
        timm = import_timm()
        with torch.device("meta"):
            patch = timm.create_model(name).patch_embed.patch_size[0]
        rows, columns = self.grid = tuple(math.ceil(side / token_stride) for side in size)
        self.size = (rows * patch, columns * patch)
        pretrained = {"pretrained": True, "pretrained_cfg_overlay": {"file": weights, "custom_load": False}}
        self.body: Any = timm.create_model(name, img_size=self.size, num_classes=0, **(pretrained if weights else {}))
        self.body.attn_pool = None
        self.frozen_blocks = 0

    def train_last_blocks(self, count: int) -> None:
        self.frozen_blocks = max(0, len(self.body.blocks) - count)
        self.body.requires_grad_(False)
        self.body.blocks[self.frozen_blocks :].requires_grad_(True)

    def resampled_positions(self, embedding: Tensor, grid: Any) -> Tensor:
        """A position embedding that was for another (rows, columns) `grid`."""
        prefix = embedding.shape[1] - math.prod(grid)
        resampled: Tensor = import_timm().layers.resample_abs_pos_embed(embedding, list(self.grid), list(grid), prefix)
        return resampled

    def no_weight_decay(self) -> set[str]:
        return {f"body.{name}" for name in self.body.no_weight_decay()}

    def _through(self, blocks: slice, tokens: Tensor) -> Tensor:
        for block in self.body.blocks[blocks]:
            # In bfloat16 on a CPU, torch's fused attention takes two to four times as long as plain products.
            block.attn.fused_attn = not torch.is_autocast_enabled("cpu")
            tokens = block(tokens)
        return tokens

    def _embedded(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bicubic")
        tokens: Tensor = self.body.norm_pre(self.body._pos_embed(self.body.patch_embed(images)))
        return tokens

    def _frozen_tokens(self, images: Tensor) -> Tensor:
        return self._through(slice(self.frozen_blocks), self._embedded(images))

    def frozen_features(self, images: Tensor) -> Tensor:
        """All that training needs of normalised images: (B, tokens, C), or the pooled map if no block trains."""
        if self.frozen_blocks == len(self.body.blocks):
            return self(images)[0].mean((2, 3), keepdim=True)  # type: ignore[no-any-return]
        return self._frozen_tokens(images)

    def forward(self, images: Tensor, features: Tensor | None = None) -> list[Tensor]:
        if features is not None and features.ndim == 4:
            return [features]
        tokens, first = self._frozen_tokens(images) if features is None else features, self.body.num_prefix_tokens
        grid, patches = self.grid, math.prod(self.grid)
        if self.training and self.frozen_blocks < len(self.body.blocks) and patches >= _LEAST_DROPPED_FROM:
            order = torch.rand(len(tokens), patches, device=tokens.device).argsort(1)
            kept = order[:, : round(_KEPT_TOKENS * patches), None].expand(-1, -1, tokens.shape[2])
            tokens, grid = torch.cat([tokens[:, :first], tokens[:, first:].gather(1, kept)], 1), (kept.shape[1], 1)
        tokens = self.body.norm(self._through(slice(self.frozen_blocks, None), tokens))
        own, shared = tokens[:, first:], tokens[:, : min(first, 1)].flatten(1)[:, None]
        return [torch.cat([shared.expand(-1, own.shape[1], -1), own], 2).mT.unflatten(2, grid)]


class PatchEncoder(ViTEncoder):
    """For anomalies: a map of the patches' tokens at each of several depths, from how they look to what they are."""

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, rows, columns, C) over the whole input."""
        tokens, taken = self._embedded(images), []
        for start, end in pairwise(round(share * len(self.body.blocks)) for share in (0, *_PATCH_DEPTHS)):
            tokens = self._through(slice(start, end), tokens)
            taken.append(F.layer_norm(tokens[:, self.body.num_prefix_tokens :], tokens.shape[2:]))
        return torch.cat(taken, 2).unflatten(1, self.grid)  # type: ignore[no-any-return]

    def forward(self, images: Tensor, features: Tensor | None = None) -> list[Tensor]:
        maps = self.frozen_features(images) if features is None else features
        return list(maps.permute(0, 3, 1, 2).chunk(len(_PATCH_DEPTHS), 1))


class HybridEncoder(ViTEncoder):
    """For boxes and masks. The transformer knows what things are, and a small convolutional stem where their edges lie.

    The stem's maps from stride 8 on are joined with those of the transformer's middle and last block.
    """

    def __init__(self, architecture: Architecture, size: tuple[int, int], weights: str | None = None) -> None:
        assert architecture.stem is not None and architecture.token_stride is not None
        super().__init__(architecture.encoder, architecture.token_stride, size, weights)
        self.stem: nn.Module = (
            encoder_class(architecture.stem)(architecture, size)
            if architecture.stem in BUILT_IN
            else TimmEncoder(architecture.stem, architecture.max_stride, size)
        )
        self.fuse = nn.Sequential(
            nn.Dropout2d(_FEATURE_DROPOUT), conv_block(2 * self.body.embed_dim, _FUSED_CHANNELS, 1)
        )

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, rows, columns, C) over the whole input."""
        middle = len(self.body.blocks) // 2
        halfway = self._through(slice(middle), self._embedded(images))
        both = torch.cat([self.body.norm(halfway), self.body.norm(self._through(slice(middle, None), halfway))], 2)
        return both[:, self.body.num_prefix_tokens :].unflatten(1, self.grid)  # type: ignore[no-any-return]

    def forward(self, images: Tensor, features: Tensor | None = None) -> list[Tensor]:
        maps = self.frozen_features(images) if features is None else features
        fused = self.fuse(in_layout_for_device(maps.permute(0, 3, 1, 2)))
        return [
            torch.cat([one, resized(fused, one.shape[2:]).to(one.dtype)], 1)
            if images.shape[3] >= _FUSED_FROM_STRIDE * one.shape[3]
            else one
            for one in self.stem(images)
        ]
