import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cv_pipeline.data.dataset.sizing import choose_size
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.data.loading.prepared import prepare_for_training
from cv_pipeline.data.sources.synthetic import write_scenes
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.images import read_image
from cv_pipeline.resizing import Resize
from tests.helpers import kinds, options_for, read, save, voc, write

SQUARE = Resize("crop", 32, 32)


def prepare(root):
    return prepare_for_training(dataset := read(root), options_for(root), choose_size(dataset, None, centre_crop=True))


def test_only_the_split_seed_moves_a_split(run, tiny):
    def splits(*overrides):
        return (
            run("inspect", f"data.root={tiny['classification'] / 'train'}", *overrides).folder / "splits.csv"
        ).read_text()

    assert splits() == splits("seed=5") != splits("data.split_seed=5")


def test_built_in_data_is_seeded(tmp_path, task):
    def content(folder, seed):
        write_scenes(tmp_path / folder, task, (6, 2, 2), seed)
        return [path.read_bytes() for path in sorted((tmp_path / folder).rglob("*.*"))]

    assert content("a", 0) == content("b", 0) != content("c", 1)


def test_a_pack_holds_what_prediction_would_see_and_notices_edits(tmp_path):
    for name in ("a/1.bmp", "b/1.bmp"):
        save(tmp_path / "set" / name)
    root, cache = tmp_path / "set", tmp_path / "cache"
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: open_pack(root, read(root).samples, SQUARE, cache), range(4))
    assert {other.folder for other in others} == {first.folder}
    assert np.array_equal(first.images()[1], SQUARE.image(read_image(root / "b/1.bmp")))

    # The same size and the same mtime.
    before = (root / "b/1.bmp").stat()
    (root / "b/1.bmp").write_bytes((root / "a/1.bmp").read_bytes())
    os.utime(root / "b/1.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(open_pack(root, read(root).samples, SQUARE, cache).images()[1], first.images()[0])


def test_a_pack_notices_edited_masks_and_other_void_values(tmp_path, tiny):
    root = shutil.copytree(tiny["segmentation"], tmp_path / "set")
    before = prepare(root).packs["val"].masks()
    save(min((root / "masks/val").iterdir()), np.full((64, 64), 2, np.uint8))
    after = prepare(root).packs["val"].masks()
    assert (after[0] == 2).all() and np.array_equal(after[1:], before[1:])
    voided = prepare_for_training(
        dataset := read(root, void=["2", "255"]), options_for(root), choose_size(dataset, None)
    )
    assert (voided.packs["val"].masks()[0] == 255).all()


def test_a_pack_that_would_not_fit_is_not_begun(tmp_path, tiny):
    dataset = read(tiny["classification"])
    with pytest.raises(RunError, match="cache_dir"):
        open_pack(dataset.root, dataset.samples, Resize("pad", 10**7, 10**7), tmp_path)
    assert not [path for path in (tmp_path / "packs").iterdir() if path.is_dir()]


def test_broken_images_are_left_out_until_too_many_are(tmp_path, tiny):
    root = shutil.copytree(tiny["classification"], tmp_path / "set")
    files = sorted(root.glob("train/*/*"))
    files[0].write_bytes(files[0].read_bytes()[:900])
    files[1].write_text("no image")
    data = prepare(root)
    lost = {problem.file for problem in data.dataset.problems if problem.kind == "unreadable"}
    assert lost == {file.relative_to(root).as_posix() for file in files[:2]}
    assert data.packs["train"].samples == data.dataset.splits["train"] and len(data.packs["train"].images()) == 34
    for file in files[2:8]:
        file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(InputError, match="8 of the 72"):
        prepare(root)


def test_copies_across_splits_are_reported(tmp_path, tiny):
    root = shutil.copytree(tiny["classification"], tmp_path / "set")
    shutil.copy(min((root / "train/disc").iterdir()), root / "test/ring/copy.jpg")
    assert kinds(prepare(root).dataset) == ["conflicting_labels", "duplicate"]


@pytest.mark.parametrize(("side", "expected"), [(300, (48, 64)), (45, (240, 320)), (4, (480, 640))])
def test_auto_size_follows_the_smallest_class_of_objects(tmp_path, side, expected):
    for number in range(8):
        save(tmp_path / f"{number}.jpg", np.full((600, 800, 3), 9 * number, np.uint8))
        large = [("large", (0, 0, 400, 400))] * 20
        write(tmp_path / f"{number}.xml", voc([*large, ("small", (0, 0, side, side))], size=(800, 600)))
    dataset = read(tmp_path, val_share=0.01, test_share=0)
    assert choose_size(dataset, None).resize == Resize("pad", *expected)
    assert choose_size(dataset, 100).resize == Resize("pad", 75, 100)


def test_auto_size_judges_masks_by_object_and_not_by_pixel(tmp_path):
    def size_for(folder, rows, columns):
        for number in range(8):
            mask = np.zeros((400, 400), np.uint8)
            mask[rows, columns] = 1
            save(tmp_path / f"{folder}/images/{number}.jpg", np.full((400, 400, 3), 9 * number, np.uint8))
            save(tmp_path / f"{folder}/masks/{number}.png", mask)
        return choose_size(read(tmp_path / folder), None).resize.width

    assert size_for("block", slice(0, 120), slice(0, 120)) == 64
    assert size_for("threads", slice(None), slice(0, 400, 10)) == 400
