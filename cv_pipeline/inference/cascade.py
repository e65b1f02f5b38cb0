"""Passing a detector's boxes through a classifier."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import tee

import numpy as np
from PIL import Image

from cv_pipeline.errors import InputError
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.predictor import Predictor, Result, Streamer
from cv_pipeline.inference.sources.frames import Frame, Source, read_frame
from cv_pipeline.targets import Instances, Label, Threshold
from cv_pipeline.targets.fields import Number, Verbatim


class Cascade:
    """Streams as its detector does. Labels are the classifier's, and scores still the detector's."""

    def __init__(self, detector: Streamer, classifier: Predictor) -> None:
        if (detector.card.kind, classifier.card.kind) != (Instances, Label):
            raise InputError(
                "classifier= names a detector's boxes, so it needs a detector as the model and a classifier of its "
                f"own. These are for {detector.card.task} and {classifier.card.task}."
            )
        self.detector, self.classifier = detector, classifier
        self.card = replace(detector.card, classes=classifier.card.classes, category_ids=classifier.card.category_ids)

    def at_threshold(self, threshold: Threshold) -> "Cascade":
        return Cascade(self.detector.at_threshold(threshold), self.classifier)

    def stream(self, sources: Iterable[Source], *, with_pictures: bool = False) -> Iterator[Result | UnreadableImage]:
        rendering, (sources, again) = self.classifier.card.rendering, tee(sources)
        alike = rendering == self.detector.card.rendering
        for one, source in zip(self.detector.stream(sources, with_pictures=True), again, strict=True):
            if isinstance(one, Result):
                assert isinstance(one.prediction, Instances) and one.picture is not None
                try:
                    picture = one.picture if alike else read_frame(source, rendering).picture
                    named = self._named(one.prediction, picture)
                    one = one._replace(prediction=named, picture=one.picture if with_pictures else None)
                except UnreadableImage as error:
                    one = error
            yield one

    def _named(self, found: Instances, picture: Image.Image) -> Instances:
        results = self.classifier.stream(Frame(picture.crop(window)) for window in found.windows())
        labels = [one.prediction for one in results if isinstance(one, Result) and isinstance(one.prediction, Label)]
        fields = {
            "label_score": Number(np.array([label.score for label in labels])),
            "found_as": Verbatim(np.array(self.detector.card.classes, object)[found.labels]),
        }
        indices = np.array([label.index for label in labels], np.int64)
        return replace(found, labels=indices, fields={**fields, **found.fields})
