import numpy as np
import pytest
from sklearn import metrics

from cv_pipeline.catalogue import TASKS
from cv_pipeline.scoring.intervals import intervals
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.targets import Decoding, Label, Tags, Values


def filled(task, size, pairs, **options):
    scorer = TASKS[task].scorer(list(map(str, range(size))), ScoringOptions(**options))
    for image, pair in enumerate(pairs):
        scorer.add(image, *pair)
    return scorer


@pytest.mark.parametrize("seed", range(3))
def test_multilabel_scores_equal_scikit_learns_and_thresholds_are_the_best(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((200, 3)) < [0.2, 0.5, 0.7]
    scores = (0.3 * truth + rng.random(truth.shape) * [0.4, 0.5, 0.7]).round(2)
    scorer = filled(
        "multilabel", 3, ((Tags(row > 0.5, row), Tags(true)) for row, true in zip(scores, truth, strict=True))
    )
    thresholds = scorer.tune(Decoding()).class_thresholds(3)
    found, predicted = scorer.scores(thresholds), scores >= thresholds
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, predicted, average="macro")
    assert found.summary == pytest.approx(
        {
            "f1": f1,
            "precision": precision,
            "recall": recall,
            "micro_f1": metrics.f1_score(truth, predicted, average="micro"),
            "exact_match": metrics.accuracy_score(truth, predicted),
            "mean_ap": metrics.average_precision_score(truth, scores),
        }
    )
    best = np.max([metrics.f1_score(truth, scores >= cut, average=None) for cut in np.unique(scores)], axis=0)
    assert found.per_class["f1"] == pytest.approx(best)


@pytest.mark.parametrize("seed", range(3))
def test_regression_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal([1e9, 0], [30, 0.1], (80, 2))
    predicted = truth + rng.normal(0, [10, 0.2], truth.shape)
    truth[:9, 1] = np.nan
    pairs = zip(map(Values, predicted), map(Values, truth), strict=True)
    found = filled("regression", 2, pairs, training_means=(1e9, 1)).scores(np.zeros(2))
    for target, known in enumerate(~np.isnan(truth).T):
        pair = truth[known, target], predicted[known, target]
        ours = [found.per_class[name][target] for name in ("mae", "rmse", "r2", "baseline_mae")]
        theirs = (metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score)
        assert ours == pytest.approx([*(score(*pair) for score in theirs), np.abs(pair[0] - (1e9, 1)[target]).mean()])
    low, high = intervals(found, list(map(str, range(len(found.badness))))).summary["mae"]
    assert 1 < low < found.summary["mae"] < high


@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_get_a_threshold_that_keeps_its_promise(positive):
    rng = np.random.default_rng(0)
    is_positive = rng.random(400) < 0.2
    chances = 1 / (1 + np.exp(1.5 - 2 * is_positive - rng.normal(size=400)))
    scores = np.column_stack([chances, 1 - chances])[:, :: 1 - 2 * positive]
    truth = np.where(is_positive, positive, 1 - positive)
    pairs = [(Label(int(row.argmax()), row), Label(int(true))) for row, true in zip(scores, truth, strict=True)]

    def reached(**options):
        scorer = filled("classification", 2, pairs, **options)
        found = scorer.scores(scorer.tune(Decoding(positive=positive)).class_thresholds(2))
        assert positive in found.curves
        return {name: column[positive] for name, column in found.per_class.items()}

    assert reached()["f1"] == pytest.approx(max(metrics.f1_score(is_positive, chances >= cut) for cut in chances))
    assert reached()["recall"] < 0.95 <= reached(min_recall=0.95)["recall"] < 1
    assert reached()["precision"] < 0.95 <= reached(min_precision=0.95)["precision"]
