from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from cv_pipeline.ops.components import Components
from cv_pipeline.resizing import Placement
from cv_pipeline.scoring.scores import ScoringOptions
from cv_pipeline.scoring.segmentation import SegmentationScorer
from cv_pipeline.targets import VOID, Decoding, Mask


@pytest.mark.parametrize("seed", range(20))
def test_objects_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.choice(np.uint8([0, 1, 2, VOID]), rng.integers(1, 25, 2), p=rng.dirichlet(np.ones(4)))
    expected = []
    for label in np.unique(pixels):
        regions = ndimage.label(pixels == label, np.ones((3, 3)))[0]
        for number, (rows, columns) in enumerate(ndimage.find_objects(regions), 1):
            inside = np.pad(regions == number, 1)
            outline = sum(np.diff(inside, axis=axis).sum() for axis in (0, 1))
            expected.append((label, inside.sum(), outline, (columns.start, rows.start, columns.stop, rows.stop)))
    found = Components.of(pixels)
    windows = map(found.window, range(len(found.labels)))
    assert sorted(zip(found.labels, found.areas, found.outlines, windows, strict=True)) == sorted(expected)


def painted(*rectangles):
    pixels = np.zeros((40, 60), np.uint8)
    for label, x0, y0, x1, y1 in rectangles:
        pixels[y0:y1, x0:x1] = label
    return Mask.of(pixels)


def test_small_misses_and_false_alarms_show_where_pixel_scores_hide_them():
    large, small, other, void = (1, 0, 0, 30, 30), (1, 40, 2, 43, 5), (2, 40, 20, 44, 24), (VOID, 50, 30, 60, 40)
    scorer = SegmentationScorer(["background", "a", "b"], ScoringOptions(background=0))
    scorer.add(0, painted(large, (1, 40, 20, 44, 24), (2, 52, 32, 55, 35)), painted(large, small, other, void))
    scorer.add(1, painted((2, 41, 20, 45, 24)), painted(other))
    scorer.add(2, painted((1, 0, 0, 1, 1), (1, 5, 5, 6, 6)), painted())
    scorer.add(3, painted(), painted())
    scores = scorer.scores(np.full(3, -np.inf))
    assert scores.summary["foreground_iou"] == pytest.approx((900 + 16 + 12) / (900 + 9 + 16 + 20 + 2))
    assert scores.per_class["objects"].tolist() == [0, 2, 2]
    assert scores.per_class["object_recall"][1:].tolist() == [0.5, 0.5] and scores.per_class["recall"][1] > 0.99
    assert scores.per_class["object_precision"][1:].tolist() == [0.25, 1]
    assert scores.settings == {"iou": 0.5, "empty_images": 2, "false_alarm_images": 1, "false_alarms": 2}
    assert [one for one in scores.examples() if one.kind == "missed"] == [(0, "missed", 2, None, 16, (40, 20, 44, 24))]


def test_the_threshold_finds_faint_objects_and_the_minimum_area_drops_confident_specks():
    truth, logits = painted((1, 5, 5, 15, 15), (1, 30, 20, 36, 26)), np.zeros((2, 40, 60), np.float32)
    logits[1] = np.where(truth.pixels(), -0.6, -5)
    logits[1, 30:32, 50:53] = 4
    untuned = Decoding(positive=1)

    def predicted(decoding):
        return Mask.from_bands([logits], Placement((60, 40), (60, 40)), decoding)

    tuned = SegmentationScorer("ab", ScoringOptions(background=0)).tune_ahead(untuned, [(predicted(untuned), truth)])
    assert tuned == replace(untuned, thresholds=(0.7, 0.3), min_area=8)
    assert np.array_equal(predicted(tuned).pixels(), truth.pixels())
