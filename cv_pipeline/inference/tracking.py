"""Giving a detector's objects lasting ids."""

from collections.abc import Iterable, Iterator

from cv_pipeline.errors import InputError
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.predictor import Result, Streamer
from cv_pipeline.inference.sources.frames import ImageFile, Moment, Source
from cv_pipeline.inference.sources.video import USUAL_RATE
from cv_pipeline.ops.tracks import Tracker
from cv_pipeline.targets import Instances, Threshold
from cv_pipeline.targets.fields import TRACK, Verbatim

_WEAK_SCORE = 0.1
"""From which a box below its threshold may keep a track going."""


class Tracking:
    """Gives the boxes that its detector would, each with its `track`. Ids start again with each video.

    Images that come from no video are taken as the frames of one.
    """

    def __init__(self, detector: Streamer, patience: float = 1.0) -> None:
        if detector.card.kind is not Instances:
            raise InputError(f"Tracking follows a detector's objects, and this is a model for {detector.card.task}.")
        self.detector, self.card, self.tracker = detector, detector.card, Tracker(patience)
        self.thresholds = self.card.decoding.class_thresholds(len(self.card.classes))
        self.video: ImageFile | None = None
        self.last = Moment(-1, 0.0, USUAL_RATE)

    def at_threshold(self, threshold: Threshold) -> "Tracking":
        return Tracking(self.detector.at_threshold(threshold), self.tracker.patience)

    def stream(self, sources: Iterable[Source], *, with_pictures: bool = False) -> Iterator[Result | UnreadableImage]:
        with_weak = self.detector.at_threshold(min(_WEAK_SCORE, *self.thresholds))
        for one in with_weak.stream(sources, with_pictures=with_pictures):
            yield one._replace(prediction=self._tracked(one)) if isinstance(one, Result) else one

    def _tracked(self, result: Result) -> Instances:
        found, last = result.prediction, self.last
        assert isinstance(found, Instances) and found.scores is not None
        self.last = now = result.moment or Moment(last.frame + 1, last.time + 1 / last.rate, last.rate)
        if result.moment and (result.file != self.video or now.frame <= last.frame):
            self.video, self.tracker = result.file, Tracker(self.tracker.patience)
        is_sure = found.scores >= self.thresholds[found.labels]
        ids = self.tracker.update(found.xyxy, found.labels, is_sure, now.time, (now.time - last.time) * now.rate)
        return found.with_more({TRACK: Verbatim(ids)})[is_sure]
