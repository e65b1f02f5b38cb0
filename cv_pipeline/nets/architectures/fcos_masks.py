"""FCOS with a mask for each box."""

from collections.abc import Sequence

from torch import Tensor, nn

from cv_pipeline.nets.architectures.fcos import DenseHead
from cv_pipeline.nets.detector import Cells, Detector
from cv_pipeline.nets.fpn import FPN
from cv_pipeline.nets.mask_head import MaskBranch
from cv_pipeline.nets.spec import Architecture
from cv_pipeline.ops.boxes import corners
from cv_pipeline.targets import Decoding
from cv_pipeline.targets.object_masks import grown


class MaskHead(DenseHead):
    regression_layers = (*DenseHead.regression_layers, "masks.network.last")

    def __init__(self, channels: list[int], strides: list[float], architecture: Architecture, num_classes: int) -> None:
        super().__init__(FPN(channels, strides, architecture), num_classes)
        self.masks = MaskBranch(channels, strides, self.pyramid)

    def no_weight_decay(self) -> set[str]:
        return {"masks.network.places"}

    def forward(self, maps: Sequence[Tensor], size: Sequence[int]) -> Cells:
        levels = self.pyramid(maps, size)
        return self.on_levels(levels)._replace(further=self.masks(maps, levels[0], size))


class MaskFCOS(Detector):
    task = "instance_segmentation"
    field_names = ("segmentation",)

    def build_head(self, channels: list[int], strides: list[float], architecture: Architecture) -> nn.Module:
        return MaskHead(channels, strides, architecture, self.num_classes)

    def decode(self, raw: Cells, decoding: Decoding) -> tuple[Tensor, ...]:
        boxes, scores, *others = super().decode(raw, decoding)
        masks = raw.further.of_objects(corners(grown(boxes)), scores, lambda logits, _: logits.sigmoid())
        return boxes, scores, *others, masks
