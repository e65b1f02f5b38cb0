import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.scoring.segmentation import SegmentationScorer
from cv_pipeline.targets import Decoding, Label, Mask

NO_THRESHOLDS = np.zeros(0)


def classified(scores, truth):
    scorer = ClassificationScorer(list(map(str, range(scores.shape[1]))), ScoringOptions())
    for image, (row, label) in enumerate(zip(scores, truth, strict=True)):
        scorer.add(image, Label(int(row.argmax()), row), Label(int(label)))
    return scorer


def sklearn_rates(truth, predicted):
    """A class with no examples has no recall to count."""
    precision, _, f1, _ = metrics.precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)
    recall = metrics.recall_score(truth, predicted, labels=np.unique(truth), average="macro")
    return {"precision": precision, "recall": recall, "f1": f1}


@pytest.mark.parametrize("seed", range(15))
def test_classification_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(11, size=rng.integers(5, 80))
    scores = softmax(rng.normal(size=(len(truth), 12)) + 2 * np.eye(12)[truth], axis=1)
    predicted, ours = scores.argmax(1), classified(scores, truth).scores(NO_THRESHOLDS)
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "top5_accuracy": metrics.top_k_accuracy_score(truth, scores, k=5, labels=range(12)),
        **sklearn_rates(truth, predicted),
    }
    assert {name: ours.summary[name] for name in expected} == pytest.approx(expected)
    assert np.array_equal(ours.confusion, metrics.confusion_matrix(truth, predicted, labels=range(12)))
    assert np.isnan(ours.per_class["recall"][11]) and (ours.per_class["precision"][11] == 0) == (11 in predicted)
    weights = rng.integers(1, 4, len(truth))
    repeated = sklearn_rates(truth.repeat(weights), predicted.repeat(weights))
    assert ours.statistic(weights.astype(float)).summary["f1"] == pytest.approx(repeated["f1"])


@pytest.mark.parametrize("seed", range(15))
def test_segmentation_equals_scikit_learn_over_all_pixels_but_void(seed):
    rng, scorer, pixels = (
        np.random.default_rng(seed),
        SegmentationScorer("abcde", ScoringOptions(with_objects=False)),
        [],
    )
    for image in range(5):
        shape = rng.integers(2, 30, 2)
        truth = rng.choice([0, 1, 2, 3, 255] if image else [255], shape).astype(np.uint8)
        predicted = np.where((rng.random(shape) < 0.6) & (truth < 3), truth, rng.choice([0, 1, 4], shape)).astype(
            np.uint8
        )
        scorer.add(image, Mask.of(predicted), Mask.of(truth))
        pixels.append(np.stack([truth, predicted])[:, truth != 255])
    truth, predicted = np.hstack(pixels)
    scores = scorer.scores(NO_THRESHOLDS)
    expected = {
        "miou": metrics.jaccard_score(truth, predicted, average="macro"),
        **sklearn_rates(truth, predicted),
    }
    assert scores.summary == pytest.approx({**expected, "pixel_accuracy": metrics.accuracy_score(truth, predicted)})
    assert scores.statistic(np.ones(5)).summary == pytest.approx(expected)
    assert scores.per_class["iou"][4] == 0


@pytest.mark.parametrize("overconfidence", [0.5, 3])
def test_calibration_finds_the_true_temperature(overconfidence):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 4))
    scorer = classified(softmax(overconfidence * logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(1))
    before = scorer.scores(NO_THRESHOLDS).summary
    assert scorer.tune(Decoding()).temperature == pytest.approx(overconfidence, rel=0.08)
    after = scorer.scores(NO_THRESHOLDS).summary
    assert after["calibration_error"] < before["calibration_error"] / 3 and after["accuracy"] == before["accuracy"]


def test_a_flawless_validation_does_not_make_the_model_certain():
    scorer = classified(np.tile([0.9, 0.1], (10, 1)), np.zeros(10))
    assert softmax(np.log([0.9, 0.1]) / scorer.tune(Decoding()).temperature)[0] < 0.97
