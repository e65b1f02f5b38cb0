"""Following boxes from frame to frame, after ByteTrack (Zhang et al., 2022).

A Kalman filter predicts each centre at constant velocity. Its variances are in units of the object's own size, and its
time in frames.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cv_pipeline.arrays import Floats, Integers
from cv_pipeline.ops.boxes import iou

_MEASURING = 0.05**2
_DRIFT = np.diag([0.03**2, 0.01**2])
_AT_BIRTH = np.diag([_MEASURING, 0.5**2])
_SIZE_GAIN = 0.2
_LEAST_IOU, _LEAST_WEAK_IOU = 0.25, 0.5
_OTHER_CLASS = 0.7
"""A factor on the overlap. An object keeps its id when its label flickers, but a neighbour of its own class wins."""
_MOST_DEVIATIONS, _REACH = 4.0, (0.6, 2.5)
"""How far from the prediction a box that hardly overlaps it may lie: in deviations, and within these sizes."""
_MOST_SIZE_RATIO = 3.0
_MISSES_OF_A_GLIMPSE = 2
"""After which a track of one box is given up, since nothing is known of its velocity."""


@dataclass
class _Track:
    number: int
    labels: Counter[int]
    size: Floats
    state: Floats
    """(2, 2) the centre's x and y, and their velocities."""
    seen_at: float
    variances: Floats = field(default_factory=_AT_BIRTH.copy)
    hits: int = 1
    misses: int = 0

    @property
    def box(self) -> Floats:
        return np.concatenate([self.state[0] - self.size / 2, self.state[0] + self.size / 2])

    def advance(self, frames: float) -> None:
        motion = np.array([[1, frames], [0, 1]])
        self.state, self.variances = motion @ self.state, motion @ self.variances @ motion.T + frames * _DRIFT
        self.misses += 1

    def update(self, box: Floats, time: float) -> None:
        centre, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        # A box that something cuts short has its centre in the wrong place, and must not slow the track down.
        doubt = _MEASURING + np.abs(size / self.size - 1).max() ** 2
        gain = self.variances[:, 0] / (self.variances[0, 0] + doubt)
        self.state = self.state + np.outer(gain, centre - self.state[0])
        self.variances = self.variances - np.outer(gain, self.variances[0])
        self.size = self.size + np.where(size > self.size, 2 * _SIZE_GAIN, _SIZE_GAIN / 2) * (size - self.size)
        self.seen_at, self.hits, self.misses = time, self.hits + 1, 0


def _closeness(tracks: list[_Track], boxes: Floats) -> Floats:
    """(tracks, boxes) from 1 at the predicted centre to 0 at the edge of where the object could be."""
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    own = np.array([np.sqrt(one.size.prod()) for one in tracks])[:, None]
    reach = np.clip([_MOST_DEVIATIONS * np.sqrt(one.variances[0, 0]) for one in tracks], *_REACH)[:, None]
    distances = np.linalg.norm(np.array([one.state[0] for one in tracks])[:, None] - centres, axis=2)
    return np.asarray((1 - distances / (reach * own)) * (np.maximum(own / sizes, sizes / own) < _MOST_SIZE_RATIO))


class Tracker:
    def __init__(self, patience: float) -> None:
        """An object that has been unseen for `patience` seconds is forgotten."""
        self.patience, self.made = patience, 0
        self.tracks: list[_Track] = []
        self.time = 0.0

    def update(
        self, boxes: Floats, labels: Integers, is_sure: NDArray[np.bool_], time: float, frames: float
    ) -> Integers:
        """The id of each of the (N, 4) boxes, `frames` after the last ones. Ids count from 1.

        A box that is not sure starts no track, but keeps one going. It gets 0 if it has none.
        """
        from scipy.optimize import linear_sum_assignment

        self.tracks = [
            one
            for one in self.tracks
            if self.time - one.seen_at <= self.patience and (one.hits > 1 or one.misses <= _MISSES_OF_A_GLIMPSE)
        ]
        self.time, ids = time, np.zeros(len(boxes), np.int64)
        for track in self.tracks:
            track.advance(frames)
        if self.tracks and len(boxes):
            is_alike = np.array([one.labels.most_common(1)[0][0] for one in self.tracks])[:, None] == labels
            overlaps = iou(np.array([one.box for one in self.tracks])[:, None], boxes)
            overlaps *= np.where(is_alike, 1, _OTHER_CLASS)
            is_free = np.ones(len(self.tracks), bool)
            for merits in (
                overlaps * (overlaps >= _LEAST_IOU) * is_sure,
                (_closeness(self.tracks, boxes) - (1 - _OTHER_CLASS) * ~is_alike) * is_sure,
                overlaps * (overlaps >= _LEAST_WEAK_IOU),
            ):
                merits = merits.clip(min=0) * is_free[:, None] * (ids == 0)
                for row, column in zip(*linear_sum_assignment(merits, maximize=True), strict=True):
                    if merits[row, column]:
                        (track := self.tracks[row]).update(boxes[column], time)
                        ids[column], is_free[row] = track.number, False
                        track.labels[labels[column]] += 1
        for column in np.flatnonzero(is_sure & (ids == 0)):
            box, self.made = boxes[column], self.made + 1
            state = np.array([(box[:2] + box[2:]) / 2, (0, 0)])
            self.tracks.append(_Track(self.made, Counter([labels[column]]), box[2:] - box[:2], state, time))
            ids[column] = self.made
        return ids
