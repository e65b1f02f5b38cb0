import numpy as np
import pytest
from PIL import Image

from cv_pipeline.report.outcomes import FALSE, MISNAMED, MISSED, RIGHT, Rules, outcome_of
from cv_pipeline.scoring.findings import Example
from cv_pipeline.targets import VOID, Instances, Mask

GROUND = (90, 90, 90)


def colours(picture, box):
    return {colour for _, colour in picture.crop(tuple(map(int, box))).getcolors(10**6)}


def drawn(prediction, truth, focus=None, background=None, size=(400, 400)):
    picture = Image.new("RGB", size, GROUND)
    outcome_of(prediction, truth, Rules(["a", "b", "c"], 0.5, background)).draw(picture, (0, 0, *size), focus)
    return picture


@pytest.mark.parametrize("seed", range(20))
def test_tags_keep_off_the_objects(seed):
    rng = np.random.default_rng(seed)
    # On a grid, so that no outline crosses another box.
    corners = 36 * np.column_stack(np.divmod(rng.choice(121, rng.integers(1, 60), replace=False), 11)) + 4
    boxes = np.hstack([corners, corners + rng.integers(6, 28, corners.shape)])
    picture = Image.new("RGB", (400, 400), GROUND)
    Instances.predicted(boxes, rng.integers(2, size=len(boxes)), rng.random(len(boxes))).draw(
        picture, ["cat", "a long name"]
    )
    changed = (np.asarray(picture) != GROUND).any(2)
    assert all(changed[y0 + 1 : y1 - 1, x0 + 1 : x1 - 1].mean() < 0.05 for x0, y0, x1, y1 in boxes)
    assert changed.sum() > 4 * (boxes[:, 2:] - boxes[:, :2] + 4).sum() + 200, "there is no tag at all"


def test_right_false_misnamed_and_missed_boxes_each_look_different():
    places = [(40 + 200 * x, 60 + 200 * y, 100 + 200 * x, 120 + 200 * y) for x, y in np.ndindex(2, 2)]
    truth = Instances.labelled([(places[i], 0, False) for i in (0, 2, 3)])
    prediction = Instances.predicted(places[:3], [0, 0, 1], [0.9, 0.8, 0.7])
    picture, all_colours = drawn(prediction, truth), [RIGHT, FALSE, MISNAMED, MISSED]
    for place, colour in zip(places, all_colours, strict=True):
        assert colours(picture, np.add(place, [-3, -3, 3, 3])) & set(all_colours) == {colour}
    marked = drawn(prediction, truth, Example(0, "background", None, 0, 0.8, places[1]))
    assert marked.getpixel((70, 290)) == GROUND and marked.getpixel((70, 90)) < GROUND
    assert (255, 255, 255) in colours(marked, (20, 240, 120, 340)) and MISNAMED not in colours(marked, (0, 0, 400, 400))


def test_a_masks_map_shows_where_and_how_it_is_wrong():
    labelled, predicted = (
        np.repeat([row], 10, 0).repeat(10, 1).astype(np.uint8) for row in ([1, 1, 0, 1, VOID], [1, 0, 1, 2, 1])
    )
    right, *wrong, void = np.asarray(drawn(Mask.of(predicted), Mask.of(labelled), background=0, size=(50, 10)), int)[
        5, 5::10
    ]
    assert np.ptp(right) == np.ptp(void) == 0 and void[0] < 25 < right[0]
    palette = np.array([MISSED, FALSE, MISNAMED])
    assert [np.abs(palette - one).sum(1).argmin() for one in wrong] == [0, 1, 2]
