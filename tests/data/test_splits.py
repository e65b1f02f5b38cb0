from collections import Counter

import numpy as np
import pytest

from cv_pipeline.data.dataset.splits import make_splits
from cv_pipeline.images import Header
from cv_pipeline.records import SPLITS, Sample
from cv_pipeline.targets import Label, Tags

SHARES = {"val": 0.15, "test": 0.15}


def samples(targets):
    return [
        Sample(f"{number}.png", Header(1, 1, 1, str(number)), one, None, str(number))
        for number, one in enumerate(targets)
    ]


def labelled(*counts):
    return samples(Label(label) for label, count in enumerate(counts) for _ in range(count))


def tagged(rng, images, classes, each):
    return samples(Tags(np.isin(np.arange(classes), rng.integers(classes, size=each))) for _ in range(images))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("sizes", [(10, 14, 30, 1000), (3, 3), (4, 5, 6)])
def test_every_class_with_enough_images_reaches_every_split(seed, sizes):
    made = make_splits(labelled(*sizes), SHARES, seed)
    counts = Counter((sample.target.index, sample.split) for sample in made)
    assert all(counts[label, split] for label in range(len(sizes)) for split in SPLITS)
    assert sum(sample.split == "train" for sample in made) >= len(made) / 3
    assert all(sum(sample.split == split for sample in made) >= 0.075 * len(made) for split in SHARES)


@pytest.mark.parametrize("seed", range(8))
def test_a_long_tail_gets_its_shares(seed):
    for every in (tagged(np.random.default_rng(seed), 200, 1000, 10), labelled(*[3] * 70)):
        counts = Counter(sample.split for sample in make_splits(every, SHARES, seed))
        assert all(0.075 <= counts[split] / len(every) <= 0.23 for split in SHARES)


@pytest.mark.parametrize("seed", range(10))
def test_a_training_image_stays_one_as_the_set_grows(seed):
    rng = np.random.default_rng(seed)
    zipf = samples(Label(int(label)) for label in rng.zipf(1.3, 400) % 60)
    for every in (tagged(rng, 400, 80, 3), zipf):
        before = []
        for count in (90, 128, 200, 400):
            after = make_splits(every[:count], SHARES, seed)
            assert all(new.split == "train" for old, new in zip(before, after, strict=False) if old.split == "train")
            before = after


def test_copies_and_relatives_join_their_originals():
    before = make_splits(labelled(300, 300), SHARES, 0)
    copies = [one._replace(name=f"copy of {one.name}", split=None) for one in before]
    relatives = [one._replace(name=f"z{one.name}", picture=f"z{one.name}", family=one.picture) for one in copies]
    after = make_splits([*labelled(300, 300), *copies, *relatives], SHARES, 0)
    assert [one.split for one in after] == 3 * [one.split for one in before]


def test_validation_is_drawn_even_if_the_given_test_split_has_a_relative_of_every_image():
    every = [
        one._replace(split="train" if int(one.picture) % 4 else "test", family=str(int(one.picture) // 4))
        for one in labelled(200)
    ]
    made = make_splits(every, {"val": 0.15}, 0)
    assert [one.split == "test" for one in made] == [one.split == "test" for one in every]
    assert {
        count for (_, split), count in Counter((one.family, one.split) for one in made).items() if split == "val"
    } == {3}


@pytest.mark.parametrize("seed", range(12))
def test_a_group_that_is_most_of_the_set_is_trained_on(seed):
    every = [one._replace(family="99" if int(one.picture) >= 12 else "") for one in labelled(60)]
    counts = Counter(one.split for one in make_splits(every, SHARES, seed))
    assert counts["train"] >= 48 and min(counts["val"], counts["test"]) >= 4
