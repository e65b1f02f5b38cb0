"""A second look at each box, as in Cascade R-CNN (Cai and Vasconcelos, 2018), but at the input's own pixels.

A cell sees an object at whatever size it has. The refiner sees every object at one size, and so places edges better.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cv_pipeline.nets.hardware import in_layout_for_device
from cv_pipeline.nets.layers import conv_block
from cv_pipeline.nets.object_crops import TallMap, for_objects
from cv_pipeline.ops.boxes import corners
from cv_pipeline.ops.torch_boxes import sides_of
from cv_pipeline.targets.object_masks import grown

_SIDE, _WIDTH = 32, 16
_MARGIN = 0.35
"""Of a box's side, on each side of it."""
_UNIT = 0.1
_LEAST_CONTRAST = 8.0
"""In grey levels. A crop's contrast is evened out, but a plain one's noise is not blown up."""
_LEAST_SCORE = 0.02
_TRUST = 0.75
"""The share of its move that a box makes. The cell's own box is an opinion too."""
_USUAL_LOGIT = 1.4
"""Of an IoU of 0.8. A box's odds rise or fall by those of its IoU against these, so scores keep their scale."""


class BoxRefiner(nn.Module):
    def __init__(self, channels: int) -> None:
        """`channels` are those of the FPN, whose finest level says which of the pixels are the object."""
        super().__init__()
        wide = 2 * _WIDTH
        self.context = conv_block(channels, wide, 1)
        self.near = nn.Sequential(
            conv_block(3, _WIDTH, stride=2), conv_block(_WIDTH, _WIDTH), conv_block(_WIDTH, wide, stride=2)
        )
        self.mix, self.far = conv_block(wide, wide), conv_block(wide, wide, stride=2)
        self.whole = conv_block(wide * (_SIDE // 8) ** 2, 4 * wide, 1)
        self.last = nn.Conv2d(4 * wide, 5, 1)
        # Until it has learnt, it changes no box that it looks at.
        nn.init.zeros_(self.last.weight)
        self.last.bias = nn.Parameter(torch.tensor([0, 0, 0, 0, _USUAL_LOGIT]))

    def forward(self, pixels: Tensor, context: Tensor) -> Tensor:
        """(N, 5): how far to move each side, in tenths of the box, and the logit of the IoU that it will then have."""
        centred = pixels - pixels.mean((2, 3), keepdim=True)
        contrast = (centred.square().mean((1, 2, 3), keepdim=True) + _LEAST_CONTRAST**2).sqrt()
        near = self.near(in_layout_for_device(centred / contrast)) + context
        far = self.far(near + self.mix(near))
        return self.last(self.whole(far.flatten(1)[:, :, None, None])).flatten(1).float()  # type: ignore[no-any-return]

    def on(self, images: Tensor, finest: Tensor, stride: int) -> "CloseUps":
        return CloseUps(TallMap.of(images, 1), TallMap.of(self.context(finest), stride), self)


class CloseUps(NamedTuple):
    pixels: TallMap
    context: TallMap
    refiner: BoxRefiner

    def opinions(self, images: Tensor, boxes: Tensor) -> Tensor:
        """(N, 5) for (N, 4) boxes in the `images` of these numbers: each side's move in pixels, and the IoU's logit."""
        frames = corners(grown(boxes, _MARGIN))
        raw = self.refiner(self.pixels.crops(images, frames, _SIDE), self.context.crops(images, frames, _SIDE // 4))
        return torch.cat([_UNIT * raw[:, :4] * sides_of(boxes), raw[:, 4:]], 1)

    def refined(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """(B, K, 4) boxes and their (B, K) scores, which are then out of order.

        A faint box is not looked at. It stays where it is, and is scored as if its IoU were a half.
        """
        is_seen = scores >= _LEAST_SCORE
        found = for_objects(is_seen, boxes, self.opinions) * is_seen[..., None].float()
        weighted = scores * (found[..., 4].clamp(-10, 10) - _USUAL_LOGIT).exp()
        return boxes + _TRUST * found[..., :4], weighted / (weighted + (1 - scores))
