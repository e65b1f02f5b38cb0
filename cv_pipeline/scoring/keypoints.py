"""Scores for keypoints: a detector's by OKS, and how far each point is off."""

from dataclasses import replace

import numpy as np

from cv_pipeline.arrays import Floats
from cv_pipeline.scoring.detection import DetectionScorer
from cv_pipeline.scoring.scores import Scores, ratio
from cv_pipeline.scoring.similarity import TOUCHING, matched_points, oks, point_tolerances
from cv_pipeline.targets import Decoding, Instances
from cv_pipeline.targets.keypoints import VISIBLE, Keypoints


def _median(distances: Floats) -> float:
    """Undefined where most points are not found at all."""
    median = float(np.median(distances)) if len(distances) else np.nan
    return median if np.isfinite(median) else np.nan


class KeypointScorer(DetectionScorer):
    headline = map_name = "keypoint_map"
    overlap = "OKS"
    most_counted = 20
    further_ious = (TOUCHING,)

    def similarity(self, found: Instances, truth: Instances) -> Floats:
        return oks(found, truth, self.options.sigmas)

    def tune(self, decoding: Decoding) -> Decoding:
        # Where there is always one object, the best guess is better than none.
        return (
            replace(decoding, thresholds=(0.0,) * len(self.classes))
            if decoding.max_boxes == 1
            else super().tune(decoding)
        )

    def _distances(self, thresholds: Floats) -> tuple[Floats, Instances]:
        """(objects, K) from each true point to the prediction of its object, or infinite. And those objects."""
        matches, rows = self.matches(), self.ordered_rows()
        truth = Instances.concatenate([one for _, one in rows])
        found, labelled = matched_points(Instances.concatenate([one for one, _ in rows]), truth)
        paired = np.flatnonzero(matches.at(TOUCHING)[0] & (matches.scores >= thresholds[matches.found.labels]))
        objects = matches.partner[matches.ious.index(TOUCHING)][paired]
        distances = np.full(labelled.values.shape[:2], np.inf)
        distances[objects] = np.linalg.norm(found[paired] - labelled.values[objects, :, :2], axis=2)
        return np.where(np.isnan(distances), np.inf, distances), truth

    def scores(self, thresholds: Floats) -> Scores:
        scores, (distances, truth) = super().scores(thresholds), self._distances(thresholds)
        points = truth.field_of(Keypoints)
        assert points is not None
        is_labelled = (points.values[..., 2] > 0) & ~truth.ignored[:, None]
        is_visible = is_labelled & (points.values[..., 2] == VISIBLE)
        # Some tools write 1 for every point.
        is_visible = is_visible if is_visible.any() else is_labelled
        closeness = np.exp(-(distances**2) / point_tolerances(truth, self.options.sigmas)) * is_labelled
        lost = np.nan_to_num(1 - ratio(closeness.sum(1), is_labelled.sum(1)))
        per_point = {
            "support": is_labelled.sum(0),
            "pixel_error": np.array([_median(one[seen]) for one, seen in zip(distances.T, is_visible.T, strict=True)]),
            "oks": ratio(closeness.sum(0), is_labelled.sum(0)),
        }
        return replace(
            scores,
            summary=scores.summary | {"map": self.box_map(), "pixel_error": _median(distances[is_visible])},
            per_point={
                name: {key: column[i] for key, column in per_point.items()}
                for i, name in enumerate(points.skeleton.names)
            },
            sigmas=self.options.sigmas,
            badness=scores.badness + np.bincount(self.matches().truth_image, lost.round(2), len(self.rows)),
            describe_badness="false or missed objects, and OKS lost: {:.2f}".format,
        )
