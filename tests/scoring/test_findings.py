"""Examples, suspects and costs must agree with the scores that they explain."""

from collections import Counter

import numpy as np
import pytest

from cv_pipeline.ops.boxes import iou
from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.detection import DetectionScorer
from cv_pipeline.scoring.scores import THRESHOLDS, ScoringOptions
from cv_pipeline.scoring.segmentation import SegmentationScorer
from cv_pipeline.targets import Instances, Label, Mask


def scored(scorer, pairs, threshold=-np.inf, **options):
    scorer = scorer(["a", "b", "c"], ScoringOptions(**options))
    for image, pair in enumerate(pairs):
        scorer.add(image, *pair)
    return scorer.scores(np.full(3, threshold))


def boxes(rng, count):
    corners = rng.uniform(0, 100, (count, 2))
    return np.hstack([corners, corners + rng.uniform(4, 40, (count, 2))])


def scenes(seed):
    rng, pairs = np.random.default_rng(seed), []
    for count in rng.integers(6, size=12):
        truth = Instances(boxes(rng, count), rng.integers(3, size=count), rng.random(count) < 0.1)
        found = np.vstack([truth.xyxy + np.tile(rng.normal(0, 2, (count, 2)), 2), boxes(rng, 3)])
        labels = np.append(np.where(rng.random(count) < 0.7, truth.labels, 0), rng.integers(3, size=3))
        pairs.append((Instances.predicted(found, labels, rng.random(count + 3)), truth))
    return pairs


def amounts(scores):
    return {(cost.cause, *cost.classes): cost.amount for cost in scores.costs()}


@pytest.mark.parametrize("seed", range(15))
def test_no_suspect_is_called_unlabelled_where_a_label_of_its_class_overlaps_it(seed):
    pairs = scenes(seed)
    unlabelled = [one for one in scored(DetectionScorer, pairs, 0.2).suspects() if one.label is None]
    assert unlabelled
    for one in unlabelled:
        found, truth = pairs[one.image]
        assert not iou(found.xyxy[found.scores == one.weight], truth.xyxy[truth.labels == one.prediction]).any()


@pytest.mark.parametrize("seed", range(5))
def test_examples_fill_the_confusion_matrix_and_curves_pass_through_it(seed):
    scores = scored(DetectionScorer, scenes(seed), THRESHOLDS[30])
    matrix = np.zeros((4, 4), int)
    for one in scores.examples():
        matrix[*(3 if side is None else side for side in (one.label, one.prediction))] += 1
    assert (matrix == scores.confusion).all()
    assert Counter(one.kind for one in scores.examples() if one.kind != "right") == +Counter(scores.errors)
    for index, curve in scores.curves.items():
        assert curve.totals[:, 30].tolist() == [matrix[index, index], matrix[:, index].sum()]


def test_a_box_cost_is_what_mending_that_mistake_gains():
    places = [(50 * i, 0, 50 * i + side, side) for i, side in enumerate([8, 40, 40, 40, 40])]
    truth = Instances.labelled([(box, 0, False) for box in places])

    def score(found):
        return scored(
            DetectionScorer,
            [(Instances.predicted(found, [0] * len(found), np.linspace(0.9, 0.5, len(found))), truth)],
            0.1,
        )

    with_false = score([(0, 100, 40, 140), *places])
    assert (
        amounts(with_false)["background",] == pytest.approx(1 - with_false.summary["map"])
        and with_false.summary["map"] < 0.9
    )
    assert [amounts(with_false)[cause,] for cause in ("missed", "duplicate", "loose")] == pytest.approx([0, 0, 0])
    lacking = score(places[1:])
    assert [amounts(lacking)[cause,] for cause in ("missed", "small")] == pytest.approx(
        [1 - lacking.summary["map"]] * 2
    )


def test_a_pairs_cost_is_what_telling_the_two_apart_gains():
    rng = np.random.default_rng(0)
    truth, predicted = rng.integers(3, size=(2, 8, 8), dtype=np.uint8)
    mended = np.where((truth < 2) & (predicted < 2), truth, predicted)
    before, after = (scored(SegmentationScorer, [(Mask.of(one), Mask.of(truth))]) for one in (predicted, mended))
    assert amounts(before)["pair", 0, 1] == pytest.approx(after.summary["miou"] - before.summary["miou"])
    before, after = (
        scored(ClassificationScorer, zip(map(Label, one.flat), map(Label, truth.flat), strict=True))
        for one in (predicted, mended)
    )
    assert amounts(before)["pair", 0, 1] == pytest.approx(after.summary["accuracy"] - before.summary["accuracy"])
    assert sum(cost.amount for cost in before.costs() if cost.cause == "class") == pytest.approx(
        1 - before.summary["accuracy"]
    )
