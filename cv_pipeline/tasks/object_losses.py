"""The losses of what a detector may add to its boxes: a refiner, masks, keypoints and angles."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.data.target_batches import BoxBatch
from cv_pipeline.nets.architectures.fcos_keypoints import PointMaps
from cv_pipeline.nets.architectures.fcos_rotated import (
    frames_round,
    numbers_at,
    numbers_of_mask,
    to_corners,
    to_numbers,
)
from cv_pipeline.nets.detector import Cells
from cv_pipeline.nets.object_crops import cell_centres
from cv_pipeline.ops import rotated_boxes, torch_boxes
from cv_pipeline.ops.boxes import corners
from cv_pipeline.ops.torch_boxes import sides_of
from cv_pipeline.targets.keypoints import VISIBLE
from cv_pipeline.targets.object_masks import GRID, ObjectMasks, grown
from cv_pipeline.tasks.assignment import Assignment

_CROPS_AN_IMAGE = 8
_LEAST_IOU = 0.5
_MASK_WEIGHT = 2.0
_JITTER, _MOST_JITTER = 0.15, 0.3
"""Of a box's sides. The cells' boxes fit training images far better than they will fit others."""
_MOVE_WEIGHT = 5.0
_ROTATED_IOU_WEIGHT, _LEAST_ROUGH_IOU = 2.0, 0.3
_SHARPNESS = 20
"""A rectangle's edge fades over one part in this many of its side, which is about a cell."""
_GUESS_WEIGHT = 0.5
_NEAR = 0.05
"""Of an object's size. A point's score is the chance that it is visible, and about this close."""


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


class _Sample(NamedTuple):
    """A fixed number of the positive cells, which are spread evenly over the batch's objects."""

    slots: Tensor
    """In the flattened assignment."""
    objects: Tensor
    """In the flattened targets."""
    images: Tensor
    weights: Tensor
    """0 where the batch has no object."""

    @classmethod
    def of(cls, assignment: Assignment) -> "_Sample":
        quality = assignment.quality
        count, (_, objects, each) = _CROPS_AN_IMAGE * len(quality), quality.shape
        shares = (quality / quality.sum(2, keepdim=True).clamp(min=1e-9)).flatten()
        marks = (torch.arange(count, device=quality.device) + 0.5) / count * shares.sum()
        slots = torch.searchsorted(shares.cumsum(0), marks).clamp(max=len(shares) - 1)
        return cls(slots, slots // each, slots // (each * objects), (shares[slots] > 0).float())

    def boxes(self, predicted: Cells, targets: BoxBatch, assignment: Assignment) -> tuple[Tensor, Tensor]:
        """The cells' own boxes, as those are what a head will be given, unless they are far off; and the true ones."""
        own = predicted.boxes_at(assignment.cells).detach().flatten(0, 2)[self.slots]
        truth = targets.xyxy.flatten(0, 1)[self.objects]
        return torch.where(torch_boxes.iou(own, truth)[:, None] >= _LEAST_IOU, own, truth), truth


def refinement_loss(predicted: Cells, targets: BoxBatch, assignment: Assignment) -> Tensor:
    """The refiner learns to mend the cells' boxes, and to say how well it has done."""
    sample, close_ups = _Sample.of(assignment), predicted.close_ups
    assert close_ups is not None
    rough, truth = sample.boxes(predicted, targets, assignment)
    if close_ups.refiner.training:
        noise = _JITTER * torch.randn_like(rough) * torch.rand_like(rough[:, :1])
        rough = rough + sides_of(rough) * noise.clamp(-_MOST_JITTER, _MOST_JITTER)
    moves, logits = close_ups.opinions(sample.images, rough).split([4, 1], 1)
    mended = rough + moves
    losses = (
        _MOVE_WEIGHT * ((mended - truth) / sides_of(rough)).abs().mean(1)
        + (1 - torch_boxes.generalised_iou(mended, truth))
        + F.binary_cross_entropy_with_logits(logits[:, 0], torch_boxes.iou(mended, truth).detach(), reduction="none")
    )
    return _mean(losses, sample.weights)


def _mask_losses(logits: Tensor, wanted: Tensor) -> Tensor:
    """(N,) cross entropy and Dice."""
    chances = logits.sigmoid()
    dice = 1 - (2 * (chances * wanted).sum((1, 2)) + 1) / ((chances**2 + wanted**2).sum((1, 2)) + 1)
    return _MASK_WEIGHT * (F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean((1, 2)) + dice)


def _masks(predicted: Cells, targets: BoxBatch, assignment: Assignment) -> Tensor:
    sample, masks = _Sample.of(assignment), targets.fields["segmentation"]
    assert isinstance(masks, ObjectMasks)
    true_frames, pixels = (one.flatten(0, 1)[sample.objects] for one in (masks.values, masks.pixels))
    frames = corners(grown(sample.boxes(predicted, targets, assignment)[0]))
    grid = torch.stack(rotated_boxes.within(cell_centres(frames, GRID), true_frames[:, None]), 3)
    wanted = F.grid_sample(pixels[:, None] / 255, 2 * grid - 1, align_corners=False)[:, 0]
    return _mean(_mask_losses(predicted.further.logits(sample.images, frames).float(), wanted), sample.weights)


def _heat_at(maps: PointMaps, points: Tensor) -> Tensor:
    """(B, M, K) the maps' values at (B, M, K, 2) points, bilinearly."""
    rows, columns = maps.heat.shape[2:]
    grid = points.transpose(1, 2).flatten(0, 1)[:, None] / maps.stride
    grid = torch.stack(
        [grid[..., 0].clamp(0.5, columns - 0.5) / columns, grid[..., 1].clamp(0.5, rows - 0.5) / rows], 3
    )
    sampled = F.grid_sample(maps.heat.reshape(-1, 1, rows, columns), 2 * grid - 1, align_corners=False)
    return sampled.view(len(points), -1, points.shape[1]).transpose(1, 2)


def _keypoints(predicted: Cells, targets: BoxBatch, assignment: Assignment) -> Tensor:
    """A heat map's loss is the cross entropy of its labelled points, so an unlabelled one is never called wrong."""
    (cells, quality), maps, values = assignment, predicted.further, targets.fields["keypoints"].values
    points, is_labelled = values[..., :2].nan_to_num(), (values[..., 2] > 0) & (targets.labels >= 0)[..., None]
    heat_loss = -_mean(_heat_at(maps, points), is_labelled.float())

    guesses, sizes = (
        maps.guesses(predicted, cells),
        (targets.xyxy[..., 2:] - targets.xyxy[..., :2]).mean(2).clamp(min=1),
    )
    misses = (guesses.points - points[:, :, None]).abs().mean(4)
    laplace = misses / guesses.spreads + (guesses.spreads / sizes[:, :, None, None]).log() + 5
    guess_loss = _mean(laplace, quality[..., None] * is_labelled[:, :, None])

    found, logits = maps.located(type(guesses)(*(one[:, :, 0] for one in guesses)))
    closeness = (-((found - points) ** 2).sum(3) / (2 * (_NEAR * sizes[..., None] + 1) ** 2)).exp()
    is_visible = is_labelled & ((values[..., 2] == VISIBLE) | (values[..., 2] < VISIBLE).all())
    seen_losses = F.binary_cross_entropy_with_logits(logits.float(), closeness * is_visible, reduction="none").mean(2)
    seen_loss = _mean(seen_losses, quality[..., 0] * is_labelled.any(2))
    return heat_loss + _GUESS_WEIGHT * guess_loss + seen_loss


def _angles(predicted: Cells, targets: BoxBatch, assignment: Assignment) -> Tensor:
    """The numbers' own errors lead the way where rotated IoU is flat, as between a square and itself turned by 45°."""
    (cells, quality), truth = assignment, targets.fields["corners"].values
    # Padding has no area.
    truth = torch.where((targets.labels >= 0)[..., None, None], truth, to_corners(truth.new_zeros(7)))
    numbers = numbers_at(predicted, cells)
    rough, wanted = to_corners(numbers), to_numbers(truth)[:, :, None, 2:].expand_as(numbers[..., 2:])
    ious = rotated_boxes.iou(rough, truth[:, :, None])
    errors = F.smooth_l1_loss(numbers[..., 2:], wanted, reduction="none", beta=0.1).mean(3)
    rough_loss = _mean(_ROTATED_IOU_WEIGHT * (1 - ious) + errors, quality)

    sample = _Sample.of(assignment)
    truth, is_near = truth.flatten(0, 1)[sample.objects], ious.flatten()[sample.slots] >= _LEAST_ROUGH_IOU
    frames = frames_round(torch.where(is_near[:, None, None], rough.detach().flatten(0, 2)[sample.slots], truth))
    logits = predicted.further.masks.logits(sample.images, frames).float()
    x, y = rotated_boxes.within(cell_centres(frames, GRID), truth[:, None])
    inside = (torch.minimum(x, 1 - x) * _SHARPNESS + 0.5).clamp(0, 1) * (
        torch.minimum(y, 1 - y) * _SHARPNESS + 0.5
    ).clamp(0, 1)
    fine_ious = rotated_boxes.iou(to_corners(numbers_of_mask(logits, frames)), truth)
    return rough_loss + _mean(_mask_losses(logits, inside) + _ROTATED_IOU_WEIGHT * (1 - fine_ious), sample.weights)


OBJECT_LOSSES: dict[str, Callable[[Cells, BoxBatch, Assignment], Tensor]] = {
    "instance_segmentation": _masks,
    "keypoints": _keypoints,
    "rotated_detection": _angles,
}
