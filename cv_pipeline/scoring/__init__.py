"""Predictions and truth in, scores out. One scorer a task serves validation, `evaluate` and the report."""

from typing import Any

from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.detection import DetectionScorer
from cv_pipeline.scoring.multilabel import MultilabelScorer
from cv_pipeline.scoring.regression import RegressionScorer
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.scoring.segmentation import SegmentationScorer

SCORERS: dict[str, type[Scorer[Any]]] = {
    "classification": ClassificationScorer,
    "multilabel": MultilabelScorer,
    "regression": RegressionScorer,
    "detection": DetectionScorer,
    "segmentation": SegmentationScorer,
}
