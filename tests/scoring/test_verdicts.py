"""Escapes, false rejects and their thresholds, against plain counting and other libraries."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torchmetrics.functional.classification import binary_auroc

from cv_pipeline.errors import InputError
from cv_pipeline.scoring.roc import weighted_auroc
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.scoring.thresholds import choose_fail_threshold, for_false_rejects
from cv_pipeline.scoring.verdicts import Verdicts
from cv_pipeline.targets import Decoding


def tied_scores(seed, count=80):
    rng = np.random.default_rng(seed)
    is_bad = rng.random(count) < 0.3
    return (rng.random(count) * 0.7 + 0.25 * is_bad + 0.01).round(2), is_bad


def verdicts(scores, defects, parts=None):
    parts = parts or [None] * len(scores)
    clusters = [part or str(i) for i, part in enumerate(parts)]
    return Verdicts(np.array(scores), np.array(scores) >= 0.5, defects, clusters, parts, 0.5, "")


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_torchmetrics_own_with_ties_and_weights(seed):
    (scores, is_bad), weights = tied_scores(seed), np.random.default_rng(seed).integers(3, size=80)
    theirs = binary_auroc(torch.tensor(scores.repeat(weights)), torch.tensor(is_bad.repeat(weights)).long())
    assert weighted_auroc(scores, is_bad)(weights) == pytest.approx(float(theirs), abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_each_rule_gives_the_best_threshold_that_meets_it(seed):
    scores, is_bad = tied_scores(seed)

    def rates(threshold):
        return (scores[is_bad] < threshold).mean(), (scores[~is_bad] >= threshold).mean()

    def chosen(**wish):
        return choose_fail_threshold(scores, is_bad, ScoringOptions(**wish))[0]

    every = [rates(one) for one in (*scores, 2)]
    assert sum(rates(chosen())) == pytest.approx(min(map(sum, every)))
    precisions = [is_bad[scores >= one].mean() for one in scores if rates(one)[0] <= 0.1]
    assert rates(threshold := chosen(min_recall=0.9))[0] <= 0.1 and is_bad[scores >= threshold].mean() == max(
        precisions
    )
    assert is_bad[scores >= chosen(min_precision=0.8)].mean() >= 0.8
    assert rates(chosen(false_rejects=0.1))[1] <= 0.1


@pytest.mark.parametrize(("count", "expected"), [(19, 0.05), (39, 0.05), (200, 0.05), (9, 0.1)])
def test_a_threshold_from_good_images_alone_fails_the_stated_share_of_new_ones(count, expected):
    """The scores are uniform, so a threshold's true rate is what lies above it."""
    chosen = [for_false_rejects(scores, 0.05) for scores in np.random.default_rng(0).random((1000, count))]
    assert 0.85 * expected < np.mean([1 - threshold for threshold, _ in chosen]) < 1.08 * expected
    assert ("cannot promise" in chosen[0][1]) == (expected > 0.05)
    with pytest.raises(InputError, match="needs good images"):
        for_false_rejects(np.zeros(0), 0.05)


def test_rates_are_counted_by_image_defect_and_part():
    defects = [["dent"], ["dent", "rust"], ["rust"], [], [], [], [], ["dent"]]
    found = verdicts([0.9, 0.2, 0.1, 0.6, 0.1, 0.1, 0.5, 0.3], defects, [*"aabccd", None, None]).to_json()

    def counts(rates):
        each = {"escapes": rates["escapes"], "rejects": rates["false_rejects"], **rates["escapes_per_defect"]}
        return {name: (rate["count"], rate["of"]) for name, rate in each.items()}

    assert counts(found) == {"escapes": (3, 4), "rejects": (2, 4), "dent": (2, 3), "rust": (2, 2)}
    assert counts(found["per_part"]) == {"escapes": (2, 3), "rejects": (2, 3), "dent": (1, 2), "rust": (1, 2)}


def test_two_models_rates_differ_only_on_their_own_side():
    defects, clusters = [["dent"]] * 40 + [[]] * 40, [*map(str, range(79)), None]
    lax, strict = verdicts([0.1] * 20 + [0.9] * 20 + [0.1] * 40, defects), verdicts([0.9] * 41 + [0.1] * 39, defects)
    escapes, rejects = strict.differences(lax, clusters).values()
    assert (escapes.value, escapes.beyond_noise) == (-0.5, True)
    assert (rejects.value, rejects.beyond_noise) == (pytest.approx(1 / 39), False)


def test_intervals_are_exact_for_single_images_and_wider_for_views_of_few_parts():
    scores = [0.9] * 6 + [0.1] * 54
    alone, exact = verdicts(scores, [[]] * 60), binomtest(6, 60).proportion_ci()
    grouped = verdicts(scores, [[]] * 60, [f"part {i // 6}" for i in range(60)])
    assert alone.false_rejects.interval == pytest.approx([exact.low, exact.high], abs=0.025)
    assert grouped.false_rejects.interval[1] > 0.35 and alone.by_part is None
    assert alone.escapes.share is None and "Escapes were not measured" in alone.unmeasured


@pytest.mark.parametrize(("positive", "failing"), [(None, 0.8), (1, 0.8), (0, 0.2)])
def test_one_threshold_moves_the_verdict_with_the_label(positive, failing):
    assert Decoding(positive=positive, good=0, fail_threshold=0.5).at_threshold(0.8).fail_threshold == failing
    assert Decoding(positive=positive).at_threshold(0.8).verdict(0.9) == {}
