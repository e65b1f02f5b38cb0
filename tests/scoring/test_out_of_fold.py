from functools import partial
from pathlib import Path

import numpy as np
import pytest

from cv_pipeline.images import Header
from cv_pipeline.ops import ridge
from cv_pipeline.records import Dataset, Sample
from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.detection import DetectionScorer
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.findings import heaviest_first
from cv_pipeline.scoring.generalisation import generalisation_gap
from cv_pipeline.scoring.out_of_fold import Probe, mixed_pairs
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.targets import Instances, Label

CLASSES = list("abcdef")
new_scorer = partial(ClassificationScorer, CLASSES, ScoringOptions())


def judged(features, labels):
    samples = [Sample(str(i), Header(1, 1, 1, ""), Label(int(one)), "train", str(i)) for i, one in enumerate(labels)]
    dataset = Dataset(Path(), "classification", "folders", CLASSES, samples, [], (), None)
    return Probe.of_images(dataset, features, new_scorer)


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("shape", [(12, 30), (30, 5), (600, 5)])
def test_left_out_predictions_are_those_of_refitting_without_each_group(monkeypatch, shape, group_size):
    monkeypatch.setattr(ridge, "_PENALTIES", (0.3,))
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=shape), rng.normal(size=(shape[0], 2))
    groups = np.arange(shape[0]).repeat(rng.integers(group_size, size=shape[0]) + 1)[: shape[0]]
    penalty = 0.3 * np.square(features).sum(1).mean() * np.eye(shape[1])
    for row, found in enumerate(ridge.left_out_predictions(features, targets, groups)):
        others, wanted = features[groups != groups[row]], targets[groups != groups[row]]
        assert found == pytest.approx(features[row] @ np.linalg.solve(others.T @ others + penalty, others.T @ wanted))


@pytest.mark.parametrize("seed", range(3))
def test_swapped_labels_come_first_and_twin_classes_are_named(seed):
    rng, truth = np.random.default_rng(seed), np.arange(600) % 6
    features = 5 * np.eye(40)[truth.clip(max=4)] + rng.normal(size=(600, 40))
    swapped = rng.choice(np.flatnonzero(truth < 4), 30, replace=False)
    scores = judged(features, np.where(np.isin(np.arange(600), swapped), (truth + 1) % 4, truth)).scores
    assert len({one.image for one in heaviest_first(scores.suspects())[:30]} & {*swapped}) >= 0.85 * 30
    assert [pair[:2] for pair in mixed_pairs(scores, CLASSES)] == [("e", "f")]


@pytest.mark.parametrize(("spread", "would_help"), [(3, True), (30, False), (0, False)])
def test_more_labels_help_unless_the_task_is_solved_or_hopeless(spread, would_help):
    truth = np.arange(600) % 6
    features = spread * np.eye(300)[truth] + np.random.default_rng(0).normal(size=(600, 300))
    curve = judged(features, truth).learning_curve("accuracy")
    assert curve.is_flat == (spread == 30)
    assert curve.would_help == would_help and curve.points[:, 0].tolist() == [75, 150, 300, 600]


def test_missing_renamed_loose_and_spurious_boxes_are_all_suspects():
    boxes = np.array([[40 * i, 0, 40 * i + 20, 20] for i in range(7)], float)
    found = Instances.predicted(boxes[:6], [0] * 6, [0.9] * 6)
    rows = [(boxes[0], 0), (boxes[1], 0), (boxes[2], 0), (boxes[4], 1), (boxes[5] + [0, 0, 8, 20], 0), (boxes[6], 0)]
    scorer = DetectionScorer(CLASSES[:2], ScoringOptions())
    scorer.add(0, found, Instances.labelled([(*row, False) for row in rows]))
    suspects = heaviest_first(scorer.scores(np.full(2, 0.5)).suspects())
    assert [(one.window[0] // 40, one.label, one.prediction) for one in suspects] == [
        (4, 1, 0),
        (3, None, 0),
        (5, 0, 0),
        (6, 0, None),
    ]


def test_a_faint_box_of_another_class_is_a_suspect_and_a_class_that_is_never_found_is_none():
    boxes = np.array([[40 * i, 0, 40 * i + 20, 20] for i in range(4)], float)
    scorer = DetectionScorer(CLASSES[:2], ScoringOptions())
    truth = Instances.labelled([(box, label, False) for box, label in zip(boxes, [0, 1, 1, 1], strict=True)])
    scorer.add(0, Instances.predicted(boxes[:2], [0, 0], [0.9, 0.4]), truth)
    [one] = scorer.scores(np.full(2, 0.5)).suspects()
    assert (one.window[0], one.label, one.prediction) == (40, 1, 0)


@pytest.mark.parametrize(("wrong", "verdict"), [(60, (True, False)), (0, (False, True))])
def test_a_gap_to_the_training_score_calls_for_labels_of_the_class_that_has_it(wrong, verdict):
    truth = np.arange(600) % 6
    flawless, scorer = judged(30 * np.eye(6)[truth], truth), new_scorer()
    guesses = np.where(np.isin(np.arange(600), np.flatnonzero(truth == 2)[:wrong]), 0, truth)
    for image, one in enumerate(guesses):
        scorer.add(image, Label(int(one), np.eye(6)[one]), flawless.labels[image])
    none = np.full(6, -np.inf)
    gap = generalisation_gap(flawless.scores, Evaluation(flawless.dataset, "train", scorer.scores(none), iter, none))
    assert (gap.would_help, gap.is_flat) == verdict
    assert gap.is_solved == (not wrong) and not gap.is_reversed
    other_way = generalisation_gap(
        scorer.scores(none), Evaluation(flawless.dataset, "train", flawless.scores, iter, none)
    )
    assert other_way.is_reversed == bool(wrong)
    assert [name for name, _ in gap.gainers] == ["c", "a"] * bool(wrong)
