"""Scores for objects with masks: a detector's by the masks' IoU, and how well the objects are counted."""

from dataclasses import replace

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.scoring.detection import DetectionScorer
from cv_pipeline.scoring.scores import Scores
from cv_pipeline.scoring.similarity import mask_iou
from cv_pipeline.targets import Instances


class InstanceScorer(DetectionScorer):
    headline = map_name = "mask_map"
    overlap = "mask IoU"

    def similarity(self, found: Instances, truth: Instances) -> Floats:
        return mask_iou(found, truth)

    def add(self, image: int, prediction: Instances, truth: Instances) -> None:
        super().add(image, prediction, truth)
        self.rows[image] = replace(prediction, fields={}), replace(truth, fields={})

    def scores(self, thresholds: Floats) -> Scores:
        scores, matches, images = super().scores(thresholds), self.matches(), len(self.rows)
        is_counted = (matches.scores >= thresholds[matches.found.labels]) & matches.at(self.options.ious[0])[1]
        predicted = np.bincount(matches.found_image[is_counted], minlength=images)
        labelled = np.bincount(matches.truth_image[~matches.truth.ignored], minlength=images)
        errors = predicted - labelled
        more = {"map": self.box_map(), "count_error": float(np.abs(errors).mean()), "count_bias": float(errors.mean())}
        per_image = {"labelled": labelled, "predicted": predicted, "error": errors}
        return replace(scores, summary=scores.summary | more, per_image=per_image)
