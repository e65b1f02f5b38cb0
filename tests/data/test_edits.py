import csv
import io
import shutil
import tarfile
import zipfile
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from cv_pipeline.data.options import Part
from cv_pipeline.errors import InputError
from tests.helpers import boxes_of, kinds, read, save, voc, write


def splits_of(folder):
    with (folder / "splits.csv").open() as file:
        return {row["image"]: row["split"] for row in csv.DictReader(file)}


def test_classes_are_renamed_merged_and_dropped_and_the_model_remembers(tiny, run, quick, refused, task):
    root, edits = f"data.root={tiny[task]}", ("data.rename={disc:007,ring:007}", "data.drop=[star]")
    before = run("inspect", root).json("dataset.json")["splits"]["train"]["labels"]
    trained = quick(task, *edits)
    expected = {name: count for name, count in before.items() if name not in ("disc", "ring", "star")}
    assert trained.json("dataset.json")["splits"]["train"]["labels"] == expected | {
        "007": before["disc"] + before["ring"]
    }
    again = run("evaluate", root, f"weights={trained.folder / 'model.safetensors'}")
    assert again.json("metrics.json")["test"]["confusion"] == trained.json("metrics.json")["test"]["confusion"]
    assert "the classes are" in refused("inspect", root, "data.drop=[stars]")


def test_listed_files_are_excluded_with_their_problems(tmp_path, tiny, run, refused):
    root = shutil.copytree(tiny["classification"], tmp_path / "set")
    write(root / "train/disc/broken.jpg", "no image")
    for name, text in {
        "a.txt": "\ufefftrain\\disc\\broken.jpg\r\n\r\ntrain_0000.jpg\r\n",
        "a.csv": "why,Image\nx,broken.jpg\ny,train_0000.jpg",
    }.items():
        described = run("inspect", f"data.root={root}", f"data.exclude={write(tmp_path / name, text)}").json(
            "dataset.json"
        )
        assert (described["splits"]["train"]["images"], described["problems"]) == (35, [])
    assert "names no image" in refused(
        "inspect", f"data.root={root}", f"data.exclude={write(tmp_path / 'b.txt', 'other.jpg')}"
    )


def test_groups_stay_together_by_pattern_or_table_and_keep_their_place(tmp_path, run, refused):
    root = tmp_path / "set"

    def add(frames):
        for patient in range(30):
            for frame in frames:
                save(root / f"{'ab'[(patient + frame) % 2]}/p{patient}_{frame}.png")

    def by_patient(*options):
        found = defaultdict(set)
        for name, split in splits_of(run("inspect", f"data.root={root}", *options).folder).items():
            found[name[2:].partition("_")[0]].add(split)
        return found

    add(range(3))
    first = by_patient(r"data.groups=(p\d+)_")
    assert {len(splits) for splits in first.values()} == {1} and set().union(*first.values()) == {
        "train",
        "val",
        "test",
    }
    add(range(3, 5))
    table = write(
        tmp_path / "g.csv",
        "image,group\n" + "\n".join(f"{path.name},{path.name.partition('_')[0]}" for path in root.glob("*/*")),
    )
    assert by_patient(r"data.groups=(p\d+)_") == by_patient(f"data.splits={table}") == first
    assert "finds no group" in refused("inspect", f"data.root={root}", r"data.groups=p1\d_")


def test_an_earlier_runs_splits_hold_while_new_images_are_drawn(tmp_path, tiny, run, quick):
    root = shutil.copytree(tiny["classification"] / "train", tmp_path / "set")
    (root / "disc").rename(root / "=disc")
    first = run("inspect", f"data.root={root}", "data.split_seed=3").folder
    for number in range(40):
        save(root / f"ring/new{number}.png")
    table = f"data.splits={first / 'splits.csv'}"
    trained = quick("classification", f"data.root={root}", table).folder
    assert splits_of(first).items() <= splits_of(trained).items()
    assert {split for name, split in splits_of(trained).items() if "new" in name} == {"train", "val", "test"}
    again = run("evaluate", f"data.root={root}", f"weights={trained / 'model.safetensors'}").folder
    assert splits_of(again) == splits_of(trained)


def test_each_split_may_have_its_own_paths_and_format(tmp_path, run):
    for folder in ("day one", "day two"):
        save(tmp_path / folder / "a.png")
    write(tmp_path / "xml/a.xml", voc([("dog", (1, 1, 9, 9))]))
    write(tmp_path / "second.csv", "image,label,x0,y0,x1,y1\na.png,cat,1,2,3,4\na.png,dog,5,6,7,8")
    parts = (
        Part("train", tmp_path / "day one", tmp_path / "xml", None),
        Part("val", tmp_path / "day two", tmp_path / "second.csv", None),
    )
    assert boxes_of(read(tmp_path, parts=parts)) == {
        "day one/a.png": [("dog", [0, 0, 9, 9])],
        "day two/a.png": [("cat", [1, 2, 3, 4]), ("dog", [5, 6, 7, 8])],
    }
    options = (
        "data.train.images=day one",
        "data.train.labels=xml",
        "data.val.images=day two",
        "data.val.labels=second.csv",
    )
    outcome = run("inspect", f"data.root={tmp_path}", *options)
    assert outcome.json("dataset.json")["format"] == "voc+table"
    assert splits_of(outcome.folder) == {"day one/a.png": "train", "day two/a.png": "val"}


def test_named_folders_of_classes_and_of_masks_with_their_colours(tmp_path, run):
    for name in ("old/cat/1.png", "old/dog/1.png", "new/cat/1.png", "new/dog/1.png", "raw/1.png"):
        save(tmp_path / name)
    outcome = run("inspect", f"data.root={tmp_path}", "data.train.images=old", "data.val.images=new")
    assert outcome.json("dataset.json")["splits"]["val"]["labels"] == {"cat": 1, "dog": 1}
    save(
        tmp_path / "painted/1.png",
        np.array([(255, 0, 0), (0, 0, 9), (0, 255, 0)], np.uint8).repeat(400, 0).reshape(30, 40, 3),
    )
    options = (
        "data.images=raw",
        "data.labels=painted",
        "data.classes=[no,1.0]",
        "data.colours=[#000009,#FF0000]",
        "data.void=[#00ff00]",
    )
    assert run("inspect", f"data.root={tmp_path}", *options, status=2).json("dataset.json")["splits"]["train"][
        "labels"
    ] == {
        "no": 400,
        "1.0": 400,
    }


def test_altered_copies_are_found_and_kept_together_but_look_alikes_are_not(tmp_path, tiny):
    rng, scenes = np.random.default_rng(0), sorted(tiny["detection"].glob("train/*"))[:24]
    for number, path in enumerate(scenes):
        scene = Image.open(path).resize((192, 192))
        save(tmp_path / f"a/{number}.png", scene)
        save(tmp_path / f"b/{number}.jpg", scene.resize((100, 100)) if number % 2 else scene, quality=70)
        scene.paste((255, 255, 255) if np.mean(scene) < 128 else (0, 0, 0), (90, 90, 98, 98))
        save(tmp_path / f"a/{number} a moment later.png", scene)
        save(tmp_path / f"a/sea {number}.png", rng.normal((30, 60, 90), 2, (64, 64, 3)).astype(np.uint8))
    dataset = read(tmp_path)
    copies = defaultdict(list)
    for sample in dataset.samples:
        copies[sample.picture, sample.split].append(sample.name)
    assert sorted(names for names in copies.values() if len(names) > 1) == sorted(
        [f"a/{n}.png", f"b/{n}.jpg"] for n in range(24)
    )


def test_near_copies_across_given_splits_are_reported(tmp_path, tiny, run):
    root = shutil.copytree(tiny["classification"], tmp_path / "set")
    save(root / "test/disc/large.jpg", Image.open(min(root.glob("train/disc/*"))).resize((150, 150)))
    [problem] = run("inspect", f"data.root={root}").json("dataset.json")["problems"]
    assert (problem["kind"], problem["file"]) == ("near_duplicate", "test/disc/large.jpg")


def test_input_past_the_limits_is_refused(tmp_path):
    def refusal(folder, name, content, size=0):
        save(tmp_path / folder / "a.png")
        with write(tmp_path / folder / name, content).open("a") as file:
            file.truncate(size or len(content))
        with pytest.raises(InputError) as error:
            read(tmp_path / folder)
        return str(error.value)

    assert "limit of 3,000 MB" in refusal("large", "a.json", "{", size=3_000_000_001)
    assert "limit of 50 MB" in refusal("xml", "a.xml", "<", size=50_000_001)
    assert "not valid JSON" in refusal("nested", "a.json", '{"images": ' + "[" * 100_000)
    assert "50 folders deep" in refusal("deep", "d/" * 60 + "a.txt", "x")
    save(tmp_path / "huge/a/1.png", Image.new("1", (13_000, 13_000)))
    save(tmp_path / "huge/b/1.png")
    with pytest.warns(Image.DecompressionBombWarning):
        dataset = read(tmp_path / "huge")
    assert kinds(dataset) == ["unreadable"] and "over the limit" in dataset.problems[0].detail


def test_the_users_folder_is_only_read(tmp_path, tiny, quick, task):
    root = shutil.copytree(tiny[task], tmp_path / "set")

    def state():
        return {path: path.stat().st_ctime_ns for path in (root, *root.rglob("*"))}

    before = state()
    quick(task, f"data.root={root}")
    assert state() == before


def test_public_sets_come_through_torchvisions_downloaders(tmp_path, tiny, monkeypatch, run, refused):
    """The archives are small stand-ins with the real ones' layout, handed over in place of the network's answer."""
    from torchvision.datasets import utils

    archives = {"zip": io.BytesIO(), "tar": io.BytesIO()}
    with zipfile.ZipFile(archives["zip"], "w") as archive:
        for path in tiny["classification"].glob("train/*/*"):
            archive.write(path, f"2750/{path.parent.name}/{path.name}")
    save(tmp_path / "voc/JPEGImages/a.jpg")
    save(tmp_path / "voc/SegmentationClass/a.png", np.tri(30, 40, dtype=np.uint8) * 8)
    write(tmp_path / "voc/Annotations/a.xml", voc([("cat", (1, 1, 9, 9))]))
    for listing in ("Main", "Segmentation"):
        write(tmp_path / f"voc/ImageSets/{listing}/train.txt", "a")
    with tarfile.open(fileobj=archives["tar"], mode="w") as archive:
        archive.add(tmp_path / "voc", "VOCdevkit/VOC2012")

    def offline(*arguments, **options):
        raise OSError("no network")

    cache = f"cache_dir={tmp_path / 'cache'}"
    monkeypatch.setattr(utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(utils, "check_md5", lambda *_, **__: True)
    monkeypatch.setattr(utils, "_urlretrieve", offline)
    assert "Cannot download" in refused("inspect", "data=eurosat", cache)
    monkeypatch.setattr(
        utils, "_urlretrieve", lambda url, path: (tmp_path / path).write_bytes(archives[url[-3:]].getvalue())
    )
    assert len(run("inspect", "data=eurosat", cache).json("dataset.json")["classes"]) == 6
    assert run("inspect", "data=voc", "task=detection", cache, status=2).json("dataset.json")["splits"]["train"][
        "labels"
    ] == {"cat": 1}
    monkeypatch.setattr(utils, "_urlretrieve", offline)
    assert (
        run("inspect", "data=voc", "task=segmentation", cache, status=2).json("dataset.json")["splits"]["train"][
            "labels"
        ]["cat"]
        == 465
    )
