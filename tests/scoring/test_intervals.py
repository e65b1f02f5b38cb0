import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.interval_coverage import Case, coverage
from cv_pipeline.scoring.classification import ClassificationScorer
from cv_pipeline.scoring.intervals import intervals, paired_differences
from cv_pipeline.scoring.regression import RegressionScorer
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.targets import Label, Values


def right_where(right):
    scorer = ClassificationScorer("ab", ScoringOptions())
    for image, is_right in enumerate(right):
        scorer.add(image, Label(int(is_right)), Label(1))
    return scorer.scores(np.zeros(0))


def clusters(images, size=1):
    return [str(image // size) for image in range(images)]


@pytest.mark.parametrize(("right", "images"), [(15, 15), (0, 15), (14, 15), (50, 100), (2400, 3000), (19_990, 20_000)])
def test_an_accuracy_gets_the_exact_binomial_interval_or_one_a_little_wider(right, images):
    found = intervals(right_where(np.arange(images) < right), clusters(images))
    exact = binomtest(right, images).proportion_ci()
    for limits in (found.summary["accuracy"], found.per_class["recall"][1]):
        assert tuple(limits) == pytest.approx(exact, abs=1e-6 if right in (0, images) else np.diff(exact)[0] / 8)


def test_four_patients_are_four_pieces_of_evidence():
    low, high = intervals(right_where(np.arange(200) >= 50), clusters(200, 50)).summary["accuracy"]
    assert low < 0.2 and high > 0.99


def test_one_group_says_next_to_nothing():
    scores, alone = right_where(np.arange(200) >= 50), clusters(200, 200)
    low, high = intervals(scores, alone).summary["accuracy"]
    assert low < 0.05 and high > 0.95
    assert not paired_differences(scores, right_where(np.zeros(200)), alone)["accuracy"].beyond_noise


def test_pairing_sees_a_steady_gain_but_not_one_within_a_group():
    base = np.arange(400) % 2 > 0
    better, other = base | (np.arange(400) < 24), np.roll(base, 1) | (np.arange(400) < 24)
    steady, erratic, in_one_group = (
        paired_differences(right_where(one), right_where(base), clusters(400, size))["accuracy"]
        for one, size in ((better, 1), (other, 1), (better, 40))
    )
    assert steady.value == erratic.value == in_one_group.value == pytest.approx(0.03)
    assert steady.beyond_noise and not erratic.beyond_noise and not in_one_group.beyond_noise


def test_errors_in_the_users_units_are_covered_on_ten_images():
    rng, held = np.random.default_rng(0), []
    for _ in range(60):
        scorer = RegressionScorer("a", ScoringOptions(training_means=(0,)))
        for image, (truth, error) in enumerate(
            zip(rng.normal(0, 30, (10, 1)), rng.laplace(0, 5, (10, 1)), strict=True)
        ):
            scorer.add(image, Values(truth + error), Values(truth))
        found = intervals(scorer.scores(np.zeros(1)), clusters(10)).summary
        held.append(0 < found["mae"][0] <= 5 <= found["mae"][1] < 50 and found["r2"][1] < 1)
    assert np.mean(held) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case("classification", 10, 0.97, 1),
        Case("classification", 200, 0.8, 50),
        Case("segmentation", 10, 0.8, 1),
        Case("detection", 10, 0.8, 1),
    ],
    ids=str,
)
def test_simulated_intervals_hold_the_truth(case):
    found = coverage(case, 60, 3000)
    assert found.headline >= 0.93 and found.least_per_class >= 0.9 and found.width < 0.8
