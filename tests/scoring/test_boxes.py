import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cv_pipeline.scoring.detection import DetectionScorer
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.targets import Decoding, Instances

CLASSES = ["a", "b", "c", "never"]
ALL = np.zeros(4)


def scorer_of(pairs, **options):
    scorer = DetectionScorer(CLASSES, ScoringOptions(**options))
    for image, (prediction, truth) in enumerate(pairs):
        scorer.add(image, prediction, truth)
    return scorer


def found(*rows):
    return Instances.predicted(*(list(zip(*rows, strict=True)) or ([], [], [])))


def labelled(*rows):
    return Instances.labelled([(box, label, bool(rest)) for box, label, *rest in rows])


def random_pairs(seed):
    """With crowds, empty images, tied scores, doubles, and now and then more boxes than COCO counts."""
    rng, pairs = np.random.default_rng(seed), []
    for image in range(rng.integers(3, 12)):
        start = rng.uniform(0, 60, (rng.integers(0 if image else 3, 7), 2))
        boxes, labels = np.hstack([start, start + rng.uniform(8, 40, start.shape)]), rng.integers(3, size=len(start))
        truth = Instances(boxes, labels, (rng.random(len(start)) < 0.15) & bool(image))
        near = (
            rng.integers(len(start), size=rng.choice([0, 4, 12, 400], p=[0.15, 0.4, 0.4, 0.05]))
            if len(start)
            else np.zeros(0, int)
        )
        guesses = np.vstack([boxes[near] + rng.uniform(-3.9, 3.9, (len(near), 4)), [[1, 1, 20, 20]]])
        names = np.append(np.where(rng.random(len(near)) < 0.8, labels[near], rng.integers(4, size=len(near))), 1)
        pairs.append((Instances.predicted(guesses, names, rng.integers(1, 30, len(names)) / 30), truth))
    return pairs


def pycocotools_maps(pairs):
    def index(side):
        rows = [
            (image, boxes, i) for image, pair in enumerate(pairs) for boxes in [pair[side]] for i in range(len(boxes))
        ]
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(pairs))],
            "categories": [{"id": label} for label in range(len(CLASSES))],
            "annotations": [
                {
                    "id": number,
                    "image_id": image,
                    "category_id": int(boxes.labels[i]),
                    "bbox": boxes.xywh[i].tolist(),
                    "area": 1.0,
                }
                | {"iscrowd": int(boxes.ignored[i]), "score": None if side else boxes.scores[i]}
                for number, (image, boxes, i) in enumerate(rows, 1)
            ],
        }
        coco.createIndex()
        return coco

    evaluation = COCOeval(index(1), index(0), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:2]


@pytest.mark.parametrize("seed", range(30))
def test_map_equals_pycocotools_at_any_threshold(seed):
    pairs = random_pairs(seed)
    summary = scorer_of(pairs).scores(np.full(4, seed / 30)).summary
    assert [summary["map"], summary["map_50"]] == pytest.approx(pycocotools_maps(pairs), abs=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_a_weighted_score_equals_that_of_repeated_images(seed):
    rng = np.random.default_rng(seed)
    # Without ties, whose order would depend on where the copies stand.
    pairs = [
        (Instances.predicted(ours.xyxy, ours.labels, rng.uniform(0.01, 1, len(ours))), truth)
        for ours, truth in random_pairs(seed)
    ]
    weights = np.append(1, rng.integers(3, size=len(pairs) - 1))
    repeated = scorer_of([pair for pair, weight in zip(pairs, weights, strict=True) for _ in range(weight)]).scores(
        ALL + 0.3
    )
    weighted = scorer_of(pairs).scores(ALL + 0.3).statistic(weights.astype(float)).summary
    assert weighted == pytest.approx(repeated.summary)


@pytest.mark.parametrize("seed", range(15))
def test_rates_confusion_and_errors_count_the_same_boxes(seed):
    pairs, thresholds = random_pairs(seed), np.random.default_rng(seed).random(4)
    pairs = [(prediction, truth[~truth.ignored]) for prediction, truth in pairs]
    scores = scorer_of(pairs).scores(thresholds)
    matrix, errors = scores.confusion, scores.errors
    kept = sum(np.bincount(prediction.confident(thresholds).labels, minlength=4) for prediction, _ in pairs)
    support = sum(np.bincount(truth.labels, minlength=4) for _, truth in pairs)
    assert matrix.sum(0)[:4].tolist() == kept.tolist() and matrix.sum(1)[:4].tolist() == support.tolist()
    for label in np.flatnonzero(support * kept):
        assert scores.per_class["precision"][label] == matrix[label, label] / kept[label]
        assert scores.per_class["recall"][label] == matrix[label, label] / support[label]
    assert errors["missed"] == matrix[:, 4].sum() and errors["wrong_class"] == matrix[:4, :4].sum() - matrix.trace()
    assert errors["poor_localisation"] + errors["duplicate"] + errors["background"] == matrix[4].sum()
    assert np.isnan([scores.per_class[name][3] for name in ("recall", "ap")]).all()
    assert (scores.per_class["precision"][3] == 0) == (scores.settings["false_boxes_outside_map"] > 0)
    dropped = scorer_of([(prediction.confident(thresholds), truth) for prediction, truth in pairs]).scores(ALL)
    assert np.array_equal(dropped.confusion, matrix)


def test_each_kind_of_error_is_told_apart():
    truth = labelled(([0, 0, 10, 10], 0), ([20, 0, 30, 10], 0), ([40, 0, 50, 10], 1), ([60, 0, 90, 30], 2, "crowd"))
    prediction = found(
        ([0, 0, 10, 10], 0, 0.9),
        ([0, 0, 10, 9], 0, 0.8),
        ([20, 0, 30, 10], 1, 0.7),
        ([40, 0, 50, 4], 1, 0.6),
        ([0, 50, 9, 59], 0, 0.5),
        ([65, 5, 70, 10], 2, 0.9),
    )
    scores = scorer_of([(prediction, truth)], ious=(0.5, 0.3)).scores(ALL)
    assert scores.errors == {"wrong_class": 1, "poor_localisation": 1, "duplicate": 1, "background": 1, "missed": 1}
    assert scores.confusion[0, 1] == 1
    assert (scores.summary["recall"], scores.summary["recall_30"]) == (0.25, 0.75)


def test_a_box_of_the_right_class_matches_before_a_better_scoring_wrong_one():
    scores = scorer_of(
        [(found(([0, 0, 10, 10], 1, 0.9), ([0, 0, 10, 9], 0, 0.2)), labelled(([0, 0, 10, 10], 0)))]
    ).scores(ALL)
    assert (scores.confusion[0, 0], scores.confusion[4, 1], scores.confusion.sum()) == (1, 1, 2)


def test_no_predictions_score_zero_and_no_labels_have_no_recall():
    box = [0, 0, 9, 9]
    assert scorer_of([(found(), labelled((box, 0)))]).scores(ALL).summary == dict.fromkeys(
        ["map", "map_50", "precision", "recall", "f1"], 0
    )
    summary = scorer_of([(found((box, 0, 0.5)), labelled())]).scores(ALL).summary
    assert np.isnan([summary["map"], summary["recall"]]).all() and summary["precision"] == summary["f1"] == 0


def test_crowded_images_are_not_capped_and_faint_boxes_are_left_out_of_map():
    boxes = [[10 * i, 0, 10 * i + 9, 9] for i in range(250)]
    scores = scorer_of([(found(*((box, 0, 0.5) for box in boxes)), labelled(*((box, 0) for box in boxes)))]).scores(ALL)
    assert (scores.summary["map"], scores.settings["max_boxes"]) == (1, 250)
    faint = scorer_of([(found((boxes[0], 0, 0.0005)), labelled((boxes[0], 0)))]).scores(ALL).summary
    assert (faint["map"], faint["recall"]) == (0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_thresholds_are_the_best_that_a_search_finds(seed):
    rng, box, pairs = np.random.default_rng(seed), [0, 0, 9, 9], []
    for label, count in enumerate((80, 80, 6)):
        for score in rng.integers(1, 20, count) / 20:
            pairs.append(
                (
                    found((box, label, score)),
                    labelled((box, label)) if rng.random() < score + 0.3 * label else labelled(),
                )
            )
    scorer = scorer_of(pairs)
    searched = [scorer.scores(ALL + cut).per_class for cut in np.arange(0.025, 1, 0.05)]

    def tuned(**options):
        thresholds = np.array(scorer_of(pairs, **options).tune(Decoding()).thresholds)
        assert thresholds[2] == thresholds[3], "classes with few examples share one threshold"
        return scorer.scores(thresholds).per_class

    for label in (0, 1):
        assert tuned()["f1"][label] == max(one["f1"][label] for one in searched)
        for held, other in (("precision", "recall"), ("recall", "precision")):
            chosen = tuned(**{f"min_{held}": 0.8})
            reachable = min(0.8, np.nanmax([one[held][label] for one in searched]))
            assert chosen[held][label] >= reachable
            assert chosen[other][label] == max(one[other][label] for one in searched if one[held][label] >= reachable)
