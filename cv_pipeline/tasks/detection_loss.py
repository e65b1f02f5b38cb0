"""The FCOS detector's loss: IoU-aware class scores, GIoU, and distribution focal loss on each side of a box."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.data.target_batches import BoxBatch
from cv_pipeline.errors import InputError
from cv_pipeline.nets.detector import Cells
from cv_pipeline.ops.torch_boxes import generalised_iou
from cv_pipeline.tasks.assignment import assign
from cv_pipeline.tasks.losses import NamedWeights, TrainingLabels, WeightedLoss
from cv_pipeline.tasks.object_losses import OBJECT_LOSSES, refinement_loss


def _inside_ignored(predicted: Cells, targets: BoxBatch) -> Tensor:
    """(B, cells) true in an ignore region. A box is rows × columns, so one product finds all of them."""
    x0, y0, x1, y1 = targets.xyxy[..., None].unbind(2)
    covered = []
    for stride, rows, columns in predicted.levels:
        ys, xs = (torch.arange(0.5, count, device=x0.device) * stride for count in (rows, columns))
        in_rows = ((ys >= y0) & (ys <= y1) & targets.ignored[..., None]).float()
        covered.append((in_rows.mT @ ((xs >= x0) & (xs <= x1)).float()).flatten(1) > 0)
    return torch.cat(covered, 1)


class DetectionLoss(WeightedLoss):
    tasks = ("detection", *OBJECT_LOSSES)

    def __init__(
        self,
        labels: TrainingLabels,
        *,
        overlap_weight: float,
        sides_weight: float,
        gamma: float = 0.0,
        balance: float = 0.0,
        class_weights: NamedWeights = None,
        reduction: str = "mean",
    ) -> None:
        """The weights of the generalised IoU and of the distribution focal loss are against the class scores.

        With `gamma`, those have a quality focal loss (Li et al., 2020). A class's weight is that of its boxes' cells.
        """
        super().__init__(labels, balance, class_weights, reduction)
        self.overlap_weight, self.sides_weight, self.gamma = overlap_weight, sides_weight, gamma
        self.object_loss = OBJECT_LOSSES.get(labels.task)
        self.weighted = bool(balance or class_weights)

    def forward(self, predicted: Cells, targets: BoxBatch) -> Tensor:
        if not isinstance(predicted, Cells):
            raise InputError(
                "This loss is for the built-in detector's outputs. Give your architecture's as model.loss."
            )
        assignment = assign(predicted, targets.xyxy, targets.labels, (targets.labels >= 0) & ~targets.ignored)
        cells, quality = assignment
        logits, boxes = predicted.logits, targets.xyxy[:, :, None]
        slots = cells * logits.shape[2] + targets.labels.clamp(min=0)[..., None]
        wanted = (
            torch.zeros_like(logits).flatten(1).scatter_add(1, slots.flatten(1), quality.flatten(1)).view_as(logits)
        )
        counted = ~_inside_ignored(predicted, targets) | (wanted > 0).any(2)
        class_loss = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        if self.gamma:
            class_loss = class_loss * (logits.sigmoid() - wanted).abs().clamp(min=1e-6) ** self.gamma
        if self.weighted:
            class_loss = class_loss * torch.where(wanted > 0, self.class_weights, 1.0)
            quality = quality * self.class_weights[targets.labels.clamp(min=0)][..., None]

        overlap_loss = 1 - generalised_iou(predicted.boxes_at(cells), boxes)
        sides_loss = -(predicted.sides_at(cells).log_softmax(-1) * predicted.bins_for(cells, boxes)).sum(-1).mean(-1)
        box_loss = (self.overlap_weight * overlap_loss + self.sides_weight * sides_loss) * quality
        count = quality.sum().clamp(min=len(logits))
        loss = ((class_loss.sum(2) * counted).sum() + box_loss.sum()) / count
        if predicted.close_ups is not None:
            loss = loss + refinement_loss(predicted, targets, assignment)
        return self.reduced(
            loss + self.object_loss(predicted, targets, assignment) if self.object_loss else loss, count
        )
