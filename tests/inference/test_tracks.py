"""The tracker on simulated objects, whose true identities are known."""

import numpy as np
import pytest

from cv_pipeline.ops.tracks import Tracker

RATE = 25


def followed(frames, patience=1.0):
    """`frames` hold {object: (box, label, is sure)}. Gives the ids that each object got while it was sure."""
    tracker, ids = Tracker(patience), {}
    for number, seen in enumerate(frames):
        boxes, labels, sure = (np.array([one[part] for one in seen.values()]) for part in range(3))
        found = tracker.update(boxes.reshape(-1, 4).astype(float), labels, sure.astype(bool), number / RATE, 1)
        assert len(set(found[found > 0])) == np.count_nonzero(found) and all(found[sure.astype(bool)])
        for name, one in zip(seen, found.tolist(), strict=True):
            ids.setdefault(name, set()).update([one] * seen[name][2])
    return ids


def box_at(x, y, side=30):
    return np.array([x, y, x + side, y + side], float)


def assert_one_id_each(ids):
    assert all(len(own) == 1 for own in ids.values()) and len(set().union(*ids.values())) == len(ids), ids


@pytest.mark.parametrize("seed", range(12))
def test_objects_keep_their_ids_behind_a_pillar(seed):
    rng = np.random.default_rng(seed)
    speeds, frames = rng.uniform(5, 14, 6) * rng.choice([-1, 1], 6), []
    for number in range(70):
        frames.append({})
        for lane in rng.permutation(6):
            box = box_at(-15 + speeds[lane] * (number - 30 - 2 * lane), 45 * lane) + rng.normal(0, 1, 4)
            # The pillar stands from -40 to 40, and cuts short what is partly behind it.
            box[[0, 2]] = box[[0, 2]].clip(max=-40) if box[0] < -40 else box[[0, 2]].clip(min=40)
            if box[2] - box[0] > 12 and rng.random() > 0.05:
                frames[-1][lane] = box, int(rng.random() < 0.05), True
    assert_one_id_each(followed(frames))


def test_objects_that_cross_and_small_fast_ones_keep_their_ids():
    crossing = [{"a": (box_at(6 * n, 0), 0, True), "b": (box_at(240 - 6 * n, 8), 0, True)} for n in range(40)]
    assert_one_id_each(followed(crossing))
    assert_one_id_each(followed([{"ball": (box_at(15 * n, 0.3 * n * n, 10), 0, True)} for n in range(15)]))


def test_weak_boxes_keep_a_track_going_and_start_none():
    frames = [{"a": (box_at(2 * n, 0), 0, not 5 < n < 60), "noise": (box_at(300, 300), 0, False)} for n in range(70)]
    assert followed(frames) == {"a": {1}, "noise": set()}


@pytest.mark.parametrize(("patience", "ids"), [(1.0, {1, 2}), (2.0, {1})])
def test_an_object_is_forgotten_after_the_patience(patience, ids):
    frames = [{} if 10 < n < 50 else {"a": (box_at(0, 0), 0, True)} for n in range(60)]
    assert followed(frames, patience) == {"a": ids}


def test_parts_on_a_belt_do_not_inherit_the_ids_of_those_that_left():
    frames = [
        {part: (box_at(x, 0), 0, True) for part in range(12) if 0 <= (x := 8 * n - 50 * part) < 200} for n in range(100)
    ]
    assert_one_id_each(followed(frames))
