"""Which cells learn which box: task-aligned assignment (Feng et al., 2021) for a whole batch at once.

Only a small window of cells round each box's centre is weighed, so work grows with the boxes and not with
boxes × cells.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from cv_pipeline.nets.detector import Cells, Level
from cv_pipeline.ops import torch_boxes

_WINDOW = 5
_POSITIVES = 9
_SCORE_POWER, _IOU_POWER = 0.5, 6
_LEAST_QUALITY = 0.1


class Assignment(NamedTuple):
    cells: Tensor
    """(B, boxes, K) each box's best cells."""
    quality: Tensor
    """(B, boxes, K) the score that each should learn; 0 for those that are no positive of the box."""


def _cell_of(centres: Tensor, level: Level) -> tuple[Tensor, Tensor]:
    column, row = (centres / level.stride).long().unbind(2)
    return row.clamp(0, level.rows - 1), column.clamp(0, level.columns - 1)


def _home_cells(centres: Tensor, wanted: Tensor, level: Level) -> Tensor:
    """(B, boxes) a cell of its own for each box: the one under its centre or, if that is taken, the next free one.

    Cells are walked like a snake, so that the next one is always a neighbour.
    """

    def snake(row: Tensor, column: Tensor) -> Tensor:
        return row * level.columns + torch.where(row % 2 == 1, level.columns - 1 - column, column)

    count = level.rows * level.columns
    places, order = snake(*_cell_of(centres, level)).masked_fill(~wanted, count).sort(dim=1, stable=True)
    rank = torch.arange(places.shape[1], device=places.device)
    room = count - wanted.sum(1, keepdim=True)
    places = (rank + (places - rank).cummax(1).values.minimum(room)).clamp(0, count - 1)
    return torch.empty_like(places).scatter(1, order, snake(places // level.columns, places % level.columns))


def _windows(centres: Tensor, levels: list[Level]) -> tuple[Tensor, Tensor]:
    """(B, boxes, K) the cells round each centre, and whether each lies on the map."""
    offsets = torch.arange(_WINDOW, device=centres.device) - _WINDOW // 2
    cells, on_map, start = [], [], 0
    for level in levels:
        row, column = _cell_of(centres, level)
        rows, columns = row[..., None, None] + offsets[:, None], column[..., None, None] + offsets
        inside = (rows >= 0) & (rows < level.rows) & (columns >= 0) & (columns < level.columns)
        cells.append(((start + rows * level.columns + columns) * inside).flatten(2))
        on_map.append(inside.flatten(2))
        start += level.rows * level.columns
    return torch.cat(cells, 2), torch.cat(on_map, 2)


@torch.no_grad()
def assign(predicted: Cells, boxes: Tensor, labels: Tensor, wanted: Tensor) -> Assignment:
    """For (B, boxes, 4) boxes with (B, boxes) labels. Each `wanted` box gets a positive, and no cell gets two boxes."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    home = _home_cells(centres, wanted, predicted.levels[0])[..., None]
    window, usable = _windows(centres, predicted.levels)
    points = predicted.centres[window]
    usable &= ((points > boxes[:, :, None, :2]) & (points < boxes[:, :, None, 2:])).all(3) & (window != home)
    cells = torch.cat([home, window], 2)
    usable = torch.cat([torch.ones_like(usable[..., :1]), usable], 2) & wanted[..., None]

    iou = torch_boxes.iou(predicted.boxes_at(cells), boxes[:, :, None])
    slots = cells * predicted.logits.shape[2] + labels.clamp(min=0)[..., None]
    scores = predicted.logits.flatten(1).gather(1, slots.flatten(1)).view_as(cells).sigmoid()
    alignment = (scores**_SCORE_POWER * iou**_IOU_POWER + 1e-20) * usable
    is_home = torch.arange(cells.shape[2], device=cells.device) == 0
    chosen = usable & (is_home | (alignment >= alignment.topk(_POSITIVES).values[..., -1:]))

    # A contested cell goes to the box whose home it is, else to the best overlap. The box's number breaks ties.
    # In float32, since MPS has no such reduction for integers.
    numbers = torch.arange(1.0, boxes.shape[1] + 1, device=cells.device)[:, None]
    for merit in (((iou.float() + 2 * is_home) * 2**16).floor() + 1, numbers):
        claims = merit * chosen
        strongest = claims.new_zeros(predicted.logits.shape[:2]).scatter_reduce(
            1, cells.flatten(1), claims.flatten(1), "amax"
        )
        chosen &= claims == strongest.gather(1, cells.flatten(1)).view_as(cells)

    alignment = alignment * chosen
    best_iou = (iou * chosen).amax(2, keepdim=True).clamp(min=_LEAST_QUALITY)
    quality = alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30) * best_iou
    quality, best = quality.topk(_POSITIVES + 1)
    return Assignment(cells.gather(2, best), quality)
