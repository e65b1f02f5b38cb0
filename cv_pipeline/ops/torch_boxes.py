"""Boxes in torch, as (..., 4) tensors of x0, y0, x1, y1. All of it can be exported to ONNX."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cv_pipeline.ops import rotated_boxes

_EPSILON = 1e-7
_EXPORTED_ROUNDS = 16


def _area(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor) -> Tensor:
    return (x1 - x0).clamp(min=0) * (y1 - y0).clamp(min=0)


def sides_of(boxes: Tensor) -> Tensor:
    """(..., 4) as width, height, width, height, of a pixel at least."""
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
    return torch.cat([sides, sides], -1)


def _intersection_and_union(first: Sequence[Tensor], second: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    (x0, y0, x1, y1), (left, top, right, bottom) = first, second
    shared = _area(x0.maximum(left), y0.maximum(top), x1.minimum(right), y1.minimum(bottom))
    return shared, _area(*first) + _area(*second) - shared + _EPSILON


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Pair by pair, with broadcasting. torchvision's takes every pair, of one image."""
    shared, union = _intersection_and_union(first.unbind(-1), second.unbind(-1))
    return shared / union


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """GIoU (Rezatofighi et al., 2019), pair by pair."""
    (x0, y0, x1, y1), (left, top, right, bottom) = sides = first.unbind(-1), second.unbind(-1)
    shared, union = _intersection_and_union(*sides)
    hull = _area(x0.minimum(left), y0.minimum(top), x1.maximum(right), y1.maximum(bottom)) + _EPSILON
    return shared / union - (hull - union) / hull


def nms(boxes: Tensor, scores: Tensor, most_iou: float, least_score: float) -> Tensor:
    """Greedy non-maximum suppression. (B, K) is 1 for the boxes that stay; scores must fall along K."""
    if torch.onnx.is_in_onnx_export():
        limits = torch.tensor([scores.shape[1]]), torch.tensor([most_iou]), torch.tensor([least_score])
        # Stands in for the number of boxes kept, which only the running graph knows.
        count = (scores > least_score).nonzero().shape[0]
        chosen = torch.onnx.ops.symbolic(
            "NonMaxSuppression", (boxes, scores[:, None], *limits), dtype=torch.int64, shape=(count, 3)
        )
        return torch.zeros_like(scores).index_put((chosen[:, 0], chosen[:, 2]), scores.new_ones(()))
    import torchvision

    kept = torch.zeros_like(scores)
    for image, count in enumerate((scores > least_score).sum(1).tolist()):
        kept[image, torchvision.ops.nms(boxes[image, :count], scores[image, :count], most_iou)] = 1
    return kept


def _first_third(rows: Tensor) -> Tensor:
    """Of (B, K, ...). Pairs among them are a ninth of the work."""
    return rows[:, : -(-rows.shape[1] // 3)]


def box_voting(chosen: Tensor, labels: Tensor, candidates: Sequence[Tensor], least_iou: float) -> Tensor:
    """Move each box to the weighted mean of the candidates that agree with it (Gidaris and Komodakis, 2015).

    `candidates` are boxes, scores and labels, best first. Voting is worth nearly 0.01 of mAP. Only the best third of
    either side take part.
    """
    own, labels, others, scores, other_labels = map(_first_third, (chosen, labels, *candidates))
    # They fade in from 0, so that rounding cannot make a box jump.
    agreement = (iou(own[:, :, None], others[:, None]) - least_iou).clamp(min=0)
    weights = agreement * scores[:, None] * (labels[:, :, None] == other_labels[:, None])
    means = (weights @ others + 1e-5 * own) / (weights.sum(2, keepdim=True) + 1e-5)
    return torch.cat([means, chosen[:, own.shape[1] :]], 1)


def soft_nms(boxes: Tensor, labels: Tensor, scores: Tensor, free_iou: float) -> Tensor:
    """(B, K) scores that fall with a box's most overlap with a better one of its class (Bodla et al., 2017).

    Up to `free_iou` costs nothing, and a full overlap everything. As in voting, only the first third take part.
    """
    boxes, labels, own = map(_first_third, (boxes, labels, scores))
    is_rival = (labels[:, :, None] == labels[:, None]).float() * (own[:, :, None] > own[:, None]).float()
    overlaps = (iou(boxes[:, :, None], boxes[:, None]) * is_rival).amax(1)
    return torch.cat([own * ((1 - overlaps) / (1 - free_iou)).clamp(max=1), scores[:, own.shape[1] :]], 1)


def around(points: Tensor) -> Tensor:
    """The box of each set of (..., N, 2) points."""
    return torch.cat([points.amin(-2), points.amax(-2)], -1)


def rotated_ious(corners: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """(B, K, K) of each rotated box with the later ones of its class, among those that `counts`. All else is 0."""
    boxes, order = around(corners), torch.arange(corners.shape[1], device=corners.device)
    is_close = (labels[:, :, None] == labels[:, None]) & (order[:, None] < order) & counts[:, None]
    for axis in (0, 1):
        reaches = boxes[:, :, None, axis] < boxes[:, None, :, axis + 2]
        is_close = is_close & reaches & reaches.transpose(1, 2)
    images, rows, columns = is_close.nonzero().unbind(1)
    ious = rotated_boxes.iou(corners[images, rows], corners[images, columns])
    return torch.zeros_like(is_close, dtype=corners.dtype).index_put((images, rows, columns), ious)


def matrix_nms(ious: Tensor, most_iou: float) -> Tensor:
    """Greedy NMS from the `ious` of better boxes with worse ones, as Cluster-NMS (Zheng et al., 2021). 1 is kept.

    Each round settles one more link of any chain of boxes that suppress each other. An export has a fixed number.
    """
    suppresses, kept = (ious > most_iou).to(ious.dtype), torch.ones_like(ious[:, :1])
    is_exported = torch.onnx.is_in_onnx_export()
    for _ in range(_EXPORTED_ROUNDS if is_exported else ious.shape[1]):
        before, kept = kept, (1 - kept @ suppresses).clamp(min=0)
        if not is_exported and kept.equal(before):
            break
    return kept[:, 0]
