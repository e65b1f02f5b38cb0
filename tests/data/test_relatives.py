from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from cv_pipeline.data.dataset.leaks import leaks
from cv_pipeline.data.dataset.look_alikes import look_alikes, turned
from cv_pipeline.data.dataset.summary import summary_lines
from cv_pipeline.records import SPLITS
from tests.helpers import read, save, write


def scene(seed, size=(128, 96)):
    """Texture at several scales, as a photo has."""
    rng = np.random.default_rng(seed)
    layers = (
        Image.fromarray(rng.integers(256, size=(size[1] // cell, size[0] // cell, 3), dtype=np.uint8)).resize(size, 3)
        for cell in (24, 12, 4)
    )
    return Image.fromarray(np.mean([np.asarray(one) for one in layers], 0).astype(np.uint8))


def families(dataset):
    members = defaultdict(set)
    for sample in dataset.samples:
        members[sample.family].add(sample.name)
    return sorted(map(sorted, members.values()))


def test_exposures_crops_and_mirrors_share_a_split_and_other_scenes_do_not(tmp_path, run):
    expected = []
    for number in range(30):
        picture = scene(number)
        views = (
            picture,
            ImageEnhance.Brightness(picture.crop((5, 3, 126, 92))).enhance(0.5),
            picture.crop((20, 14, 128, 96)).resize((128, 96)),
            picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        )
        expected.append(sorted(f"{'ab'[number % 2]}/{(37 * number + 300 * kind) % 1201}.jpg" for kind in range(4)))
        for name, view in zip(expected[-1], views, strict=True):
            save(tmp_path / name, view)
    assert families(read(tmp_path)) == sorted(expected)
    outcome = run("inspect", f"data.root={tmp_path}")
    assert "120 images form 30 groups, each in one split" in outcome.out
    assert outcome.json("dataset.json")["relatives"] == {"groups": 30, "images": 120}
    assert "30 groups; " in run("inspect", f"data.root={tmp_path}", r"data.groups=(\d+)").out


def test_a_fixed_cameras_photos_are_neither_copies_nor_relatives(tmp_path):
    rng, background = np.random.default_rng(0), np.asarray(scene(0))
    for number in range(80):
        picture = Image.fromarray(rng.normal(background, 3).clip(0, 255).astype(np.uint8))
        if number % 2:
            ImageDraw.Draw(picture).line(rng.integers(10, 90, 4).tolist(), "black", 2)
        save(tmp_path / f"{('good', 'scratched')[number % 2]}/{number}.png", picture)
    dataset = read(tmp_path)
    assert max(map(len, families(dataset))) <= 2 and all(dataset.label_counts(split).all() for split in SPLITS)


def test_one_video_for_each_class_is_cut_into_stretches(tmp_path):
    for label in range(2):
        panorama = scene(label, (128 + 4 * 60, 96))
        for frame in range(60):
            save(tmp_path / f"{label}/{frame}.png", panorama.crop((4 * frame, 0, 4 * frame + 128, 96)))
    dataset = read(tmp_path)
    assert all(dataset.label_counts(split).all() for split in SPLITS) and len(families(dataset)) == 2
    assert "2 groups had to be cut up" in summary_lines(dataset) and all(leaks(dataset, "test")[1])
    pieces = defaultdict(list)
    for sample in dataset.samples:
        pieces[sample.piece].append(int(sample.name[2:-4]))
    assert len(pieces) < 30 and all(len(frames) == np.ptp(frames) + 1 for frames in pieces.values())


def test_three_patients_for_each_class_are_enough_to_stay_whole(tmp_path):
    for patient in range(6):
        for number in range(12):
            save(tmp_path / f"{'ab'[patient % 2]}/patient{patient}_{number}.png")
    dataset = read(tmp_path)
    assert all(dataset.label_counts(split).tolist() == [12, 12] for split in SPLITS)
    assert len({(one.cluster, one.split) for one in dataset.samples}) == 6


@pytest.mark.parametrize(
    ("names", "are_related"),
    [
        ([f"a/IMG_1_jpg.rf.{digit * 32}" for digit in "0a"], True),
        (["a/cat7", "a/cat7_aug2", "a/cat7 - Copy", "a/Copy of cat7", "a/cat7_flip"], True),
        (["a/clip1_frame001", "a/clip1_frame090"], True),
        ([f"a/IMG_8578_MOV-{digit}_jpg.rf.{digit * 32}" for digit in "12"], True),
        (["a/patient07_left", "b/Patient7_right"], True),
        (["a/clip1_frame001", "a/clip2_frame001"], False),
        (["a/cat (1)", "a/cat (2)", "a/cat_1", "a/cat_2", "b/cat_1"], False),
        (["train/a/1", "test/a/1"], False),
        (["a/mainframe1", "a/mainframe2"], False),
        (["a/rot_1", "a/rot_2", "a/apple_rot_1", "a/apple_rot_2", "a/aug_1", "a/aug_2"], False),
    ],
)
def test_names_link_images_only_where_they_clearly_say_so(tmp_path, names, are_related):
    others = [f"{'train/' * ('train' in names[0])}{label}/other" for label in "ab"]
    for name in (*names, *others):
        save(tmp_path / f"{name}.png")
    assert len(families(read(tmp_path))) == len(others) + (1 if are_related else len(names))


def test_given_splits_are_kept_and_scored_without_the_relatives_too(tmp_path, run):
    root, lines = tmp_path / "set", []
    for number in range(12):
        label = "ab"[number % 2]
        save(root / f"{'train' if number < 10 else 'val'}/{label}/{number}.png", scene(number))
        save(root / (name := f"test/{label}/t{number}.png"), scene(number if number < 3 else 99 + number).rotate(3))
        lines.append(f'{{"image": "{name}", "label": "{label if number < 3 else "a"}"}}')
    outcome = run("evaluate", f"data.root={root}", f"predictions={write(tmp_path / 'p.jsonl', chr(10).join(lines))}")
    scores = outcome.json("metrics.json")["test"]
    assert (scores["accuracy"], scores["without_training_relatives"]) == (7 / 12, {"accuracy": 4 / 9, "images": 9})
    for text in (outcome.out, (outcome.folder / "report.html").read_text()):
        assert "ithout relatives of training images (scored on 9 images): accuracy 0.444" in text


def test_the_index_finds_turned_sketches_among_thousands():
    rng = np.random.default_rng(0)
    sketches = rng.integers(256, size=(3000, 16, 16)).astype(np.float32)
    sketches[-80:] = [0.6 * turned(one, number % 8) for number, one in enumerate(sketches[:80])]
    found = look_alikes(sketches, np.arange(3000))
    assert Counter(np.abs(np.diff(found.images[:80])).ravel().tolist()) == {2920: 80} and len(found.images) < 25 * 3000
