"""The losses of what a detector may add to its boxes: masks, keypoints and angles."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from cv_pipeline.data.target_batches import BoxBatch
from cv_pipeline.nets.architectures.fcos_keypoints import PointMaps
from cv_pipeline.nets.architectures.fcos_masks import cell_centres
from cv_pipeline.nets.architectures.fcos_rotated import numbers_at, to_corners, to_numbers
from cv_pipeline.nets.detector import Cells
from cv_pipeline.ops import rotated_boxes, torch_boxes
from cv_pipeline.targets.keypoints import VISIBLE
from cv_pipeline.targets.object_masks import GRID, ObjectMasks, grown
from cv_pipeline.tasks.assignment import Assignment

_MASKS_AN_IMAGE = 8
_LEAST_MASK_IOU = 0.5
_MASK_WEIGHT = 2.0
_ROTATED_IOU_WEIGHT, _ROTATED_NUMBERS_WEIGHT = 2.0, 1.0
_GUESS_WEIGHT, _HEAT_WEIGHT = 0.5, 1.0
_NEAR = 0.05
"""Of an object's size. A point's score is the chance that it is visible, and about this close."""


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def _masks(predicted: Cells, targets: BoxBatch, assignment: Assignment) -> Tensor:
    """On a fixed number of the cells' own boxes, which are spread evenly over the batch's objects."""
    (cells, quality), masks = assignment, targets.fields["segmentation"]
    assert isinstance(masks, ObjectMasks)
    count, (_, objects, each) = _MASKS_AN_IMAGE * len(cells), cells.shape
    shares = (quality / quality.sum(2, keepdim=True).clamp(min=1e-9)).flatten()
    marks = (torch.arange(count, device=cells.device) + 0.5) / count * shares.sum()
    slots = torch.searchsorted(shares.cumsum(0), marks).clamp(max=len(shares) - 1)
    owners = slots // each
    true_boxes, boxes = targets.xyxy.flatten(0, 1)[owners], predicted.boxes_at(cells).detach().flatten(0, 2)[slots]
    boxes = torch.where(torch_boxes.iou(boxes, true_boxes)[:, None] >= _LEAST_MASK_IOU, boxes, true_boxes)

    frames = masks.values.flatten(0, 1)[owners, None, None]
    origin, sides = frames[..., 0, :], frames[..., 2, :] - frames[..., 0, :]
    grid = 2 * (cell_centres(grown(boxes), GRID) - origin) / sides.masked_fill(sides == 0, 1) - 1
    wanted = F.grid_sample(masks.pixels.flatten(0, 1)[owners, None] / 255, grid, align_corners=False)[:, 0]
    logits = predicted.further.logits(owners // objects, boxes).float()
    chances = logits.sigmoid()
    dice = 1 - (2 * (chances * wanted).sum((1, 2)) + 1) / ((chances**2 + wanted**2).sum((1, 2)) + 1)
    losses = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean((1, 2)) + dice
    return _MASK_WEIGHT * _mean(losses, (shares[slots] > 0).float())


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
    return _HEAT_WEIGHT * heat_loss + _GUESS_WEIGHT * guess_loss + seen_loss


def _angles(predicted: Cells, targets: BoxBatch, assignment: Assignment) -> Tensor:
    """The numbers' own errors lead the way where rotated IoU is flat, as between a box and itself turned by 45°."""
    (cells, quality), corners = assignment, targets.fields["corners"].values
    # Padding has no area.
    corners = torch.where((targets.labels >= 0)[..., None, None], corners, to_corners(corners.new_zeros(7)))[:, :, None]
    numbers = numbers_at(predicted, cells)
    overlap_loss = 1 - rotated_boxes.iou(to_corners(numbers), corners)
    numbers_loss = F.smooth_l1_loss(
        numbers[..., 2:], to_numbers(corners)[..., 2:].expand_as(numbers[..., 2:]), reduction="none", beta=0.1
    )
    return _mean(_ROTATED_IOU_WEIGHT * overlap_loss + _ROTATED_NUMBERS_WEIGHT * numbers_loss.mean(3), quality)


OBJECT_LOSSES: dict[str, Callable[[Cells, BoxBatch, Assignment], Tensor]] = {
    "instance_segmentation": _masks,
    "keypoints": _keypoints,
    "rotated_detection": _angles,
}
